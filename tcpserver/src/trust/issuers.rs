//! Checks a chain against the CAs and their CRLs.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::{PoisonError, RwLock};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use aws_lc_rs::digest::{self, SHA256};
use bsign_engine::{Certificate, RevocationList};
use bsign_rustls::Offer;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, KeyUsage, OwnedCertRevocationList, RevocationOptionsBuilder,
    VerifiedPath,
};

use super::{Distrust, Side};

const MAX_REMEMBERED_CHAINS: usize = 1 << 15;
const MAX_NAMED_ISSUERS: usize = 32;

#[derive(Debug)]
pub(crate) struct Crl {
    list: CertRevocationList<'static>,
    pub(crate) expires: SystemTime,
}

/// Whose signatures count, for peers on one side. Once in use it never changes, so a verdict holds
/// until something expires.
#[derive(Debug)]
pub(crate) struct Issuers {
    side: Side,
    offer: Offer,
    /// A peer may also present one of these itself, as a self-signed one does.
    certificates: Vec<Certificate>,
    anchors: Vec<TrustAnchor<'static>>,
    /// webpki checks neither an anchor's dates nor its revocation.
    anchor_validity: Vec<RangeInclusive<SystemTime>>,
    /// So the CAs whose own issuer is listed too are no anchors.
    subordinates: Vec<CertificateDer<'static>>,
    crls: Vec<Crl>,
    /// webpki hashes and verifies a whole CRL for each chain, however large it is.
    verified: RwLock<HashMap<Box<[u8]>, SystemTime>>,
}

impl Issuers {
    pub(crate) fn new(
        side: Side,
        offer: Offer,
        certificates: Vec<Certificate>,
    ) -> Result<Self, webpki::Error> {
        // webpki lets any anchor issue, which would give a pinned peer every name.
        let cas = || certificates.iter().filter(|each| each.may_issue());
        let subjects: Vec<_> = cas().map(Certificate::subject).collect();
        let (mut anchors, mut anchor_validity, mut subordinates) =
            (Vec::new(), Vec::new(), Vec::new());
        for ca in cas() {
            let der = CertificateDer::from(ca.as_der().to_vec());
            if !is_self_issued(ca) && subjects.contains(&ca.issuer()) {
                subordinates.push(der);
            } else {
                anchors.push(webpki::anchor_from_trusted_cert(&der)?.to_owned());
                anchor_validity.push(ca.validity());
            }
        }
        let (crls, verified) = Default::default();
        Ok(Self {
            side,
            offer,
            certificates,
            anchors,
            anchor_validity,
            subordinates,
            crls,
            verified,
        })
    }

    pub(crate) fn add_crl(&mut self, file: &RevocationList) -> anyhow::Result<&Crl> {
        let issuer = file.issuer();
        let list: CertRevocationList<'_> = OwnedCertRevocationList::from_der(file.as_der())
            .with_context(|| format!("the CRL of {issuer:?} cannot be used"))?
            .into();
        let has_same_scope = |other: &Crl| {
            other.list.issuer() == list.issuer()
                && other.list.issuing_distribution_point() == list.issuing_distribution_point()
        };
        ensure!(
            !self.crls.iter().any(has_same_scope),
            "this is a second CRL of {issuer:?}; keep only the newest"
        );
        ensure!(self.may_have_signed(file), "the CRL names {issuer:?}, but another key signed it");
        let is_listed = self.certificates.iter().any(|ca| ca.subject() == issuer);
        ensure!(
            is_listed
                || !self.certificates.iter().any(|ca| ca.may_issue() && ca.issuer() == issuer),
            "the CRL of {issuer:?} would go unread; add that CA to the file of CAs"
        );
        self.crls.push(Crl { list, expires: file.next_update().unwrap_or(UNIX_EPOCH) });
        Ok(&self.crls[self.crls.len() - 1])
    }

    /// Catches at a reload what would lock every peer out. Each chain's check is the one that counts.
    fn may_have_signed(&self, crl: &RevocationList) -> bool {
        let ((message, signature), algorithms) = (crl.signed(), self.offer.algorithms().all);
        let has_signed = |ca: &Certificate| {
            EndEntityCert::try_from(&ca.as_der().into()).map_or(true, |ca| {
                algorithms.iter().any(|&each| ca.verify_signature(each, message, signature).is_ok())
            })
        };
        let mut named =
            self.certificates.iter().filter(|ca| ca.subject() == crl.issuer()).peekable();
        named.peek().is_none() || named.any(has_signed)
    }

