//! A certificate chain with its key, checked against each other.

use std::collections::HashSet;
use std::path::Path;

use super::{FileError, FileProblem, read_certificates, read_key};
use crate::{Certificate, KeyError, PrivateKeyDer, SigningKey};

/// What a TLS endpoint presents and signs with.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The end-entity certificate, then its issuers.
    pub chain: Vec<Certificate>,
    /// The key of the first certificate.
    pub key: SigningKey,
    /// The same key, for a TLS stack that signs some handshakes itself. A key that calls out has none.
    pub key_der: Option<PrivateKeyDer>,
}

impl Identity {
    /// Reads both files, which may be the same one. Refuses a key that belongs to another
    /// certificate, and a chain that is out of order.
    pub fn load(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self, FileError> {
        Self::load_with(chain, key, SigningKey::from_der)
    }

    /// Like [`load`](Self::load), with another way to make the key, such as
    /// [`SigningKey::from_der_with_emulated_floats`].
    pub fn load_with(
        chain: impl AsRef<Path>,
        key: impl AsRef<Path>,
        make_key: impl FnOnce(&[u8]) -> Result<SigningKey, KeyError>,
    ) -> Result<Self, FileError> {
        let (chain_path, key_path) = (chain.as_ref(), key.as_ref());
        let chain = read_certificates(chain_path)?;
        let key_der = read_key(key_path)?;
        let key = FileError::in_file(key_path, |_| Ok(make_key(&key_der)?))?;

        FileError::in_file(chain_path, |_| Ok(chain[0].public_key().map(drop)?))?;
        let holder = chain.iter().position(|each| each.public_key() == Ok(key.public_key()));
        let holder = FileError::in_file(key_path, |_| {
            let (subject, chain) = (chain[0].subject(), chain_path.into());
            holder.ok_or(FileProblem::KeyMismatch { subject, chain })
        })?;
        FileError::in_file(chain_path, |_| check_order(&chain, holder))?;
        Ok(Self { chain, key, key_der: Some(key_der) })
    }
}

/// A certificate may be the issuer of any one above it, as cross-signed chains need.
fn check_order(chain: &[Certificate], holder: usize) -> Result<(), FileProblem> {
    if holder != 0 {
        return Err(FileProblem::LeafNotFirst {
            number: holder + 1,
            subject: chain[holder].subject(),
        });
    }
    // A repeated end-entity certificate, as `cat cert.pem fullchain.pem` gives, is harmless.
    let mut wanted = HashSet::from([chain[0].subject().to_lowercase()]);
    for (number, (above, next)) in (2..).zip(chain.iter().zip(&chain[1..])) {
        let (subject, expected) = (next.subject(), above.issuer());
        wanted.insert(expected.to_lowercase());
        if !wanted.contains(&subject.to_lowercase()) {
            return Err(FileProblem::ChainOutOfOrder { number, subject, expected });
        }
    }
    Ok(())
}
