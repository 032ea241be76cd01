use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::signature::{self as aws, KeyPair};
use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, UnparsedPublicKey};

use super::{Backend, DAMAGED, Loaded};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) struct Ecdsa {
    signing: &'static signature::EcdsaSigningAlgorithm,
    verification: &'static signature::EcdsaVerificationAlgorithm,
    parsing: &'static aws::EcdsaSigningAlgorithm,
}

pub(crate) static P256: Ecdsa = Ecdsa {
    signing: &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
    verification: &signature::ECDSA_P256_SHA256_ASN1,
    parsing: &aws::ECDSA_P256_SHA256_ASN1_SIGNING,
};

pub(crate) static P384: Ecdsa = Ecdsa {
    signing: &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
    verification: &signature::ECDSA_P384_SHA384_ASN1,
    parsing: &aws::ECDSA_P384_SHA384_ASN1_SIGNING,
};

impl Backend for Ecdsa {
    fn generate(&self, _: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        let pkcs8 = EcdsaKeyPair::generate_pkcs8(self.signing, &SystemRandom::new())?;
        Ok(PrivateKeyDer::new(pkcs8.as_ref()))
    }

    fn load(&self, pkcs8: &[u8], _: &[u8]) -> Result<Loaded, SignerFault> {
        // ring refuses a file that leaves out the optional public key, as Java's do.
        let parsed = aws::EcdsaKeyPair::from_pkcs8(self.parsing, pkcs8).map_err(|_| DAMAGED)?;
        let public_key = parsed.public_key().as_ref().to_vec();
        let pair = EcdsaKeyPair::from_private_key_and_public_key(
            self.signing,
            parsed.private_key().as_be_bytes()?.as_ref(),
            &public_key,
            &SystemRandom::new(),
        )?;
        Ok(Loaded { signer: Box::new(Signer(pair)), public_key })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.verification, public_key).verify(message, signature).is_ok()
    }
}

struct Signer(EcdsaKeyPair);

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        Ok(self.0.sign(&SystemRandom::new(), message)?.as_ref().into())
    }

    fn is_quick(&self) -> bool {
        true
    }
}