    /// Whether there are CRLs, and none is from a CA that a path could end at.
    pub(crate) fn lacks_every_root_crl(&self) -> bool {
        let is_of_a_root =
            |crl: &Crl| self.anchors.iter().any(|root| *root.subject == *crl.list.issuer());
        !self.crls.is_empty() && !self.crls.iter().any(is_of_a_root)
    }

    /// Clients choose their certificate by the CAs that we name. A long list would not fit the
    /// message, and a part of it would mislead them.
    pub(crate) fn to_name(&self) -> &[Certificate] {
        let all = &self.certificates;
        if all.len() <= MAX_NAMED_ISSUERS && all.iter().all(Certificate::may_issue) {
            all
        } else {
            &[]
        }
    }

    /// Returns the time from which the chain has to be checked again.
    pub(super) fn verify(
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
        let (leaf, sent) = chain.split_first().ok_or(Distrust::NoCertificate)?;
        // A certificate that a CA issued takes the long way, where a CRL can revoke it.
        let is_pin = |it: &&Certificate| {
            it.as_der() == &leaf[..] && (self.crls.is_empty() || is_self_issued(it))
        };
        if let Some(validity) = self.certificates.iter().find(is_pin).map(Certificate::validity) {
            return validity.contains(&now).then_some(*validity.end()).ok_or(Distrust::Expired);
        }

        let unsent = self.subordinates.iter().filter(|each| !sent.contains(each));
        let intermediates: Vec<_> = sent.iter().chain(unsent).map(|each| each[..].into()).collect();
        let crls: Vec<_> = self.crls.iter().map(|crl| &crl.list).collect();
        let time = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap_or_default());
        let has_valid_anchor =
            |path: &VerifiedPath<'_>| match self.validity_of(path.anchor()).contains(&now) {
                true => Ok(()),
                false => Err(webpki::Error::CertExpired { time, not_after: time }),
            };
        let parsed = EndEntityCert::try_from(leaf)?;
        let path = parsed.verify_for_usage(
            self.offer.algorithms().all,
            &self.anchors,
            &intermediates,
            time,
            if self.side == Side::Client {
                KeyUsage::client_auth()
            } else {
                KeyUsage::server_auth()
            },
            RevocationOptionsBuilder::new(&crls).ok().map(RevocationOptionsBuilder::build),
            Some(&has_valid_anchor),
        )?;
        self.check_what_webpki_leaves(&path, now)
    }

    /// It ignores a leaf's key usage, and looks only at the first CRL that fits.
    fn check_what_webpki_leaves(
        &self,
        path: &VerifiedPath<'_>,
        now: SystemTime,
    ) -> Result<SystemTime, Distrust> {
        let mut good_until = *self.validity_of(path.anchor()).end();
        for (depth, link) in
            [&**path.end_entity()].into_iter().chain(path.intermediate_certificates()).enumerate()
        {
            let certificate = Certificate::from_der(&*link.der())
                .map_err(|error| Distrust::Invalid(error.to_string()))?;
            if depth == 0 && !certificate.may_sign() {
                return Err(Distrust::WrongUsage);
            }
            good_until = good_until.min(*certificate.validity().end());
            for crl in self.crls.iter().filter(|crl| crl.list.issuer() == link.issuer()) {
                if crl.list.find_serial(link.serial())?.is_some() {
                    return Err(Distrust::Revoked);
                } else if crl.expires <= now {
                    return Err(Distrust::CrlExpired);
                }
                good_until = good_until.min(crl.expires);
            }
        }
        Ok(good_until)
    }

    fn validity_of(&self, anchor: &TrustAnchor<'_>) -> &RangeInclusive<SystemTime> {
        let index = self.anchors.iter().position(|each| std::ptr::addr_eq(each, anchor));
        &self.anchor_validity[index.expect("a path ends at one of the anchors that it was given")]
    }
}

fn is_self_issued(certificate: &Certificate) -> bool {
    certificate.subject() == certificate.issuer()
}
