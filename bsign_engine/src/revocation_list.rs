//! Reads X.509 revocation lists. Checking one is left to the TLS stack.

use std::time::SystemTime;

use der::Decode;
use x509_cert::certificate::Raw;
use x509_cert::crl::CertificateList;

use crate::CertificateError;
use crate::certificate::signed_bytes;

/// A version 2 CRL that parses. Nothing about it has been checked.
#[derive(Clone, Debug)]
pub struct RevocationList {
    der: Vec<u8>,
    issuer: String,
    next_update: Option<SystemTime>,
    signature: Vec<u8>,
}

impl RevocationList {
    /// Parses one DER list. [`read_revocation_lists`](crate::read_revocation_lists) reads files.
    pub fn from_der(der: impl Into<Vec<u8>>) -> Result<Self, CertificateError> {
        let der = der.into();
        let CertificateList { tbs_cert_list: contents, signature, .. } =
            CertificateList::<Raw>::from_der(&der)?;
        let (issuer, signature) = (contents.issuer.to_string(), signature.raw_bytes().into());
        let next_update = contents.next_update.map(|time| time.to_system_time());
        Ok(Self { der, issuer, next_update, signature })
    }

    /// The bytes that were parsed.
    pub fn as_der(&self) -> &[u8] {
        &self.der
    }

    /// The issuer, as RFC 4514 writes it.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// What its issuer signed, and the signature.
    pub fn signed(&self) -> (&[u8], &[u8]) {
        (signed_bytes(&self.der).expect("the list has parsed"), &self.signature)
    }

    /// When the list expires.
    pub fn next_update(&self) -> Option<SystemTime> {
        self.next_update
    }
}
