//! Checks batch signatures.

use std::fmt;
use std::sync::LazyLock;

use crate::root_cache::RootCache;
use crate::{PublicKey, Rejected, Signature};

/// Evidence that a signature was checked and found good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified(pub(crate) ());

/// Checks batch signatures, and remembers good roots so that the rest of a tree costs a few hashes.
///
/// The cache never changes a verdict, and no call waits for another thread.
pub struct Verifier {
    roots: RootCache,
}

impl Verifier {
    /// A verifier that remembers at most `roots` roots. Each holds its key and root signature,
    /// from 0.3 KB with Ed25519 to 17 KB with SLH-DSA-SHA2-128f. Zero turns the cache off.
    pub fn with_capacity(roots: usize) -> Self {
        Self { roots: RootCache::new(roots) }
    }

    /// The verifier that the whole process shares.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Verifier> = LazyLock::new(Verifier::default);
        &SHARED
    }

    /// Checks that `signature` is a batch signature by `key` over `message`.
    pub fn verify(
        &self,
        key: PublicKey<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<Verified, Rejected> {
        let root = Signature::parse(key.scheme(), signature)?.climb(message);
        if let Some(verified) = self.roots.get(key, &root) {
            return Ok(verified);
        }
        let verified = key.verify_plain(&root.message, root.signature)?;
        self.roots.insert(key, root, verified);
        Ok(verified)
    }
}

impl Default for Verifier {
    /// Remembers 512 roots.
    fn default() -> Self {
        Self::with_capacity(512)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}
