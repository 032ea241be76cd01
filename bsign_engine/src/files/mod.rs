//! Loads keys and certificates from files as people really save them.

mod blocks;
mod error;
mod identity;

use std::path::Path;

pub use self::blocks::MAX_FILE_LEN;
pub(crate) use self::blocks::to_pem;
use self::blocks::{Contents, read};
pub use self::error::{FileError, FileProblem, printable};
pub use self::identity::Identity;
use crate::key_type::to_pkcs8;
use crate::{Certificate, KeyError, PrivateKeyDer, RevocationList};

/// Reads the one private key in a PEM or DER file. Certificates beside it are passed over.
///
/// [`SigningKey::from_der`](crate::SigningKey::from_der) takes the result.
pub fn read_key(path: impl AsRef<Path>) -> Result<PrivateKeyDer, FileError> {
    FileError::in_file(path.as_ref(), |path| match read(path)? {
        Contents::Der(der) if Certificate::from_der(&der[..]).is_ok() => {
            Err(FileProblem::NoKey { found: "a certificate".into() })
        }
        Contents::Der(der) => Ok(to_pkcs8(&der)?),
        Contents::Pem(blocks) => {
            let keys: Vec<_> = blocks.iter().filter(|b| b.label.ends_with("PRIVATE KEY")).collect();
            match keys[..] {
                [] => Err(FileProblem::NoKey { found: blocks::labels(&blocks) }),
                [key] if key.is_encrypted => Err(KeyError::Encrypted.into()),
                [key] => Ok(to_pkcs8(&key.der)?),
                _ => Err(FileProblem::SeveralKeys(keys.len())),
            }
        }
    })
}

/// Reads every certificate in a PEM or DER file, in order. There is at least one.
pub fn read_certificates(path: impl AsRef<Path>) -> Result<Vec<Certificate>, FileError> {
    let parse = |(number, der): (usize, &[u8])| {
        Certificate::from_der(der).map_err(|cause| FileProblem::BadCertificate { number, cause })
    };
    FileError::in_file(path.as_ref(), |path| match read(path)? {
        Contents::Der(der) => match to_pkcs8(&der) {
            Ok(_) => Err(FileProblem::NoCertificate { found: "a private key".into() }),
            Err(error @ KeyError::Pkcs12) => Err(error.into()),
            Err(_) => Ok(vec![parse((1, &der))?]),
        },
        Contents::Pem(blocks) if blocks.iter().all(|b| b.label == "PKCS7") => {
            Err(FileProblem::Pkcs7)
        }
        // Its trust settings can forbid a use, so they must not be dropped in silence.
        Contents::Pem(blocks) if blocks.iter().any(|b| b.label == "TRUSTED CERTIFICATE") => {
            Err(FileProblem::TrustedCertificate)
        }
        Contents::Pem(blocks) => {
            let labels = ["CERTIFICATE", "X509 CERTIFICATE"];
            let found = blocks.iter().filter(|b| labels.contains(&b.label.as_str()));
            let found =
                (1..).zip(found.map(|b| &b.der[..])).map(parse).collect::<Result<Vec<_>, _>>()?;
            match found.is_empty() {
                true => Err(FileProblem::NoCertificate { found: blocks::labels(&blocks) }),
                false => Ok(found),
            }
        }
    })
}

/// Reads every CRL in a PEM or DER file. There is at least one.
pub fn read_revocation_lists(path: impl AsRef<Path>) -> Result<Vec<RevocationList>, FileError> {
    let parse = |(number, der): (usize, &[u8])| {
        RevocationList::from_der(der).map_err(|cause| FileProblem::BadCrl { number, cause })
    };
    FileError::in_file(path.as_ref(), |path| match read(path)? {
        Contents::Der(der) => Ok(vec![parse((1, &der))?]),
        Contents::Pem(blocks) if blocks.iter().all(|b| b.label != "X509 CRL") => {
            Err(FileProblem::NoCrl { found: blocks::labels(&blocks) })
        }
        Contents::Pem(blocks) => {
            let found = blocks.iter().filter(|b| b.label == "X509 CRL");
            (1..).zip(found.map(|b| &b.der[..])).map(parse).collect()
        }
    })
}
