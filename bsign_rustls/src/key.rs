//! An engine key, as rustls sees it.

use std::sync::Arc;

use bsign_engine::{Identity, Scheme, SigningKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{self, Signer};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use crate::{Offer, suspend};

#[derive(Debug)]
pub(crate) struct Key {
    key: SigningKey,
    offer: Offer,
    /// For the RSA paddings that the engine lacks.
    stock: Option<Arc<dyn sign::SigningKey>>,
}

impl Key {
    pub(crate) fn new(identity: &Identity, offer: Offer) -> Result<Self, Error> {
        let rsa =
            identity.key_der.as_ref().filter(|_| identity.key.scheme() == Scheme::RSA_PSS_SHA256);
        let load = |der: &[u8]| {
            rustls::crypto::aws_lc_rs::sign::any_supported_type(
                &PrivatePkcs8KeyDer::from(der).into(),
            )
        };
        Ok(Self { key: identity.key.clone(), offer, stock: rsa.map(|der| load(der)).transpose()? })
    }

    pub(crate) fn batches_for(&self, offered: &[SignatureScheme]) -> bool {
        self.offer == Offer::Batch && offered.contains(&self.key.scheme().batch_code().into())
    }
}

impl sign::SigningKey for Key {
    // In TLS 1.2, rustls has already taken batch and post-quantum codes out of `offered`.
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let form = if self.batches_for(offered) {
            Offer::Batch
        } else if offered.contains(&self.key.scheme().plain_code().into()) {
            Offer::Plain
        } else {
            return self.stock.as_ref()?.choose_scheme(offered);
        };
        Some(Box::new(Chosen { key: self.key.clone(), form }))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match self.key.scheme() {
            scheme if scheme.is_post_quantum() => SignatureAlgorithm::Unknown(0),
            scheme if scheme == Scheme::RSA_PSS_SHA256 => SignatureAlgorithm::RSA,
            scheme if scheme == Scheme::ED25519 => SignatureAlgorithm::ED25519,
            _ => SignatureAlgorithm::ECDSA,
        }
    }
}

#[derive(Debug)]
struct Chosen {
    key: SigningKey,
    form: Offer,
}

impl Signer for Chosen {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        match self.form {
            Offer::Batch => suspend::sign(&self.key, message),
            Offer::Plain => self.key.sign_plain(message).map_err(|error| error.to_string()),
        }
        .map_err(Error::General)
    }

    fn scheme(&self) -> SignatureScheme {
        match self.form {
            Offer::Batch => self.key.scheme().batch_code().into(),
            Offer::Plain => self.key.scheme().plain_code().into(),
        }
    }
}
