//! What can be wrong with a key or certificate file.

use std::io;
use std::path::{Path, PathBuf};

use super::MAX_FILE_LEN;
use crate::{CertificateError, KeyError};

/// A path for a message: it cannot start a new line or drive a terminal.
pub fn printable(path: &Path) -> String {
    let shown = |each: char| match each {
        '\'' | '"' | '\\' => each.to_string(),
        _ => each.escape_debug().to_string(),
    };
    path.to_string_lossy().chars().map(shown).collect()
}

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", printable(path))]
pub struct FileError {
    /// The file to mend.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: FileProblem,
}

impl FileError {
    /// Runs `work`, and blames any problem on `path`.
    pub fn in_file<T>(
        path: &Path,
        work: impl FnOnce(&Path) -> Result<T, FileProblem>,
    ) -> Result<T, Self> {
        work(path).map_err(|problem| Self { path: path.into(), problem })
    }
}

/// The cause in a [`FileError`]. No message holds key material.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum FileProblem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is larger than {} MiB, the limit for keys, certificates and CRLs", MAX_FILE_LEN >> 20)]
    TooLarge,
    #[error("the file is empty")]
    Empty,
    #[error("the file is neither DER nor PEM: no line starts with -----BEGIN, in capitals")]
    NeitherPemNorDer,
    #[error("PEM block {number} cannot be read: {cause}; copy the file again")]
    BadBlock { number: usize, cause: &'static str },
    #[error("the file holds no private key, only {found}")]
    NoKey { found: String },
    #[error("the file holds {0} private keys; keep the one that belongs to the certificate")]
    SeveralKeys(usize),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error("the file holds no certificate, only {found}")]
    NoCertificate { found: String },
    #[error("certificate {number} is not valid X.509: {cause}")]
    BadCertificate { number: usize, cause: CertificateError },
    #[error("the file holds no CRL, only {found}")]
    NoCrl { found: String },
    #[error(
        "CRL {number} is not valid version 2 X.509 ({cause}); \
         `openssl ca` writes version 2 once its configuration has a `crlnumber`"
    )]
    BadCrl { number: usize, cause: CertificateError },
    #[error(
        "TRUSTED CERTIFICATE is OpenSSL's own format; \
         make a standard one with `openssl x509 -in FILE -out NEW_FILE`"
    )]
    TrustedCertificate,
    #[error("it is PKCS#7; convert it with `openssl pkcs7 -in FILE -print_certs -out NEW_FILE`")]
    Pkcs7,
    #[error("the key does not belong to the certificate {subject:?} in {chain:?}")]
    KeyMismatch { subject: String, chain: PathBuf },
    #[error(
        "the chain is out of order: move certificate {number}, {subject:?}, to the top, as it holds the key"
    )]
    LeafNotFirst { number: usize, subject: String },
    #[error(
        "the chain is out of order: certificate {number}, {subject:?}, issued none of those above it; \
         {expected:?} should come next"
    )]
    ChainOutOfOrder { number: usize, subject: String, expected: String },
}
