//! Writes X.509 certificates, signed plainly or in a batch.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use der::asn1::{AnyRef, BitStringRef, Ia5String, ObjectIdentifier, OctetString};
use der::oid::AssociatedOid;
use der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use der::{Decode, Encode, Sequence};
use sha2::{Digest, Sha256};
use x509_cert::certificate::Version;
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::name::Name;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoRef};
use x509_cert::time::{Time, Validity};

use crate::{Certificate, PublicKey, SignError, SigningKey};

/// Lets a peer whose clock is a little behind accept a new certificate.
const BACKDATING: Duration = Duration::from_secs(300);

/// RFC 5280, appendix A.1: `ub-common-name`.
const MAX_COMMON_NAME_LEN: usize = 64;

const SERVER_AND_CLIENT: [ObjectIdentifier; 2] = [ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH];

/// Why a certificate could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// It is not, or cannot be written as, X.509.
    #[error("{0}")]
    Encoding(#[from] der::Error),
    /// A name is not a DNS name, an IP address or a SPIFFE ID.
    #[error(
        "{0:?} is not a DNS name, an IP address or a SPIFFE ID, \
         such as example.org, xn--caf-dma.fr, ::1 or spiffe://example.org/api"
    )]
    Name(String),
    /// The lifetime ends after the year 9999.
    #[error("the lifetime is too long: it must end before the year 10000")]
    Lifetime,
    /// The issuer's key did not sign.
    #[error(transparent)]
    Sign(#[from] SignError),
}

/// What a certificate says about its subject.
///
/// ```
/// use std::time::Duration;
/// use bsign_engine::{KeyType, Scheme, SigningKey, Template};
///
/// let key = SigningKey::from_der(&KeyType::from(Scheme::ML_DSA_65).generate()?)?;
/// let template = Template::end_entity(&["example.org"], Duration::from_secs(3600))?;
/// let certificate = template.self_signed(&key)?;
/// certificate.verify_signature(key.public_key())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Template {
    subject: Name,
    /// Empty for a CA.
    names: Vec<GeneralName>,
    /// From `notBefore` to `notAfter`.
    pub validity: RangeInclusive<SystemTime>,
}

/// A `TBSCertificate` that is fixed, but for its signature algorithm.
#[derive(Clone, Debug)]
pub struct UnsignedCertificate<'a> {
    template: &'a Template,
    key: PublicKey<'a>,
    issuer: Name,
}

#[derive(Sequence)]
struct TbsCertificate<'a> {
    #[asn1(context_specific = "0")]
    version: Version,
    serial_number: SerialNumber,
    signature: AlgorithmIdentifierOwned,
    issuer: Name,
    validity: Validity,
    subject: Name,
    key: SubjectPublicKeyInfoRef<'a>,
    #[asn1(context_specific = "3")]
    extensions: Vec<Extension>,
}

#[derive(Sequence)]
struct Signed<'a> {
    contents: AnyRef<'a>,
    algorithm: AlgorithmIdentifierOwned,
    signature: BitStringRef<'a>,
}

impl Template {
    /// For a TLS server or client with these DNS names, IP addresses and SPIFFE IDs, valid from now.
    pub fn end_entity(
        names: &[impl AsRef<str>],
        lifetime: Duration,
    ) -> Result<Self, CertificateError> {
        let first = names.first().ok_or_else(|| CertificateError::Name(String::new()))?.as_ref();
        let names =
            names.iter().map(|name| general_name(name.as_ref())).collect::<Result<_, _>>()?;
        Self::new(first, names, lifetime)
    }

    /// For a CA with this common name, valid from now.
    pub fn ca(common_name: &str, lifetime: Duration) -> Result<Self, CertificateError> {
        Self::new(common_name, Vec::new(), lifetime)
    }

    fn new(
        common_name: &str,
        names: Vec<GeneralName>,
        lifetime: Duration,
    ) -> Result<Self, CertificateError> {
        // In RFC 4514's hexadecimal escapes, no character can start another attribute.
        let common_name: String = common_name.chars().take(MAX_COMMON_NAME_LEN).collect();
        let escaped: String = common_name.bytes().map(|byte| format!("\\{byte:02x}")).collect();
        let now = SystemTime::now();
        let end = now.checked_add(lifetime).filter(|&end| Time::try_from(end).is_ok());
        let validity = now - BACKDATING..=end.ok_or(CertificateError::Lifetime)?;
        Ok(Self { subject: format!("CN={escaped}").parse()?, names, validity })
    }

    /// Certifies `key` with its own plain signature.
    pub fn self_signed(&self, key: &SigningKey) -> Result<Certificate, CertificateError> {
        UnsignedCertificate { template: self, key: key.public_key(), issuer: self.subject.clone() }
            .sign(key)
    }

