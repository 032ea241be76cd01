//! Reads X.509 certificates. Building and checking a path is left to the TLS stack.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use der::asn1::AnyRef;
use der::referenced::OwnedToRef;
use der::{Decode, Encode, Reader};
use x509_cert::certificate::{CertificateInner, Raw, Version};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::name::Name;

use crate::{CertificateError, KeyError, PublicKey, Rejected, Scheme, Verified, Verifier};

/// A certificate that parses. Nothing about it has been checked.
#[derive(Clone)]
pub struct Certificate {
    der: Vec<u8>,
    /// `Raw` takes the overlong serial numbers that some CAs have issued.
    parsed: CertificateInner<Raw>,
}

impl Certificate {
    /// Parses one DER certificate. [`read_certificates`](crate::read_certificates) reads files.
    pub fn from_der(der: impl Into<Vec<u8>>) -> Result<Self, CertificateError> {
        let der = der.into();
        Ok(Self { parsed: CertificateInner::from_der(&der)?, der })
    }

    /// The bytes that were parsed.
    pub fn as_der(&self) -> &[u8] {
        &self.der
    }

    /// The text of a certificate file.
    pub fn to_pem(&self) -> String {
        crate::files::to_pem("CERTIFICATE", &self.der)
    }

    /// The subject's key, if a scheme uses its algorithm.
    pub fn public_key(&self) -> Result<PublicKey<'_>, KeyError> {
        let spki = self.parsed.tbs_certificate().subject_public_key_info();
        PublicKey::from_parsed(spki.owned_to_ref())
    }

    /// The subject's key as a DER `SubjectPublicKeyInfo`, whatever its algorithm.
    pub fn spki(&self) -> Result<Vec<u8>, CertificateError> {
        Ok(self.parsed.tbs_certificate().subject_public_key_info().to_der()?)
    }

    /// The subject, as RFC 4514 writes it.
    pub fn subject(&self) -> String {
        self.subject_name().to_string()
    }

    /// The subject's common name, if it has one.
    pub fn common_name(&self) -> Option<String> {
        self.subject_name().common_name().ok()?.map(String::from)
    }

    /// The issuer, as RFC 4514 writes it.
    pub fn issuer(&self) -> String {
        self.parsed.tbs_certificate().issuer().to_string()
    }

    /// From `notBefore` to `notAfter`.
    pub fn validity(&self) -> RangeInclusive<SystemTime> {
        let validity = self.parsed.tbs_certificate().validity();
        validity.not_before.to_system_time()..=validity.not_after.to_system_time()
    }

    /// Whether it says `CA:TRUE`, or is a self-issued version 1 certificate, as old roots are.
    pub fn may_issue(&self) -> bool {
        let contents = self.parsed.tbs_certificate();
        match contents.get_extension::<BasicConstraints>() {
            Ok(Some((_, constraints))) => constraints.ca,
            _ => contents.version() == Version::V1 && contents.issuer() == contents.subject(),
        }
    }

    /// Whether its key usage, if it has one, allows signing a handshake.
    pub fn may_sign(&self) -> bool {
        let usage = self.parsed.tbs_certificate().get_extension::<KeyUsage>();
        usage.is_ok_and(|usage| usage.is_none_or(|(_, usage)| usage.digital_signature()))
    }

    /// The scheme whose batch form signed it, if any did.
    pub fn batch_scheme(&self) -> Option<Scheme> {
        Scheme::find(|scheme| scheme.batch_algorithm() == *self.parsed.signature_algorithm())
    }

    /// Checks the signature and nothing else. It may be a batch signature, or a plain one in the
    /// form that [`UnsignedCertificate::sign`](crate::UnsignedCertificate::sign) makes.
    pub fn verify_signature(&self, issuer: PublicKey<'_>) -> Result<Verified, Rejected> {
        let (algorithm, scheme) = (self.parsed.signature_algorithm(), issuer.scheme());
        let parts = signed_bytes(&self.der).ok().zip(self.parsed.signature().as_bytes());
        let (message, signature) = parts
            .filter(|_| algorithm == self.parsed.tbs_certificate().signature())
            .ok_or(Rejected::BadSignature(scheme))?;

        if let Some(named) = self.batch_scheme() {
            return Verifier::shared().verify(issuer.expect_scheme(named)?, message, signature);
        }
        let named = Scheme::find(|named| named.certificate_algorithm() == *algorithm)
            .ok_or_else(|| Rejected::UnknownScheme(algorithm.oid.to_string()))?;
        let key = issuer.expect_scheme(named)?;
        key.verdict(scheme.backend().verify_certificate(key.as_bytes(), message, signature))
    }

    pub(crate) fn subject_name(&self) -> &Name {
        self.parsed.tbs_certificate().subject()
    }
}

/// The signed part of a certificate or CRL as it was sent, which encoding it again might not reproduce.
pub(crate) fn signed_bytes(der: &[u8]) -> der::Result<&[u8]> {
    der::SliceReader::new(AnyRef::from_der(der)?.value())?.tlv_bytes()
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Certificate").field(&self.subject()).finish()
    }
}
