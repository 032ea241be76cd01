//! Decides whether a peer's certificate is good. Both TLS stacks ask here.

mod issuers;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::pki_types::{CertificateDer, ServerName};
use webpki::EndEntityCert;

pub(crate) use self::issuers::Issuers;
use crate::config::PeerRule;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("the peer sent no certificate")]
    NoCertificate,
    #[error("the peer's certificate or its CA has expired, or is not valid yet")]
    Expired,
    #[error("the peer's certificate is revoked")]
    Revoked,
    #[error("the CRL for the peer's certificate has expired")]
    CrlExpired,
    #[error("no CRL covers the peer's chain; each CA in it needs one, the root too")]
    NoCrl,
    #[error("the peer's certificate is from an unknown CA")]
    UnknownIssuer,
    #[error("the peer's certificate is not meant for this side of a connection")]
    WrongUsage,
    #[error("the peer's certificate is not for {0}")]
    WrongName(String),
    #[error("no rule allows the peer, whose subject alternative names are {0:?}")]
    NotAllowed(Vec<String>),
    #[error("the peer's certificate is invalid: {0}")]
    Invalid(String),
}

impl From<webpki::Error> for Distrust {
    fn from(error: webpki::Error) -> Self {
        use webpki::Error::*;
        match error {
            CertExpired { .. } | CertNotValidYet { .. } => Self::Expired,
            CertRevoked => Self::Revoked,
            UnknownRevocationStatus => Self::NoCrl,
            UnknownIssuer => Self::UnknownIssuer,
            RequiredEkuNotFoundContext(_) => Self::WrongUsage,
            UnsupportedCertVersion => {
                Self::Invalid("it is version 1; reissue it with a subjectAltName".into())
            }
            CaUsedAsEndEntity => Self::Invalid("it says CA:TRUE".into()),
            InvalidCrlSignatureForPublicKey => Self::NoCrl,
            other => Self::Invalid(other.to_string()),
        }
    }
}

/// A peer that was verified and allowed.
pub(crate) struct Peer {
    pub(crate) leaf: CertificateDer<'static>,
    /// The name that a rule matched. Under `*`, its first.
    pub(crate) name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Client,
    Server,
}

/// Who may connect to a route, or serve a pool.
#[derive(Debug)]
pub(crate) struct Trust {
    pub(crate) issuers: Arc<Issuers>,
    pub(crate) allowed: HashSet<PeerRule>,
}

impl Trust {
    /// Returns the time from which the peer has to be checked again. With no rules, a server must
    /// have the name that we `dialled`.
    pub(crate) fn verify(
        &self,
        chain: &[CertificateDer<'_>],
        dialled: Option<&ServerName<'_>>,
    ) -> Result<SystemTime, Distrust> {
        let good_until = self.issuers.verify(chain, SystemTime::now())?;
        match dialled.filter(|_| self.allowed.is_empty()) {
            Some(name) => EndEntityCert::try_from(&chain[0])?
                .verify_is_valid_for_subject_name(name)
                .map_err(|_| Distrust::WrongName(name.to_str().into()))?,
            None => drop(self.allowed_name(&chain[0])?),
        }
        Ok(good_until)
    }

    /// Names the holder of a certificate that [`verify`](Self::verify) has accepted, in this
    /// handshake or in the one that it resumes.
    pub(crate) fn identify(&self, leaf: Option<CertificateDer<'static>>) -> Result<Peer, Distrust> {
        let leaf = leaf.ok_or(Distrust::NoCertificate)?;
        Ok(Peer { name: self.allowed_name(&leaf)?, leaf })
    }

    fn allowed_name(&self, leaf: &CertificateDer<'_>) -> Result<Option<String>, Distrust> {
        let leaf = EndEntityCert::try_from(leaf)?;
        let allows = |rule| self.allowed.contains(&rule);
        // The X509-SVID standard, section 2: with several URIs, a certificate has no SPIFFE ID.
        let uri = leaf.valid_uri_names().next().filter(|_| leaf.valid_uri_names().count() == 1);
        let id = uri.filter(|uri| PeerRule::for_uri(uri).next().is_some());
        let by_id = id.filter(|id| PeerRule::for_uri(id).any(allows));
        let by_dns = || leaf.valid_dns_names().find(|it| PeerRule::for_dns_name(it).any(allows));
        match by_id.or_else(by_dns) {
            Some(name) => Ok(Some(name.into())),
            None if allows(PeerRule::Anyone) => {
                Ok(id.or_else(|| leaf.valid_dns_names().next()).map(Into::into))
            }
            None => {
                let names = leaf.valid_uri_names().chain(leaf.valid_dns_names());
                Err(Distrust::NotAllowed(names.take(4).map(|it| format!("{it:.255}")).collect()))
            }
        }
    }
}
