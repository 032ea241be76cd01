use der::Encode;
use der::asn1::OctetStringRef;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use zeroize::Zeroizing;

use super::{Backend, DAMAGED, Loaded};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) struct Ed25519;

impl Backend for Ed25519 {
    // ring writes PKCS#8 version 2, which OpenSSL 1.1.1 and 3.0 cannot read.
    fn generate(&self, scheme: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        let mut seed = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *seed)?;
        let inner = Zeroizing::new(OctetStringRef::new(&*seed)?.to_der()?);
        Ok(PrivateKeyDer::wrap(scheme.key_algorithm(), &inner)?)
    }

    fn load(&self, pkcs8: &[u8], _: &[u8]) -> Result<Loaded, SignerFault> {
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(pkcs8).map_err(|_| DAMAGED)?;
        Ok(Loaded { public_key: pair.public_key().as_ref().into(), signer: Box::new(Signer(pair)) })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, public_key).verify(message, signature).is_ok()
    }
}

struct Signer(Ed25519KeyPair);

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        Ok(self.0.sign(message).as_ref().into())
    }

    fn is_quick(&self) -> bool {
        true
    }
}
