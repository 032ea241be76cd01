//! An engine key, as rustls sees it.

use std::fmt;
use std::sync::Arc;

use bsign_engine::{Identity, Scheme, SigningKey};
use bsign_lanes::{Lanes, P256Key, RsaKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{self, Signer};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

use crate::gather::Sign;
use crate::{Offer, suspend};

#[derive(Debug)]
pub(crate) struct Key {
    key: SigningKey,
    offer: Offer,
    /// For the RSA paddings that the engine lacks.
    stock: Option<Arc<dyn sign::SigningKey>>,
    in_lanes: Option<LaneKey>,
}

#[derive(Clone)]
enum LaneKey {
    P256(Arc<P256Key>),
    Rsa(Arc<RsaKey>),
}

impl LaneKey {
    fn load(der: &[u8]) -> Option<Self> {
        let p256 = P256Key::from_pkcs8(der).map(|key| Self::P256(key.into()));
        p256.or_else(|| Some(Self::Rsa(RsaKey::from_pkcs8(der)?.into())))
    }

    fn sign(&self, message: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        match self {
            Self::P256(key) => suspend::in_lanes(|| Sign(key.clone(), message.into())),
            Self::Rsa(key) => suspend::in_lanes(|| Sign(key.clone(), message.into())),
        }
    }
}

impl fmt::Debug for LaneKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("LaneKey")
    }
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
        let stock = rsa.map(|der| load(der)).transpose()?;
        let is_classical = !identity.key.scheme().is_post_quantum();
        let for_lanes =
            identity.key_der.as_ref().filter(|_| is_classical && Lanes::detect().is_some());
        let in_lanes = for_lanes.and_then(|der| LaneKey::load(der));
        Ok(Self { key: identity.key.clone(), offer, stock, in_lanes })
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
        Some(Box::new(Chosen { key: self.key.clone(), form, in_lanes: self.in_lanes.clone() }))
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
    in_lanes: Option<LaneKey>,
}

impl Signer for Chosen {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        if self.form == Offer::Batch {
            return suspend::sign(&self.key, message);
        }
        match self.in_lanes.as_ref().map_or(Ok(None), |key| key.sign(message))? {
            Some(signature) => Ok(signature),
            None => self.key.sign_plain(message).map_err(|error| Error::General(error.to_string())),
        }
    }

    fn scheme(&self) -> SignatureScheme {
        match self.form {
            Offer::Batch => self.key.scheme().batch_code().into(),
            Offer::Plain => self.key.scheme().plain_code().into(),
        }
    }
}
