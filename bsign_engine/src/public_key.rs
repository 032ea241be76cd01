//! Public keys, and the check of a plain signature.

use der::asn1::BitStringRef;
use der::{Decode, Encode};
use x509_cert::spki::SubjectPublicKeyInfoRef;

use crate::scheme::EC_PUBLIC_KEY;
use crate::{KeyError, Rejected, Scheme, Verified};

/// A borrowed public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey<'a> {
    scheme: Scheme,
    bytes: &'a [u8],
}

impl<'a> PublicKey<'a> {
    /// `bytes` are the contents of X.509's `subjectPublicKey`. If they are no key of `scheme`, no
    /// signature verifies.
    pub fn new(scheme: Scheme, bytes: &'a [u8]) -> Self {
        Self { scheme, bytes }
    }

    /// Reads a DER `SubjectPublicKeyInfo`.
    pub fn from_spki(der: &'a [u8]) -> Result<Self, KeyError> {
        let spki = SubjectPublicKeyInfoRef::from_der(der).map_err(|_| KeyError::NotAPublicKey)?;
        Self::from_parsed(spki)
    }

    pub(crate) fn from_parsed(spki: SubjectPublicKeyInfoRef<'a>) -> Result<Self, KeyError> {
        let scheme = Scheme::from_key_algorithm(&spki.algorithm)?;
        let bytes = spki.subject_public_key.as_bytes().ok_or(KeyError::NotAPublicKey)?;
        // SEC 1, section 2.3.3. TLS 1.3 and ring know only the uncompressed form.
        if spki.algorithm.oid == EC_PUBLIC_KEY && matches!(bytes, [2 | 3, ..]) {
            return Err(KeyError::CompressedPoint);
        }
        Ok(Self { scheme, bytes })
    }

    /// Writes a DER `SubjectPublicKeyInfo`.
    pub fn to_spki(self) -> Result<Vec<u8>, KeyError> {
        self.to_parsed().and_then(|spki| spki.to_der()).map_err(|_| KeyError::NotAPublicKey)
    }

    pub(crate) fn to_parsed(self) -> der::Result<SubjectPublicKeyInfoRef<'a>> {
        Ok(SubjectPublicKeyInfoRef {
            algorithm: self.scheme.key_algorithm(),
            subject_public_key: BitStringRef::from_bytes(self.bytes)?,
        })
    }

    /// The one scheme that this key signs with.
    pub fn scheme(self) -> Scheme {
        self.scheme
    }

    /// The contents of X.509's `subjectPublicKey`.
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Checks a signature of the plain scheme.
    pub fn verify_plain(self, message: &[u8], signature: &[u8]) -> Result<Verified, Rejected> {
        self.verdict(self.scheme.backend().verify(self.bytes, message, signature))
    }

    pub(crate) fn verdict(self, is_valid: bool) -> Result<Verified, Rejected> {
        is_valid.then_some(Verified(())).ok_or(Rejected::BadSignature(self.scheme))
    }

    /// Refuses a signature that names a scheme other than this key's.
    pub(crate) fn expect_scheme(self, signature: Scheme) -> Result<Self, Rejected> {
        (signature == self.scheme)
            .then_some(self)
            .ok_or(Rejected::WrongScheme { signature, key: self.scheme })
    }
}
