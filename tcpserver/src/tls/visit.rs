//! Answers the questions that a TLS library asks in the middle of a handshake.
//!
//! Neither library passes its callbacks anything of ours, so they find the visit through the task.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bsign_engine::Certificate;
use bsign_rustls::Offer;
use rustls::pki_types::{CertificateDer, ServerName};

use super::{Established, Handshake};
use crate::admission::Admission;
use crate::trust::{Distrust, Trust};

tokio::task_local! {
    static VISIT: Rc<Visit>;
}

/// Why a handshake did not complete.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Distrust(#[from] Distrust),
    #[error("{0} ({1})")]
    DistrustOf(Distrust, String),
    #[error("too many handshakes need a plain signature")]
    PlainBudget,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One handshake.
#[derive(Default)]
pub(crate) struct Visit {
    trust: Option<Arc<Trust>>,
    dialled: Option<ServerName<'static>>,
    /// Whom to ask for a plain signature, and its cost, if it has not been allowed already.
    budget: Option<(Rc<Admission>, Duration)>,
    /// When the first certificate or CRL that vouches for the peer expires.
    good_until: Cell<Option<SystemTime>>,
    signed: Cell<Option<Offer>>,
    failure: Cell<Option<Failure>>,
}

impl Visit {
    pub(crate) fn from_client(
        trust: Option<Arc<Trust>>,
        budget: Option<(Rc<Admission>, Duration)>,
    ) -> Self {
        Self { trust, budget, ..Self::default() }
    }

    pub(crate) fn to_server(trust: Arc<Trust>, name: ServerName<'static>) -> Self {
        Self { trust: Some(trust), dialled: Some(name), ..Self::default() }
    }

    pub(crate) async fn run(self, handshake: Handshake<'_>) -> Result<Established, Failure> {
        let visit = Rc::new(self);
        let outcome = VISIT.scope(visit.clone(), handshake).await;
        let established = outcome.map_err(|error| visit.failure.take().unwrap_or(error.into()))?;
        // No stack should let this happen, and none is relied on for it.
        match visit.trust.is_some() && visit.good_until.get().is_none() {
            true => Err(Distrust::NoCertificate.into()),
            false => Ok(established),
        }
    }
}

pub(super) fn check_chain(chain: &[CertificateDer<'_>]) -> Result<(), Distrust> {
    let check = |visit: &Rc<Visit>| {
        let trust = visit.trust.as_ref().ok_or(Distrust::UnknownIssuer)?;
        let verdict = trust.verify(chain, visit.dialled.as_ref());
        visit.good_until.set(verdict.as_ref().ok().copied());
        verdict
            .map(drop)
            .inspect_err(|distrust| visit.failure.set(Some(name_the_peer(distrust.clone(), chain))))
    };
    VISIT.try_with(check).unwrap_or(Err(Distrust::UnknownIssuer))
}

fn name_the_peer(distrust: Distrust, chain: &[CertificateDer<'_>]) -> Failure {
    match chain.first().and_then(|leaf| Certificate::from_der(&leaf[..]).ok()) {
        Some(leaf) => Failure::DistrustOf(
            distrust,
            format!("{:.200}, from {:.200}", leaf.subject(), leaf.issuer()),
        ),
        None => distrust.into(),
    }
}

pub(super) fn may_sign(form: Offer) -> bool {
    let ask = |visit: &Rc<Visit>| {
        let budget = visit.budget.as_ref().filter(|_| form == Offer::Plain);
        let is_allowed = budget
            .is_none_or(|(admission, cost)| admission.allows_unannounced(*cost, Instant::now()));
        match is_allowed {
            true => visit.signed.set(Some(form)),
            false => visit.failure.set(Some(Failure::PlainBudget)),
        }
        is_allowed
    };
    VISIT.try_with(ask).unwrap_or(false)
}

pub(super) fn signed() -> Option<Offer> {
    VISIT.try_with(|visit| visit.signed.get()).ok()?
}

pub(super) type TicketNote = [u8; 8];

/// A resumed session hands its note on, so renewing a ticket never extends it.
pub(super) fn ticket_note() -> TicketNote {
    let good_until = VISIT.try_with(|visit| visit.good_until.get()).ok().flatten();
    let since_epoch = good_until.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.unwrap_or_default().as_secs().to_be_bytes()
}

/// Once anything that vouched for a client has expired, it needs a full handshake.
pub(super) fn may_resume(note: TicketNote) -> bool {
    let good_until = UNIX_EPOCH.checked_add(Duration::from_secs(u64::from_be_bytes(note)));
    let ask = |visit: &Rc<Visit>| {
        visit.good_until.set(good_until.filter(|&end| SystemTime::now() < end));
        visit.trust.is_none() || visit.good_until.get().is_some()
    };
    VISIT.try_with(ask).unwrap_or(false)
}