    /// Prepares a certificate for `key`, for the holder of `issuer` to sign.
    pub fn issued_by<'a>(
        &'a self,
        issuer: &Certificate,
        key: PublicKey<'a>,
    ) -> UnsignedCertificate<'a> {
        UnsignedCertificate { template: self, key, issuer: issuer.subject_name().clone() }
    }

    fn extensions(&self, key: PublicKey<'_>, issuer: PublicKey<'_>) -> der::Result<Vec<Extension>> {
        let ca = self.names.is_empty();
        let usage = match ca {
            true => KeyUsages::KeyCertSign | KeyUsages::CRLSign,
            false => KeyUsages::DigitalSignature.into(),
        };
        let authority =
            AuthorityKeyIdentifier { key_identifier: Some(key_id(issuer)?), ..Default::default() };
        let mut extensions = vec![
            extension(true, BasicConstraints { ca, path_len_constraint: None })?,
            extension(true, KeyUsage(usage))?,
            extension(false, SubjectKeyIdentifier(key_id(key)?))?,
            extension(false, authority)?,
        ];
        if !ca {
            extensions.push(extension(false, ExtendedKeyUsage(SERVER_AND_CLIENT.into()))?);
            extensions.push(extension(false, SubjectAltName(self.names.clone()))?);
        }
        Ok(extensions)
    }
}

impl UnsignedCertificate<'_> {
    /// Signs plainly, which any peer that knows the scheme can verify.
    pub fn sign(&self, issuer: &SigningKey) -> Result<Certificate, CertificateError> {
        let algorithm = issuer.scheme().certificate_algorithm();
        let contents = self.encode(issuer.public_key(), &algorithm)?;
        let signature = issuer.call_signer(|signer| signer.sign_certificate(&contents))?;
        assemble(&contents, &algorithm, &signature)
    }

    /// Signs all of `unsigned` as one batch.
    pub fn sign_batch(
        unsigned: &[Self],
        issuer: &SigningKey,
    ) -> Result<Vec<Certificate>, CertificateError> {
        let algorithm = issuer.scheme().batch_algorithm();
        let contents = unsigned.iter().map(|each| each.encode(issuer.public_key(), &algorithm));
        let contents = contents.collect::<Result<Vec<_>, _>>()?;
        let batch = issuer.sign_batch(&contents)?;
        let signed = contents.iter().enumerate();
        signed.map(|(index, each)| assemble(each, &algorithm, &batch.signature(index))).collect()
    }

    fn encode(
        &self,
        issuer_key: PublicKey<'_>,
        algorithm: &AlgorithmIdentifierOwned,
    ) -> Result<Vec<u8>, CertificateError> {
        // A fixed first byte keeps all 128 random bits in a positive number of constant length.
        let mut serial = [0x40; 17];
        getrandom::fill(&mut serial[1..]).map_err(SignError::from)?;
        let validity = &self.template.validity;
        let contents = TbsCertificate {
            version: Version::V3,
            serial_number: SerialNumber::new(&serial)?,
            signature: algorithm.clone(),
            issuer: self.issuer.clone(),
            validity: Validity::new((*validity.start()).try_into()?, (*validity.end()).try_into()?),
            subject: self.template.subject.clone(),
            key: self.key.to_parsed()?,
            extensions: self.template.extensions(self.key, issuer_key)?,
        };
        Ok(contents.to_der()?)
    }
}

fn assemble(
    contents: &[u8],
    algorithm: &AlgorithmIdentifierOwned,
    signature: &[u8],
) -> Result<Certificate, CertificateError> {
    let signed = Signed {
        contents: AnyRef::from_der(contents)?,
        algorithm: algorithm.clone(),
        signature: BitStringRef::from_bytes(signature)?,
    };
    Certificate::from_der(signed.to_der()?)
}

fn extension<E: AssociatedOid + Encode>(critical: bool, value: E) -> der::Result<Extension> {
    Ok(Extension { extn_id: E::OID, critical, extn_value: OctetString::new(value.to_der()?)? })
}

/// RFC 7093, section 2, method 1.
fn key_id(key: PublicKey<'_>) -> der::Result<OctetString> {
    OctetString::new(&Sha256::digest(key.as_bytes())[..20])
}

fn general_name(name: &str) -> Result<GeneralName, CertificateError> {
    if let Ok(address) = name.parse::<IpAddr>() {
        return Ok(address.into());
    }
    if name.starts_with("spiffe://") && name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(GeneralName::UniformResourceIdentifier(Ia5String::new(name)?));
    }
    let host = name.strip_prefix("*.").unwrap_or(name);
    match rustls_pki_types::DnsName::try_from(host) {
        Ok(_) => Ok(GeneralName::DnsName(Ia5String::new(name.trim_end_matches('.'))?)),
        Err(_) => Err(CertificateError::Name(name.into())),
    }
}
