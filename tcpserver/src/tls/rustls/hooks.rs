//! Passes rustls's questions on to the visit.

use std::sync::Arc;

use bsign_engine::Scheme;
use bsign_rustls::Offer;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ProducesTickets;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureAlgorithm,
    SignatureScheme,
};

use crate::tls::{TicketName, visit};
use crate::trust::Distrust;

/// A resolver whose key asks before it signs.
pub(super) fn watched(certified: &CertifiedKey) -> Arc<SingleCertAndKey> {
    let key = Arc::new(Watched(certified.key.clone()));
    Arc::new(CertifiedKey::new(certified.cert.clone(), key).into())
}

#[derive(Debug)]
struct Watched<T>(T);

impl SigningKey for Watched<Arc<dyn SigningKey>> {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(Watched(self.0.choose_scheme(offered)?)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

impl Signer for Watched<Box<dyn Signer>> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let is_batch = Scheme::from_batch_code(self.scheme().into()).is_some();
        match visit::may_sign(if is_batch { Offer::Batch } else { Offer::Plain }) {
            true => self.0.sign(message),
            false => Err(Error::General("overloaded".into())),
        }
    }

    fn scheme(&self) -> SignatureScheme {
        self.0.scheme()
    }
}

#[derive(Debug)]
pub(super) struct NotedTickets(pub(super) TicketName, pub(super) Arc<dyn ProducesTickets>);

impl ProducesTickets for NotedTickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.1.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        Some([&self.0[..], &self.1.encrypt(&[session, &visit::ticket_note()].concat())?].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let mut session = self.1.decrypt(ticket.strip_prefix(&self.0)?)?;
        let (len, note) = session.split_last_chunk().map(|(rest, note)| (rest.len(), *note))?;
        session.truncate(len);
        visit::may_resume(note).then_some(session)
    }
}

#[derive(Debug)]
pub(super) struct PeerVerifier {
    pub(super) offer: Offer,
    pub(super) issuers: Vec<DistinguishedName>,
}

fn check_chain(leaf: &CertificateDer<'_>, issuers: &[CertificateDer<'_>]) -> Result<(), Error> {
    let chain: Vec<_> = [leaf].into_iter().chain(issuers).map(|each| each[..].into()).collect();
    visit::check_chain(&chain).map_err(|distrust| {
        Error::InvalidCertificate(match distrust {
            Distrust::Expired => CertificateError::Expired,
            Distrust::Revoked => CertificateError::Revoked,
            Distrust::CrlExpired | Distrust::NoCrl => CertificateError::UnknownRevocationStatus,
            Distrust::UnknownIssuer => CertificateError::UnknownIssuer,
            Distrust::WrongUsage => CertificateError::InvalidPurpose,
            Distrust::NotAllowed(_) => CertificateError::ApplicationVerificationFailure,
            _ => CertificateError::BadEncoding,
        })
    })
}

/// rustls has these three in both of its verifier traits.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls12_signature(message, certificate, signed, &self.offer.algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature(message, certificate, signed, &self.offer.algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.offer.algorithms().supported_schemes()
        }
    };
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.issuers
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        check_chain(leaf, issuers).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _ocsp_response: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        check_chain(leaf, issuers).map(|()| ServerCertVerified::assertion())
    }

    signature_checks!();
}
