//! The peer's keys. bsign only reads the files; the stock libraries sign.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bsign_engine::{Identity, Scheme};
use oqs::sig::{Algorithm, SecretKey, Sig};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

pub fn resolver(directories: &[PathBuf]) -> anyhow::Result<Arc<dyn ResolvesServerCert>> {
    Ok(match directories {
        [only] => Arc::new(SingleCertAndKey::from(load(only)?.1)),
        _ => Arc::new(ByName(directories.iter().map(|it| load(it)).collect::<Result<_, _>>()?)),
    })
}

fn load(directory: &Path) -> anyhow::Result<(String, Arc<CertifiedKey>)> {
    let identity = Identity::load(directory.join("cert.pem"), directory.join("key.pem"))?;
    let (der, scheme) = (identity.key_der.context("no key")?.to_vec(), identity.key.scheme());
    let key = match scheme {
        _ if scheme == Scheme::FALCON_512 => falcon(Algorithm::Falcon512, scheme, &der)?,
        _ if scheme == Scheme::FALCON_1024 => falcon(Algorithm::Falcon1024, scheme, &der)?,
        _ => default_provider()
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(der).into())?,
    };
    let chain = identity.chain.iter().map(|each| each.as_der().to_vec().into()).collect();
    Ok((identity.chain[0].common_name().unwrap_or_default(), CertifiedKey::new(chain, key).into()))
}

#[derive(Debug)]
struct ByName(HashMap<String, Arc<CertifiedKey>>);

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.get(hello.server_name()?).cloned()
    }
}

/// The file ends with the secret key and then the public key.
fn falcon(algorithm: Algorithm, scheme: Scheme, der: &[u8]) -> anyhow::Result<Arc<dyn SigningKey>> {
    oqs::init();
    let sig = Sig::new(algorithm)?;
    let secret = &der[der.len() - sig.length_public_key() - sig.length_secret_key()..];
    let secret =
        sig.secret_key_from_bytes(&secret[..sig.length_secret_key()]).context("no key")?.to_owned();
    Ok(Arc::new(Falcon(Arc::new((sig, secret)), scheme.plain_code().into())))
}

#[derive(Clone)]
struct Falcon(Arc<(Sig, SecretKey)>, SignatureScheme);

impl fmt::Debug for Falcon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl SigningKey for Falcon {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&self.1).then(|| Box::new(self.clone()) as _)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Unknown(0)
    }
}

impl Signer for Falcon {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let (sig, secret) = &*self.0;
        Ok(sig.sign(message, secret).map_err(|error| Error::General(error.to_string()))?.into_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
