//! Counts handshakes, and sums up a run.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;
use std::{fmt, mem};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::client::Handshake;

/// Trees are told apart among at least this many recent ones, which bounds a long run's memory.
const RECENT_TREES: usize = 1 << 16;

/// Errors can quote the server or the time, so there could be one for every handshake.
const MAX_CAUSES: usize = 16;

/// What a run saw. `loadgen --json` prints this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Handshakes in which the certificate and the signature verified.
    pub completed: u64,
    /// Every other attempt.
    pub failed: u64,
    /// Completed handshakes that had a batch signature.
    pub batched: u64,
    /// The distinct trees among those.
    pub trees: u64,
    /// Completed handshakes that resumed a session, and so had no signature.
    pub resumed: u64,
    /// `batched` ÷ `trees`. It counts only this client's share of each tree.
    pub mean_tree_size: Option<f64>,
    /// From the first attempt to the end of the last.
    pub seconds: f64,
    /// `completed` ÷ `seconds`.
    pub handshakes_per_second: f64,
    /// Of completed handshakes, the TCP connection included.
    pub latency_ms: Latency,
    /// `failed`, by cause.
    pub failures: BTreeMap<String, u64>,
}

/// Percentiles, in milliseconds. They are zero if nothing completed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub max: f64,
}

pub(crate) struct Tally {
    latency_ns: Histogram<u64>,
    batched: u64,
    trees: u64,
    resumed: u64,
    recent_trees: [HashSet<[u8; 16]>; 2],
    failures: BTreeMap<String, u64>,
}

impl Tally {
    pub(crate) fn new() -> Self {
        let a_day_in_ns = 86_400_000_000_000;
        let latency_ns = Histogram::new_with_max(a_day_in_ns, 3).expect("these bounds are valid");
        let (recent_trees, failures) = Default::default();
        Self { latency_ns, batched: 0, trees: 0, resumed: 0, recent_trees, failures }
    }

    pub(crate) fn record(&mut self, outcome: Result<Handshake, String>) {
        match outcome {
            Ok(Handshake { latency, seen, is_resumed }) => {
                self.resumed += u64::from(is_resumed);
                self.latency_ns.saturating_record(latency.as_nanos() as u64);
                seen.tree.into_iter().for_each(|tree| self.record_tree(tree));
            }
            Err(cause) => {
                let has_room =
                    self.failures.len() < MAX_CAUSES || self.failures.contains_key(&cause);
                *self.failures.entry(if has_room { cause } else { "other".into() }).or_default() +=
                    1;
            }
        }
    }

    fn record_tree(&mut self, tree: [u8; 16]) {
        let [newer, older] = &mut self.recent_trees;
        self.batched += 1;
        self.trees += u64::from(!older.contains(&tree) && newer.insert(tree));
        if newer.len() >= RECENT_TREES {
            *older = mem::take(newer);
        }
    }

    pub(crate) fn report(&self, elapsed: Duration) -> Report {
        let ms = |quantile| self.latency_ns.value_at_quantile(quantile) as f64 / 1e6;
        let (completed, seconds) = (self.latency_ns.len(), elapsed.as_secs_f64());
        Report {
            completed,
            failed: self.failures.values().sum(),
            batched: self.batched,
            trees: self.trees,
            resumed: self.resumed,
            mean_tree_size: (self.trees > 0).then(|| self.batched as f64 / self.trees as f64),
            seconds,
            handshakes_per_second: completed as f64 / seconds,
            latency_ms: Latency { p50: ms(0.5), p90: ms(0.9), p99: ms(0.99), max: ms(1.0) },
            failures: self.failures.clone(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { completed, failed, batched, trees, seconds, handshakes_per_second, .. } = self;
        let Latency { p50, p90, p99, max } = self.latency_ms;
        writeln!(
            f,
            "completed  {completed} in {seconds:.2} s, {handshakes_per_second:.0} a second"
        )?;
        match self.mean_tree_size {
            Some(mean) => {
                writeln!(f, "batched    {batched} (trees: {trees}, mean size {mean:.1})")?
            }
            None => writeln!(f, "batched    0")?,
        }
        if self.resumed > 0 {
            writeln!(f, "resumed    {}", self.resumed)?;
        }
        if *completed > 0 {
            writeln!(
                f,
                "latency    p50 {p50:.3} ms, p90 {p90:.3} ms, p99 {p99:.3} ms, max {max:.3} ms"
            )?;
        }
        write!(f, "failed     {failed}")
    }
}
