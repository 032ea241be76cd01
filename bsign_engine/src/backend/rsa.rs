use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{self, KeyPair, RsaEncoding, RsaKeyPair, UnparsedPublicKey};

use super::{Backend, DAMAGED, Loaded};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

/// The size applies to new keys only.
pub(crate) struct Rsa(KeySize);

pub(crate) static RSA_2048: Rsa = Rsa(KeySize::Rsa2048);
pub(crate) static RSA_3072: Rsa = Rsa(KeySize::Rsa3072);
pub(crate) static RSA_4096: Rsa = Rsa(KeySize::Rsa4096);

impl Backend for Rsa {
    fn generate(&self, _: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        Ok(PrivateKeyDer::new(RsaKeyPair::generate(self.0)?.as_der()?.as_ref()))
    }

    fn load(&self, pkcs8: &[u8], _: &[u8]) -> Result<Loaded, SignerFault> {
        let pair = RsaKeyPair::from_pkcs8(pkcs8).map_err(|why| match why.description_() {
            "TooSmall" | "TooLarge" => "it must have 2048 to 8192 bits",
            _ => DAMAGED,
        })?;
        Ok(Loaded { public_key: pair.public_key().as_ref().into(), signer: Box::new(Signer(pair)) })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&signature::RSA_PSS_2048_8192_SHA256, public_key);
        key.verify(message, signature).is_ok()
    }

    fn verify_certificate(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let key = UnparsedPublicKey::new(&signature::RSA_PKCS1_2048_8192_SHA256, public_key);
        key.verify(message, signature).is_ok()
    }
}

struct Signer(RsaKeyPair);

impl Signer {
    fn sign_with(
        &self,
        padding: &'static dyn RsaEncoding,
        message: &[u8],
    ) -> Result<Vec<u8>, SignerFault> {
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0.sign(padding, &SystemRandom::new(), message, &mut signature)?;
        Ok(signature)
    }
}

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        self.sign_with(&signature::RSA_PSS_SHA256, message)
    }

    fn sign_certificate(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        self.sign_with(&signature::RSA_PKCS1_SHA256, message)
    }

    fn is_quick(&self) -> bool {
        self.0.public_modulus_len() <= KeySize::Rsa2048.len()
    }
}
