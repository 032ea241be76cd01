//! Makes private keys, and brings their older encodings to PKCS#8.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use der::asn1::{AnyRef, OctetStringRef};
use der::{Decode, Encode, Tag, Tagged};
use pkcs8::PrivateKeyInfoRef;
use x509_cert::spki::AlgorithmIdentifierRef;
use zeroize::Zeroizing;

use crate::backend::{Backend, rsa};
use crate::scheme::EC_PUBLIC_KEY;
use crate::{KeyError, Scheme, UnknownScheme};

/// A private key as DER PKCS#8. It is wiped when dropped, and never printed.
#[derive(Clone)]
pub struct PrivateKeyDer(Zeroizing<Vec<u8>>);

impl PrivateKeyDer {
    pub(crate) fn new(pkcs8: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(pkcs8.into()))
    }

    pub(crate) fn wrap(algorithm: AlgorithmIdentifierRef<'_>, key: &[u8]) -> der::Result<Self> {
        PrivateKeyInfoRef::new(algorithm, OctetStringRef::new(key)?).to_der().map(Self::new)
    }

    /// The text of a key file.
    pub fn to_pem(&self) -> Zeroizing<String> {
        Zeroizing::new(crate::files::to_pem("PRIVATE KEY", self))
    }
}

impl Deref for PrivateKeyDer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for PrivateKeyDer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKeyDer(..)")
    }
}

/// Tells the encodings apart by the types of their first two fields.
pub(crate) fn to_pkcs8(der: &[u8]) -> Result<PrivateKeyDer, KeyError> {
    let fields = Vec::<AnyRef<'_>>::from_der(der).map_err(|_| KeyError::NotAKey)?;
    let tags: Vec<Tag> = fields.iter().map(Tagged::tag).collect();
    let wrapped = match tags[..] {
        // RFC 7292, section 4: version 3, which no PKCS#8 key has.
        [Tag::Integer, Tag::Sequence, ..] if fields[0].value() == [3] => {
            return Err(KeyError::Pkcs12);
        }
        [Tag::Integer, Tag::Sequence, ..] => Ok(PrivateKeyDer::new(der)),
        [Tag::Sequence, Tag::OctetString] => return Err(KeyError::Encrypted),
        // RFC 8017, A.1.2: a version and eight numbers. A DSA key has six fields.
        [Tag::Integer, Tag::Integer, ..] if tags.len() >= 9 => {
            PrivateKeyDer::wrap(Scheme::RSA_PSS_SHA256.key_algorithm(), der)
        }
        [Tag::Integer, Tag::OctetString, ..] => {
            let curve = sec1::EcPrivateKey::from_der(der)
                .ok()
                .and_then(|key| key.parameters?.named_curve())
                .ok_or_else(|| KeyError::Unsupported("a curve without a name".into()))?;
            let parameters = Some(AnyRef::from(&curve));
            PrivateKeyDer::wrap(AlgorithmIdentifierRef { oid: EC_PUBLIC_KEY, parameters }, der)
        }
        _ => return Err(KeyError::NotAKey),
    };
    wrapped.map_err(|_| KeyError::NotAKey)
}

/// A kind of key to make: a scheme, with a size for RSA.
///
/// It parses from a scheme's name, or from `rsa-2048`, `rsa-3072` or `rsa-4096`.
#[derive(Clone, Copy)]
pub struct KeyType {
    scheme: Scheme,
    backend: &'static dyn Backend,
}

const RSA_SIZES: [(&str, &dyn Backend); 3] =
    [("rsa-2048", &rsa::RSA_2048), ("rsa-3072", &rsa::RSA_3072), ("rsa-4096", &rsa::RSA_4096)];

impl KeyType {
    /// Makes a new key from the operating system's randomness.
    pub fn generate(self) -> Result<PrivateKeyDer, KeyError> {
        self.backend.generate(self.scheme).map_err(|_| KeyError::Generation(self.scheme))
    }
}

impl From<Scheme> for KeyType {
    /// RSA keys get 2,048 bits.
    fn from(scheme: Scheme) -> Self {
        Self { scheme, backend: scheme.backend() }
    }
}

impl FromStr for KeyType {
    type Err = UnknownScheme;

    fn from_str(name: &str) -> Result<Self, UnknownScheme> {
        match RSA_SIZES.iter().find(|(size, _)| size.eq_ignore_ascii_case(name)) {
            Some(&(_, backend)) => Ok(Self { scheme: Scheme::RSA_PSS_SHA256, backend }),
            None => name.parse::<Scheme>().map(Self::from).map_err(|mut unknown| {
                unknown.known.extend(RSA_SIZES.iter().flat_map(|(size, _)| [", ", size]));
                unknown
            }),
        }
    }
}

impl fmt::Debug for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyType({})", self.scheme)
    }
}
