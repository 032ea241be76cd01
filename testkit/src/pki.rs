use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use bsign_engine::{
    Certificate, Identity, KeyType, PrivateKeyDer, Scheme, SigningKey, Template,
    UnsignedCertificate,
};
use tempfile::TempDir;

pub const NAME: &str = "localhost";
pub const DAY: Duration = Duration::from_secs(86_400);

pub fn key_der(scheme: Scheme) -> PrivateKeyDer {
    KeyType::from(scheme).generate().unwrap()
}

pub fn key(scheme: Scheme) -> SigningKey {
    SigningKey::from_der(&key_der(scheme)).unwrap()
}

fn certified(scheme: Scheme, certify: impl FnOnce(&SigningKey) -> Vec<Certificate>) -> Identity {
    let der = key_der(scheme);
    let key = SigningKey::from_der(&der).unwrap();
    Identity { chain: certify(&key), key, key_der: Some(der) }
}

pub fn self_signed(scheme: Scheme, template: &Template) -> Identity {
    certified(scheme, |key| vec![template.self_signed(key).unwrap()])
}

fn leaf() -> Template {
    Template::end_entity(&[NAME], DAY).unwrap()
}

/// Self-signed, for [`NAME`].
pub fn identity(scheme: Scheme) -> Identity {
    self_signed(scheme, &leaf())
}

pub struct Ca {
    pub identity: Identity,
    /// What a leaf sends after itself.
    intermediates: Vec<Certificate>,
}

impl Ca {
    pub fn new(scheme: Scheme) -> Self {
        let identity = self_signed(scheme, &Template::ca("Test root", DAY).unwrap());
        Self { identity, intermediates: Vec::new() }
    }

    pub fn certificate(&self) -> &Certificate {
        &self.identity.chain[0]
    }

    pub fn intermediate(&self, scheme: Scheme, name: &str) -> Self {
        let identity = self.issue_as(scheme, &Template::ca(name, DAY).unwrap());
        Self { intermediates: identity.chain.clone(), identity }
    }

    pub fn issue(&self, scheme: Scheme) -> Identity {
        self.issue_as(scheme, &leaf())
    }

    pub fn issue_to(&self, scheme: Scheme, names: &[&str]) -> Identity {
        self.issue_as(scheme, &Template::end_entity(names, DAY).unwrap())
    }

    pub fn issue_as(&self, scheme: Scheme, template: &Template) -> Identity {
        self.issue_with(scheme, template, |unsigned| unsigned.sign(&self.identity.key).unwrap())
    }

    /// The fourth certificate of a batch of five.
    pub fn issue_in_batch(&self, scheme: Scheme) -> Identity {
        self.issue_with(scheme, &leaf(), |unsigned| {
            UnsignedCertificate::sign_batch(&vec![unsigned; 5], &self.identity.key)
                .unwrap()
                .remove(3)
        })
    }

    fn issue_with(
        &self,
        scheme: Scheme,
        template: &Template,
        sign: impl FnOnce(UnsignedCertificate<'_>) -> Certificate,
    ) -> Identity {
        certified(scheme, |key| {
            let certificate = sign(template.issued_by(self.certificate(), key.public_key()));
            [&[certificate], &self.intermediates[..]].concat()
        })
    }
}

/// A temporary directory.
pub struct Files(TempDir);

impl Files {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Holds `cert.pem` and `key.pem`.
    pub fn of(identity: &Identity) -> Self {
        let files = Self::empty();
        files.write_pair("cert.pem", "key.pem", identity);
        files
    }

    /// Writes `STEM.pem` and `STEM.key`.
    pub fn write_identity(&self, stem: &str, identity: &Identity) {
        self.write_pair(&format!("{stem}.pem"), &format!("{stem}.key"), identity);
    }

    pub fn write_pair(&self, cert: &str, key: &str, identity: &Identity) {
        self.write(cert, identity.chain.iter().map(Certificate::to_pem).collect::<String>());
        self.write(key, identity.key_der.as_ref().unwrap().to_pem());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }
}
