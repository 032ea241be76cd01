//! Reads the keys, certificates and CRLs that a configuration names, each once.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use bsign_engine::{
    Certificate, Identity, SigningKey, printable, read_certificates, read_revocation_lists,
};
use nix::time::ClockId;
use webpki::{CertRevocationList, OwnedCertRevocationList};

use crate::Options;
use crate::config::{KeyPair, PeerRule};
use crate::trust::{Issuers, Side, Trust};

/// When each file stops being good, by its printable path.
#[derive(Default)]
pub(crate) struct Expiries {
    pub(crate) certificates: BTreeMap<String, SystemTime>,
    pub(crate) crls: BTreeMap<String, SystemTime>,
}

pub(crate) struct Credentials<'a> {
    options: &'a Options,
    directory: &'a Path,
    /// Routes that share a key must share its handle, or they would not share trees.
    identities: HashMap<KeyPair, Identity>,
    issuers: HashMap<(Side, PathBuf, Vec<PathBuf>), Arc<Issuers>>,
    signing_times: HashMap<(u16, usize), Duration>,
    pub(crate) expiries: Expiries,
}

impl<'a> Credentials<'a> {
    pub(crate) fn new(options: &'a Options, directory: &'a Path) -> Self {
        let (identities, issuers, signing_times, expiries) = Default::default();
        Self { options, directory, identities, issuers, signing_times, expiries }
    }

    pub(crate) fn identity(&mut self, pair: &KeyPair) -> anyhow::Result<Identity> {
        if let Some(known) = self.identities.get(pair) {
            return Ok(known.clone());
        }
        let (cert, key) = (self.directory.join(&pair.cert), self.directory.join(&pair.key));
        let identity = Identity::load_with(&cert, key, &*self.options.make_key)?;
        if !identity.chain[0].validity().contains(&SystemTime::now()) {
            tracing::warn!(file = ?cert, "the certificate has expired, or is not valid yet");
        }
        self.note_expiry(&cert, &identity.chain);
        Ok(self.identities.entry(pair.clone()).or_insert(identity).clone())
    }

    /// The CPU time of a plain signature. Keys of one scheme and size share a measurement.
    pub(crate) fn signing_time(&mut self, key: &SigningKey) -> anyhow::Result<Duration> {
        match self
            .signing_times
            .entry((key.scheme().plain_code(), key.public_key().as_bytes().len()))
        {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(unknown) => Ok(*unknown.insert(time_signatures(key)?)),
        }
    }

    pub(crate) fn trust(
        &mut self,
        side: Side,
        ca: &Path,
        crls: &[PathBuf],
        allow: &[PeerRule],
    ) -> anyhow::Result<Arc<Trust>> {
        let files = (side, ca.to_owned(), crls.to_vec());
        let issuers = match self.issuers.get(&files) {
            Some(known) => known.clone(),
            None => self.read_issuers(side, ca, crls)?.into(),
        };
        self.issuers.insert(files, issuers.clone());
        Ok(Trust { issuers, allowed: allow.iter().cloned().collect() }.into())
    }

    fn read_issuers(&mut self, side: Side, ca: &Path, crls: &[PathBuf]) -> anyhow::Result<Issuers> {
        let ca = self.directory.join(ca);
        let certificates = read_certificates(&ca)?;
        self.note_expiry(&ca, &certificates);

        let (mut lists, mut scopes, mut ends) = (Vec::new(), HashSet::new(), Vec::new());
        for path in crls.iter().map(|path| self.directory.join(path)) {
            for list in read_revocation_lists(&path)? {
                let (file, issuer) = (printable(&path), list.issuer());
                let parsed: CertRevocationList<'_> =
                    OwnedCertRevocationList::from_der(list.as_der())
                        .with_context(|| format!("{file}: the CRL of {issuer:?} cannot be used"))?
                        .into();
                // webpki takes the first that fits, so an older one would hide a revocation.
                let scope = parsed.issuing_distribution_point().map(<[u8]>::to_vec);
                ensure!(
                    scopes.insert((parsed.issuer().to_vec(), scope)),
                    "{file}: this is a second CRL of {issuer:?}; keep only the newest"
                );
                let end = list.next_update().unwrap_or(SystemTime::UNIX_EPOCH);
                if end <= SystemTime::now() {
                    tracing::warn!(file, "the CRL has expired, so its CA's peers are refused");
                }
                let earliest = self.expiries.crls.entry(file).or_insert(end);
                *earliest = end.min(*earliest);
                lists.push(parsed);
                ends.push(end);
            }
        }
        Issuers::new(side, self.options.offer(), certificates, lists, ends.into_iter().min())
            .with_context(|| format!("{}: a CA in it cannot be used", printable(&ca)))
    }

    fn note_expiry(&mut self, file: &Path, certificates: &[Certificate]) {
        let earliest = certificates.iter().map(|each| *each.validity().end()).min();
        self.expiries.certificates.extend(earliest.map(|end| (printable(file), end)));
    }
}

/// ML-DSA's time varies severalfold from one message to the next, so quick keys sign a few.
fn time_signatures(key: &SigningKey) -> anyhow::Result<Duration> {
    let cpu_time = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let (start, mut count) = (cpu_time()?, 0);
    loop {
        key.sign_plain(b"bsign timing")?;
        count += 1;
        let spent = cpu_time()? - start;
        if spent >= Duration::from_millis(2) {
            return Ok(spent / count);
        }
    }
}
