//! The plain schemes, each on the library that implements it.

pub(crate) mod ecdsa;
pub(crate) mod ed25519;
#[allow(unsafe_code)]
mod fpemu;
pub(crate) mod liboqs;
pub(crate) mod ml_dsa;
pub(crate) mod rsa;
pub(crate) mod slh_dsa;

use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) trait Backend: Sync {
    fn generate(&self, scheme: Scheme) -> Result<PrivateKeyDer, SignerFault>;

    /// `private_key` is the field of that name inside `pkcs8`. The error says what is wrong.
    fn load(&self, pkcs8: &[u8], private_key: &[u8]) -> Result<Loaded, SignerFault>;

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool;

    /// The counterpart of [`RootSigner::sign_certificate`].
    fn verify_certificate(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        self.verify(public_key, message, signature)
    }

    /// The same scheme without hardware floating point, if it uses any.
    fn emulated(&self) -> Option<&'static dyn Backend> {
        None
    }
}

pub(crate) struct Loaded {
    pub(crate) signer: Box<dyn RootSigner>,
    pub(crate) public_key: Vec<u8>,
}

const DAMAGED: &str = "it is damaged, or its parts do not agree";
