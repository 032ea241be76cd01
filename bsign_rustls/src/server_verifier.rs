//! Checks a server's certificate and its handshake signature.

use std::time::{Duration, UNIX_EPOCH};

use bsign_engine::Certificate;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    verify_tls12_signature, verify_tls13_signature, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::Offer;

/// Verifies servers as rustls does, and knows batch and post-quantum signatures too.
///
/// A server whose own certificate is among the trusted ones is *pinned*: it needs no path to a CA
/// and may say `CA:TRUE`. Its dates, its name and the handshake signature are still checked.
#[derive(Debug)]
pub struct ServerVerifier {
    roots: RootCertStore,
    pins: Vec<Pin>,
    offer: Offer,
    checks_pinned_names: bool,
}

#[derive(Debug)]
struct Pin {
    certificate: Certificate,
    key: SubjectPublicKeyInfoDer<'static>,
}

impl ServerVerifier {
    /// Trusts each of `trusted`, as a CA if it is one and as a pin.
    pub fn new(trusted: &[Certificate], offer: Offer) -> Result<Self, Error> {
        let (mut roots, mut pins) = (RootCertStore::empty(), Vec::new());
        for certificate in trusted {
            // webpki lets any anchor issue, which would give a pinned server every name.
            if certificate.may_issue() {
                roots.add(certificate.as_der().into())?;
            }
            let key = certificate.spki().map_err(|_| CertificateError::BadEncoding)?.into();
            pins.push(Pin { certificate: certificate.clone(), key });
        }
        Ok(Self { roots, pins, offer, checks_pinned_names: true })
    }

    /// Accepts a pinned certificate whatever names it holds.
    pub fn without_pinned_names(self) -> Self {
        Self { checks_pinned_names: false, ..self }
    }

    fn pin(&self, presented: &[u8]) -> Option<&Pin> {
        self.pins.iter().find(|pin| pin.certificate.as_der() == presented)
    }
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parse = || ParsedCertificate::try_from(end_entity);
        if let Some(pin) = self.pin(end_entity) {
            check_dates(&pin.certificate, now)?;
            if self.checks_pinned_names {
                verify_server_name(&parse()?, name)?;
            }
        } else {
            let (parsed, algorithms) = (parse()?, self.offer.algorithms().all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                algorithms,
            )?;
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // This refuses batch and post-quantum codes, as it does any that TLS 1.2 lacks.
        verify_tls12_signature(message, certificate, signed, &self.offer.algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = self.offer.algorithms();
        match self.pin(certificate) {
            // A pin may be a version 1 certificate, which webpki does not parse.
            Some(pin) => {
                verify_tls13_signature_with_raw_key(message, &pin.key, signed, &algorithms)
            }
            None => verify_tls13_signature(message, certificate, signed, &algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.offer.algorithms().supported_schemes()
    }
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), CertificateError> {
    let (validity, now) = (certificate.validity(), UNIX_EPOCH + Duration::from_secs(now.as_secs()));
    match validity.contains(&now) {
        true => Ok(()),
        false if now < *validity.start() => Err(CertificateError::NotValidYet),
        false => Err(CertificateError::Expired),
    }
}
