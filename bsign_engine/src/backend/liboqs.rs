//! Any signature scheme of liboqs, with keys in oqs-provider's format.

use der::asn1::OctetStringRef;
use der::{Decode, Encode};
use oqs::sig::{Algorithm, Sig};
use zeroize::Zeroizing;

use super::{Backend, DAMAGED, Loaded, fpemu};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) struct Liboqs {
    algorithm: Algorithm,
    emulated: Option<&'static Liboqs>,
    emulates_floats: bool,
}

pub(crate) static FALCON_512: Liboqs = Liboqs {
    emulated: Some(&Liboqs { emulates_floats: true, ..Liboqs::new(Algorithm::Falcon512) }),
    ..Liboqs::new(Algorithm::Falcon512)
};

pub(crate) static FALCON_1024: Liboqs = Liboqs {
    emulated: Some(&Liboqs { emulates_floats: true, ..Liboqs::new(Algorithm::Falcon1024) }),
    ..Liboqs::new(Algorithm::Falcon1024)
};

impl Liboqs {
    pub(crate) const fn new(algorithm: Algorithm) -> Self {
        Self { algorithm, emulated: None, emulates_floats: false }
    }

    fn open(&self) -> oqs::Result<Sig> {
        oqs::init();
        Sig::new(self.algorithm)
    }
}

impl Backend for Liboqs {
    fn generate(&self, scheme: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        let (public_key, secret_key) = self.open()?.keypair()?;
        let secret_key = Zeroizing::new(secret_key.into_vec());
        let both = Zeroizing::new([&secret_key, public_key.as_ref()].concat());
        let inner = Zeroizing::new(OctetStringRef::new(&both)?.to_der()?);
        Ok(PrivateKeyDer::wrap(scheme.key_algorithm(), &inner)?)
    }

    fn load(&self, _: &[u8], private_key: &[u8]) -> Result<Loaded, SignerFault> {
        let sig = self.open()?;
        let both = <&OctetStringRef>::from_der(private_key).map_err(|_| DAMAGED)?.as_bytes();
        if both.len() != sig.length_secret_key() + sig.length_public_key() {
            return Err("it must hold the secret key and then the public key".into());
        }
        let (secret_key, public_key) = both.split_at(sig.length_secret_key());
        let secret_key = Zeroizing::new(secret_key.to_vec());
        let signer = Signer { sig, secret_key, emulates_floats: self.emulates_floats };
        Ok(Loaded { signer: Box::new(signer), public_key: public_key.into() })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        let Ok(sig) = self.open() else { return false };
        sig.signature_from_bytes(signature)
            .zip(sig.public_key_from_bytes(public_key))
            .is_some_and(|(signature, key)| sig.verify(message, signature, key).is_ok())
    }

    fn emulated(&self) -> Option<&'static dyn Backend> {
        Some(self.emulated?)
    }
}

struct Signer {
    sig: Sig,
    secret_key: Zeroizing<Vec<u8>>,
    emulates_floats: bool,
}

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        if self.emulates_floats {
            return fpemu::sign(&self.sig, &self.secret_key, message);
        }
        let secret_key = self.sig.secret_key_from_bytes(&self.secret_key).ok_or(DAMAGED)?;
        Ok(self.sig.sign(message, secret_key)?.into_vec())
    }

    fn is_quick(&self) -> bool {
        !self.emulates_floats
    }
}
