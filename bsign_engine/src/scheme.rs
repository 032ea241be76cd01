//! The table of schemes in `docs/format.md`. A new scheme is a row here and a backend.

use std::fmt;
use std::str::FromStr;

use der::asn1::{AnyRef, ObjectIdentifier};
use x509_cert::spki::{AlgorithmIdentifierOwned, AlgorithmIdentifierRef};

use crate::KeyError;
use crate::backend::{self, Backend};

/// A signature algorithm with its parameters. One key serves its plain and its batch form.
#[derive(Clone, Copy)]
pub struct Scheme(&'static Row);

struct Row {
    name: &'static str,
    batch_code: u16,
    plain_code: u16,
    node_len: usize,
    max_plain_len: usize,
    key: KeyAlgorithm,
    backend: &'static dyn Backend,
}

/// How X.509 names a scheme's keys.
enum KeyAlgorithm {
    Ec {
        curve: ObjectIdentifier,
        signature: ObjectIdentifier,
    },
    Rsa,
    Ed25519,
    /// One identifier, without parameters, names both the key and its signatures.
    PostQuantum(ObjectIdentifier),
}

const fn oid(dotted: &str) -> ObjectIdentifier {
    ObjectIdentifier::new_unwrap(dotted)
}

pub(crate) const EC_PUBLIC_KEY: ObjectIdentifier = oid("1.2.840.10045.2.1");
const RSA_ENCRYPTION: ObjectIdentifier = oid("1.2.840.113549.1.1.1");
const RSA_WITH_SHA256: ObjectIdentifier = oid("1.2.840.113549.1.1.11");
const ED25519: ObjectIdentifier = oid("1.3.101.112");
const BATCH_ARC: ObjectIdentifier = oid("1.3.9999.77");

impl Scheme {
    /// ECDSA on P-256 with SHA-256.
    pub const ECDSA_P256: Self = Self(&Row {
        name: "ecdsa-p256",
        batch_code: 0xFFD0,
        plain_code: 0x0403,
        node_len: 16,
        max_plain_len: 72,
        key: KeyAlgorithm::Ec {
            curve: oid("1.2.840.10045.3.1.7"),
            signature: oid("1.2.840.10045.4.3.2"),
        },
        backend: &backend::ecdsa::P256,
    });
    /// ECDSA on P-384 with SHA-384.
    pub const ECDSA_P384: Self = Self(&Row {
        name: "ecdsa-p384",
        batch_code: 0xFFD1,
        plain_code: 0x0503,
        node_len: 24,
        max_plain_len: 104,
        key: KeyAlgorithm::Ec { curve: oid("1.3.132.0.34"), signature: oid("1.2.840.10045.4.3.3") },
        backend: &backend::ecdsa::P384,
    });
    /// Ed25519.
    pub const ED25519: Self = Self(&Row {
        name: "ed25519",
        batch_code: 0xFFD2,
        plain_code: 0x0807,
        node_len: 16,
        max_plain_len: 64,
        key: KeyAlgorithm::Ed25519,
        backend: &backend::ed25519::Ed25519,
    });
    /// RSA-PSS with SHA-256, on an `rsaEncryption` key of 2,048 to 8,192 bits.
    pub const RSA_PSS_SHA256: Self = Self(&Row {
        name: "rsa-pss-sha256",
        batch_code: 0xFFD3,
        plain_code: 0x0804,
        node_len: 16,
        max_plain_len: 1024,
        key: KeyAlgorithm::Rsa,
        backend: &backend::rsa::RSA_2048,
    });
    /// ML-DSA-44 of FIPS 204.
    pub const ML_DSA_44: Self = Self(&Row {
        name: "ml-dsa-44",
        batch_code: 0xFFD4,
        plain_code: 0x0904,
        node_len: 16,
        max_plain_len: 2420,
        key: KeyAlgorithm::PostQuantum(oid("2.16.840.1.101.3.4.3.17")),
        backend: &backend::ml_dsa::ML_DSA_44,
    });
    /// ML-DSA-65 of FIPS 204.
    pub const ML_DSA_65: Self = Self(&Row {
        name: "ml-dsa-65",
        batch_code: 0xFFD5,
        plain_code: 0x0905,
        node_len: 24,
        max_plain_len: 3309,
        key: KeyAlgorithm::PostQuantum(oid("2.16.840.1.101.3.4.3.18")),
        backend: &backend::ml_dsa::ML_DSA_65,
    });
    /// ML-DSA-87 of FIPS 204.
    pub const ML_DSA_87: Self = Self(&Row {
        name: "ml-dsa-87",
        batch_code: 0xFFD6,
        plain_code: 0x0906,
        node_len: 32,
        max_plain_len: 4627,
        key: KeyAlgorithm::PostQuantum(oid("2.16.840.1.101.3.4.3.19")),
        backend: &backend::ml_dsa::ML_DSA_87,
    });
    /// Falcon-512, as in liboqs.
    pub const FALCON_512: Self = Self(&Row {
        name: "falcon-512",
        batch_code: 0xFFD7,
        plain_code: 0xFED7,
        node_len: 16,
        max_plain_len: 752,
        key: KeyAlgorithm::PostQuantum(oid("1.3.9999.3.11")),
        backend: &backend::liboqs::FALCON_512,
    });
    /// Falcon-1024, as in liboqs.
    pub const FALCON_1024: Self = Self(&Row {
        name: "falcon-1024",
        batch_code: 0xFFD8,
        plain_code: 0xFEDA,
        node_len: 32,
        max_plain_len: 1462,
        key: KeyAlgorithm::PostQuantum(oid("1.3.9999.3.14")),
        backend: &backend::liboqs::FALCON_1024,
    });
    /// SLH-DSA-SHA2-128s of FIPS 205.
    pub const SLH_DSA_SHA2_128S: Self = Self(&Row {
        name: "slh-dsa-sha2-128s",
        batch_code: 0xFFD9,
        plain_code: 0x0911,
        node_len: 16,
        max_plain_len: 7856,
        key: KeyAlgorithm::PostQuantum(oid("2.16.840.1.101.3.4.3.20")),
        backend: &backend::slh_dsa::SHA2_128S,
    });
    /// SLH-DSA-SHA2-128f of FIPS 205.
    pub const SLH_DSA_SHA2_128F: Self = Self(&Row {
        name: "slh-dsa-sha2-128f",
        batch_code: 0xFFDA,
        plain_code: 0x0912,
        node_len: 16,
        max_plain_len: 17088,
        key: KeyAlgorithm::PostQuantum(oid("2.16.840.1.101.3.4.3.21")),
        backend: &backend::slh_dsa::SHA2_128F,
    });

    /// Every scheme, in the order of its batch code.
    pub const ALL: &[Self] = &[
        Self::ECDSA_P256,
        Self::ECDSA_P384,
        Self::ED25519,
        Self::RSA_PSS_SHA256,
        Self::ML_DSA_44,
        Self::ML_DSA_65,
        Self::ML_DSA_87,
        Self::FALCON_512,
        Self::FALCON_1024,
        Self::SLH_DSA_SHA2_128S,
        Self::SLH_DSA_SHA2_128F,
    ];

    /// The name that users type, such as `ml-dsa-44`.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// The TLS `SignatureScheme` of the batch form.
    pub fn batch_code(self) -> u16 {
        self.0.batch_code
    }

    /// The TLS `SignatureScheme` of the plain form.
    pub fn plain_code(self) -> u16 {
        self.0.plain_code
    }

    /// The scheme whose batch form has this code.
    pub fn from_batch_code(code: u16) -> Option<Self> {
        Self::find(|scheme| scheme.batch_code() == code)
    }

    /// The scheme whose plain form has this code.
    pub fn from_plain_code(code: u16) -> Option<Self> {
        Self::find(|scheme| scheme.plain_code() == code)
    }

    /// The size of a tree node in bytes.
    pub fn node_len(self) -> usize {
        self.0.node_len
    }

    /// No plain signature is longer than this.
    pub fn max_plain_len(self) -> usize {
        self.0.max_plain_len
    }

    /// Whether the scheme is meant to resist quantum computers.
    pub fn is_post_quantum(self) -> bool {
        matches!(self.0.key, KeyAlgorithm::PostQuantum(_))
    }

    /// The algorithm in a `SubjectPublicKeyInfo` of this scheme.
    pub fn key_algorithm(self) -> AlgorithmIdentifierRef<'static> {
        let (oid, parameters) = match &self.0.key {
            KeyAlgorithm::Ec { curve, .. } => (EC_PUBLIC_KEY, Some(curve.into())),
            KeyAlgorithm::Rsa => (RSA_ENCRYPTION, Some(AnyRef::NULL)),
            KeyAlgorithm::Ed25519 => (ED25519, None),
            KeyAlgorithm::PostQuantum(oid) => (*oid, None),
        };
        AlgorithmIdentifierRef { oid, parameters }
    }

    /// The signature algorithm of a batch-signed certificate.
    pub fn batch_algorithm(self) -> AlgorithmIdentifierOwned {
        let arc = u32::from(self.batch_code() - 0xFFCF);
        let oid = BATCH_ARC.push_arc(arc).expect("one small arc more fits in an OID");
        AlgorithmIdentifierOwned { oid, parameters: None }
    }

    /// The signature algorithm of a plainly signed certificate. For RSA that is PKCS#1 v1.5,
    /// because browsers and older clients refuse PSS in certificates.
    pub(crate) fn certificate_algorithm(self) -> AlgorithmIdentifierOwned {
        let (oid, parameters) = match self.0.key {
            KeyAlgorithm::Ec { signature, .. } => (signature, None),
            KeyAlgorithm::Rsa => (RSA_WITH_SHA256, Some(der::Any::null())),
            KeyAlgorithm::Ed25519 | KeyAlgorithm::PostQuantum(_) => {
                (self.key_algorithm().oid, None)
            }
        };
        AlgorithmIdentifierOwned { oid, parameters }
    }

    pub(crate) fn from_key_algorithm(found: &AlgorithmIdentifierRef<'_>) -> Result<Self, KeyError> {
        Self::find(|scheme| scheme.key_algorithm() == *found).ok_or_else(|| {
            KeyError::Unsupported(match found.parameters_oid() {
                Ok(curve) => format!("the curve with OID {curve}"),
                Err(_) => format!("OID {}", found.oid),
            })
        })
    }

    pub(crate) fn find(mut matches: impl FnMut(Self) -> bool) -> Option<Self> {
        Self::ALL.iter().copied().find(|&scheme| matches(scheme))
    }

    pub(crate) fn backend(self) -> &'static dyn Backend {
        self.0.backend
    }

    pub(crate) fn names() -> String {
        Self::ALL.iter().map(|scheme| scheme.name()).collect::<Vec<_>>().join(", ")
    }
}

/// A name that is not in the table of schemes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not a scheme; use one of {known}")]
pub struct UnknownScheme {
    pub(crate) name: String,
    pub(crate) known: String,
}

impl FromStr for Scheme {
    type Err = UnknownScheme;

    fn from_str(name: &str) -> Result<Self, UnknownScheme> {
        Self::find(|scheme| scheme.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| UnknownScheme { name: name.into(), known: Self::names() })
    }
}

impl PartialEq for Scheme {
    fn eq(&self, other: &Self) -> bool {
        self.batch_code() == other.batch_code()
    }
}

impl Eq for Scheme {}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
