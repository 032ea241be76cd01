//! Signing keys.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use der::Decode;
use pkcs8::PrivateKeyInfoRef;

use crate::backend::Loaded;
use crate::key_type::to_pkcs8;
use crate::tree::Tree;
use crate::{KeyError, PublicKey, Scheme, SignError, SignedBatch};

/// What a [`RootSigner`] reports when it cannot sign. It is logged, so it must hold no secret.
pub type SignerFault = Box<dyn std::error::Error + Send + Sync>;

/// Makes plain signatures with one private key. Implement it for a key that lives elsewhere, such
/// as in an HSM, and pass it to [`SigningKey::with_signer`].
pub trait RootSigner: Send + Sync {
    /// Signs `message` with the plain scheme. Several threads may call this at once.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault>;

    /// Signs a `TBSCertificate` plainly. Only RSA differs from [`sign`](Self::sign): certificates
    /// use PKCS#1 v1.5 with SHA-256.
    fn sign_certificate(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        self.sign(message)
    }

    /// Whether a signature takes under about a millisecond and never waits. An event loop then
    /// signs by itself, which is faster than waking a signing thread.
    fn is_quick(&self) -> bool {
        false
    }

    /// Whether the engine verifies each root signature before it is used. One bad root would spoil
    /// a whole tree, so only a signer that verifies its own results should turn this off.
    fn needs_checking(&self) -> bool {
        true
    }
}

/// A private key with its public half. Clones are the same key, and share trees in an
/// [`Engine`](crate::Engine); a key that was loaded twice does not.
#[derive(Clone)]
pub struct SigningKey(Arc<Inner>);

struct Inner {
    scheme: Scheme,
    public_key: Vec<u8>,
    signer: Box<dyn RootSigner>,
    /// The built-in libraries are checked once, when the key is loaded.
    checks_roots: bool,
    /// How long the last root signature took.
    signing_micros: AtomicU64,
}

impl SigningKey {
    /// Loads a DER private key: PKCS#8, PKCS#1 or SEC1. [`read_key`](crate::read_key) reads files.
    pub fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        Self::load(der, false)
    }

    /// Loads a Falcon key that signs with emulated floating point, as on hardware whose own is
    /// missing or not constant-time. The signatures are ordinary Falcon, and take far longer.
    pub fn from_der_with_emulated_floats(der: &[u8]) -> Result<Self, KeyError> {
        Self::load(der, true)
    }

    /// A key that calls out to `signer`.
    pub fn with_signer(public_key: PublicKey<'_>, signer: impl RootSigner + 'static) -> Self {
        Self(Arc::new(Inner {
            scheme: public_key.scheme(),
            public_key: public_key.as_bytes().into(),
            checks_roots: signer.needs_checking(),
            signer: Box::new(signer),
            signing_micros: AtomicU64::new(0),
        }))
    }

    fn load(der: &[u8], emulate_floats: bool) -> Result<Self, KeyError> {
        let pkcs8 = to_pkcs8(der)?;
        let info = PrivateKeyInfoRef::from_der(&pkcs8).map_err(|_| KeyError::NotAKey)?;
        let scheme = Scheme::from_key_algorithm(&info.algorithm)?;
        let backend = match emulate_floats {
            true => scheme.backend().emulated().ok_or(KeyError::NoFloatingPoint(scheme))?,
            false => scheme.backend(),
        };
        let invalid = |reason: String| KeyError::Invalid { scheme, reason };
        let Loaded { signer, public_key } = backend
            .load(&pkcs8, info.private_key.as_bytes())
            .map_err(|fault| invalid(fault.to_string()))?;
        let key = Self(Arc::new(Inner {
            scheme,
            public_key,
            signer,
            checks_roots: false,
            signing_micros: AtomicU64::new(0),
        }));

        // Falcon and SLH-DSA files carry a public key that their libraries take on trust.
        let probe = b"bsign key check";
        match key.sign_plain(probe) {
            Ok(signature) if key.public_key().verify_plain(probe, &signature).is_ok() => Ok(key),
            _ => Err(invalid("its private and public parts do not match".into())),
        }
    }

    /// The one scheme that this key signs with.
    pub fn scheme(&self) -> Scheme {
        self.0.scheme
    }

    /// The key that verifies this one's signatures.
    pub fn public_key(&self) -> PublicKey<'_> {
        PublicKey::new(self.0.scheme, &self.0.public_key)
    }

    /// Makes an ordinary signature, on the calling thread.
    pub fn sign_plain(&self, message: &[u8]) -> Result<Vec<u8>, SignError> {
        self.call_signer(|signer| signer.sign(message))
    }

    /// Signs all of `messages` as one tree, on the calling thread.
    pub fn sign_batch(&self, messages: &[impl AsRef<[u8]>]) -> Result<SignedBatch, SignError> {
        let tree = Tree::build(self.scheme(), messages)?;
        let root_message = tree.root_message();
        let started = Instant::now();
        let root_signature = self.call_signer(|signer| {
            let signature = signer.sign(&root_message)?;
            if self.0.checks_roots {
                self.public_key().verify_plain(&root_message, &signature)?;
            }
            Ok(signature)
        })?;
        self.0.signing_micros.store(started.elapsed().as_micros() as u64, Ordering::Relaxed);
        Ok(SignedBatch::new(tree, root_signature))
    }

    pub(crate) fn call_signer(
        &self,
        call: impl FnOnce(&dyn RootSigner) -> Result<Vec<u8>, SignerFault>,
    ) -> Result<Vec<u8>, SignError> {
        catch_unwind(AssertUnwindSafe(|| call(&*self.0.signer)))
            .unwrap_or_else(|_| Err("it panicked".into()))
            .map_err(|fault| SignError::Signer { scheme: self.scheme(), reason: fault.to_string() })
    }

    pub(crate) fn is_quick(&self) -> bool {
        self.0.signer.is_quick()
    }

    pub(crate) fn signing_time(&self) -> Duration {
        Duration::from_micros(self.0.signing_micros.load(Ordering::Relaxed))
    }

    /// Unique among the keys that are alive.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SigningKey({})", self.scheme())
    }
}
