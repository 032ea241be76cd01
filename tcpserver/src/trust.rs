//! Decides whether a peer's certificate is good. Both TLS stacks ask here.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{self, SHA256};
use bsign_engine::Certificate;
use bsign_rustls::Offer;
use rustls::pki_types::{CertificateDer, ServerName, TrustAnchor, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, RevocationOptionsBuilder,
};

use crate::config::PeerRule;

const MAX_REMEMBERED_CHAINS: usize = 1 << 15;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Distrust {
    #[error("the peer sent no certificate")]
    NoCertificate,
    #[error("the peer's certificate has expired, or is not valid yet")]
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
    #[error("no rule allows the peer, whose names are {0:?}")]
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
            CrlExpired { .. } => Self::CrlExpired,
            UnknownRevocationStatus => Self::NoCrl,
            UnknownIssuer => Self::UnknownIssuer,
            RequiredEkuNotFoundContext(_) => Self::WrongUsage,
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

/// Whose signatures count, for peers on one side. It never changes, so a verdict holds until
/// something expires.
#[derive(Debug)]
pub(crate) struct Issuers {
    side: Side,
    offer: Offer,
    pub(crate) anchors: Vec<TrustAnchor<'static>>,
    /// A peer may also present one of these itself, as a self-signed one does.
    pub(crate) certificates: Vec<Certificate>,
    crls: Vec<CertRevocationList<'static>>,
    crls_expire: Option<SystemTime>,
    /// webpki hashes and verifies a whole CRL for each chain, however large it is.
    verified: RwLock<HashMap<Box<[u8]>, SystemTime>>,
}

impl Issuers {
    pub(crate) fn new(
        side: Side,
        offer: Offer,
        certificates: Vec<Certificate>,
        crls: Vec<CertRevocationList<'static>>,
        crls_expire: Option<SystemTime>,
    ) -> Result<Self, webpki::Error> {
        // webpki lets any anchor issue, which would give a pinned peer every name.
        let anchors = certificates
            .iter()
            .filter(|each| each.may_issue())
            .map(|each| Ok(webpki::anchor_from_trusted_cert(&each.as_der().into())?.to_owned()));
        let anchors = anchors.collect::<Result<_, _>>()?;
        Ok(Self { side, offer, anchors, certificates, crls, crls_expire, verified: <_>::default() })
    }

    /// Returns the time from which the chain has to be checked again.
    fn verify(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<SystemTime, Distrust> {
        // DER delimits itself only if it is well formed, which nobody has checked yet.
        let mut hash = digest::Context::new(&SHA256);
        for each in chain {
            hash.update(&each.len().to_be_bytes());
            hash.update(each);
        }
        let hash = hash.finish();
        let known = self.verified.read().ok().and_then(|all| all.get(hash.as_ref()).copied());
        if let Some(good_until) = known.filter(|&good_until| now < good_until) {
            return Ok(good_until);
        }

        let good_until = self.verify_afresh(chain, now)?;
        let mut verified = self.verified.write().unwrap_or_else(PoisonError::into_inner);
        if verified.len() >= MAX_REMEMBERED_CHAINS {
            verified.clear();
        }
        verified.insert(hash.as_ref().into(), good_until);
        Ok(good_until)
    }

    fn verify_afresh(
        &self,
        chain: &[CertificateDer<'_>],
        now: SystemTime,
    ) -> Result<SystemTime, Distrust> {
        let (leaf, intermediates) = chain.split_first().ok_or(Distrust::NoCertificate)?;
        // A certificate that a CA issued takes the long way, where a CRL can revoke it.
        let is_pin = |each: &&Certificate| {
            each.as_der() == &leaf[..] && (self.crls.is_empty() || each.subject() == each.issuer())
        };
        if let Some(validity) = self.certificates.iter().find(is_pin).map(Certificate::validity) {
            return validity.contains(&now).then_some(*validity.end()).ok_or(Distrust::Expired);
        }

        let crls: Vec<_> = self.crls.iter().collect();
        let revocation = RevocationOptionsBuilder::new(&crls).ok();
        let parsed = EndEntityCert::try_from(leaf)?;
        let path = parsed.verify_for_usage(
            self.offer.algorithms().all,
            &self.anchors,
            intermediates,
            UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO)),
            if self.side == Side::Client {
                KeyUsage::client_auth()
            } else {
                KeyUsage::server_auth()
            },
            revocation.map(|it| it.with_expiration_policy(ExpirationPolicy::Enforce).build()),
            None,
        )?;
        let end_of = |der: &[u8]| Certificate::from_der(der).map_or(now, |it| *it.validity().end());
        let ends = path.intermediate_certificates().map(|each| end_of(&each.der()));
        Ok(ends.chain(self.crls_expire).fold(end_of(leaf), SystemTime::min))
    }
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
