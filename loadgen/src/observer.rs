//! Notes how each handshake was signed, which rustls tells only its verifier.

use std::cell::Cell;

use bsign_engine::{Scheme, Signature};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Seen {
    /// The start of the tree's id, if a batch signature verified.
    pub(crate) tree: Option<[u8; 16]>,
    /// The scheme of a signature that did not verify.
    pub(crate) refused: Option<SignatureScheme>,
}

tokio::task_local! {
    static SEEN: Cell<Seen>;
}

impl Seen {
    pub(crate) async fn during<T>(handshake: impl Future<Output = T>) -> (T, Self) {
        SEEN.scope(Cell::default(), async { (handshake.await, SEEN.with(Cell::get)) }).await
    }
}

pub(crate) fn scheme_name(code: SignatureScheme) -> String {
    match (Scheme::from_batch_code(code.into()), Scheme::from_plain_code(code.into())) {
        (Some(scheme), _) => format!("batch-{scheme}"),
        (_, Some(scheme)) => scheme.to_string(),
        _ => format!("{code:?}"),
    }
}

fn tree_of(signed: &DigitallySignedStruct) -> Option<[u8; 16]> {
    let scheme = Scheme::from_batch_code(signed.scheme.into())?;
    Signature::parse(scheme, signed.signature()).ok()?.tree_id().first_chunk().copied()
}

fn observe<T>(signed: &DigitallySignedStruct, verdict: Result<T, Error>) -> Result<T, Error> {
    SEEN.with(|seen| match verdict {
        Ok(_) => seen.set(Seen { tree: tree_of(signed), refused: None }),
        Err(_) => seen.set(Seen { tree: None, refused: Some(signed.scheme) }),
    });
    verdict
}

/// Leaves every verdict to the verifier inside.
#[derive(Debug)]
pub(crate) struct Observer<V>(pub(crate) V);

impl<V: ServerCertVerifier> ServerCertVerifier for Observer<V> {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.verify_server_cert(end_entity, intermediates, name, ocsp_response, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        observe(signed, self.0.verify_tls12_signature(message, certificate, signed))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        observe(signed, self.0.verify_tls13_signature(message, certificate, signed))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
