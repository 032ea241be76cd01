use aws_lc_rs::signature::{
    self, KeyPair, PqdsaKeyPair, PqdsaSigningAlgorithm, PqdsaVerificationAlgorithm,
    UnparsedPublicKey,
};

use super::{Backend, DAMAGED, Loaded};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) struct MlDsa(&'static PqdsaSigningAlgorithm, &'static PqdsaVerificationAlgorithm);

pub(crate) static ML_DSA_44: MlDsa = MlDsa(&signature::ML_DSA_44_SIGNING, &signature::ML_DSA_44);
pub(crate) static ML_DSA_65: MlDsa = MlDsa(&signature::ML_DSA_65_SIGNING, &signature::ML_DSA_65);
pub(crate) static ML_DSA_87: MlDsa = MlDsa(&signature::ML_DSA_87_SIGNING, &signature::ML_DSA_87);

impl Backend for MlDsa {
    fn generate(&self, _: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        Ok(PrivateKeyDer::new(PqdsaKeyPair::generate(self.0)?.to_pkcs8v1()?.as_ref()))
    }

    // AWS-LC reads a seed, an expanded key or both, and checks that the parts agree.
    fn load(&self, pkcs8: &[u8], _: &[u8]) -> Result<Loaded, SignerFault> {
        let pair = PqdsaKeyPair::from_pkcs8(self.0, pkcs8).map_err(|_| DAMAGED)?;
        Ok(Loaded { public_key: pair.public_key().as_ref().into(), signer: Box::new(Signer(pair)) })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(self.1, public_key).verify(message, signature).is_ok()
    }
}

struct Signer(PqdsaKeyPair);

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        let mut signature = vec![0; self.0.algorithm().signature_len()];
        self.0.sign(message, &mut signature)?;
        Ok(signature)
    }

    fn is_quick(&self) -> bool {
        true
    }
}
