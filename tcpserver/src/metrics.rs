//! What the server counts, for Prometheus. No label holds text from a peer.

use std::io::ErrorKind;
use std::time::UNIX_EPOCH;

use bsign_engine::{Scheme, TreeReport};
use bsign_rustls::Offer;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    TextEncoder, exponential_buckets,
};
use strum::{IntoStaticStr, VariantArray};

use crate::limits::Occupancy;
use crate::table::Table;
use crate::tls::{Established, Failure};
use crate::trust::Side;

/// How a handshake ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Outcome {
    Batch,
    Plain,
    Resumed,
    /// As a client that presented no certificate.
    Unsigned,
    Denied,
    Failed,
    Overloaded,
    TimedOut,
    Abandoned,
}

impl From<Result<&Established, &Failure>> for Outcome {
    fn from(outcome: Result<&Established, &Failure>) -> Self {
        match outcome {
            Ok(Established { is_resumed: true, .. }) => Self::Resumed,
            Ok(Established { signed: Some(Offer::Batch), .. }) => Self::Batch,
            Ok(Established { signed: Some(Offer::Plain), .. }) => Self::Plain,
            Ok(_) => Self::Unsigned,
            Err(Failure::Distrust(_) | Failure::DistrustOf(..)) => Self::Denied,
            Err(Failure::PlainBudget) => Self::Overloaded,
            Err(Failure::Io(error)) => match error.kind() {
                ErrorKind::InvalidData | ErrorKind::OutOfMemory | ErrorKind::Other => Self::Failed,
                ErrorKind::TimedOut => Self::TimedOut,
                _ => Self::Abandoned,
            },
        }
    }
}

/// Why a connection was turned away, other than by its handshake.
#[derive(Clone, Copy, Debug, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Refusal {
    Connections,
    Handshakes,
    SourceRate,
    Queue,
    PlainQueue,
    NoBackend,
}

pub(crate) struct Metrics {
    registry: Registry,
    handshakes: IntCounterVec,
    refusals: IntCounterVec,
    reloads: IntCounterVec,
    last_reload_failed: IntGauge,
    tree_size: HistogramVec,
    signing_time: HistogramVec,
    queue_time: HistogramVec,
    pub(crate) connections: Occupancy,
    pub(crate) handshakes_in_flight: Occupancy,
}

fn registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("tcpserver".into()), None)
}

fn add<C: Collector + Clone + 'static>(to: &Registry, collector: C) -> prometheus::Result<C> {
    to.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = registry()?;
        let counter = |name, help, labels: &[&str]| {
            add(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let histogram = |name, help, first, count| {
            let options =
                HistogramOpts::new(name, help).buckets(exponential_buckets(first, 2.0, count)?);
            add(&registry, HistogramVec::new(options, &["scheme"])?)
        };
        let metrics = Self {
            handshakes: counter("handshakes_total", "Handshakes", &["role", "scheme", "outcome"])?,
            refusals: counter("refused_total", "Connections turned away", &["reason"])?,
            reloads: counter("reloads_total", "Reloads", &["outcome"])?,
            last_reload_failed: add(
                &registry,
                IntGauge::new("last_reload_failed", "1 until a reload applies")?,
            )?,
            tree_size: histogram("tree_size", "Handshakes in a tree", 1.0, 13)?,
            signing_time: histogram("signing_seconds", "Time to build and sign a tree", 25e-6, 17)?,
            queue_time: histogram("queue_seconds", "The longest wait in a tree", 25e-6, 17)?,
            connections: Occupancy::default(),
            handshakes_in_flight: Occupancy::default(),
            registry,
        };
        // An alert on a counter's increase misses the first event, unless it starts at zero.
        for reason in Refusal::VARIANTS {
            metrics.refusals.with_label_values(&[<&str>::from(reason)]);
        }
        for outcome in ["applied", "failed"] {
            metrics.reloads.with_label_values(&[outcome]);
        }
        Ok(metrics)
    }

    /// `role` is our own side, and `scheme` that of our own key.
    pub(crate) fn count_handshake(&self, role: Side, scheme: Option<Scheme>, outcome: Outcome) {
        let role = if role == Side::Client { "client" } else { "server" };
        let labels = [role, scheme.map_or("none", Scheme::name), outcome.into()];
        self.handshakes.with_label_values(&labels).inc();
    }

    pub(crate) fn count_refusal(&self, reason: Refusal) {
        self.refusals.with_label_values(&[<&str>::from(reason)]).inc();
    }

    pub(crate) fn count_reload(&self, is_applied: bool) {
        self.last_reload_failed.set((!is_applied).into());
        self.reloads.with_label_values(&[if is_applied { "applied" } else { "failed" }]).inc();
    }

    pub(crate) fn count_tree(&self, tree: &TreeReport) {
        let scheme = &[tree.scheme.name()];
        self.tree_size.with_label_values(scheme).observe(tree.size as f64);
        self.signing_time.with_label_values(scheme).observe(tree.signing_time.as_secs_f64());
        self.queue_time.with_label_values(scheme).observe(tree.queue_time.as_secs_f64());
    }

    /// The gauges are made afresh, so those of a backend or a file go when it does.
    pub(crate) fn render(&self, table: &Table) -> prometheus::Result<String> {
        let now = registry()?;
        let gauge = |name, help, labels: &[&str]| {
            add(&now, IntGaugeVec::new(Opts::new(name, help), labels)?)
        };
        for (name, help, value) in [
            ("connections", "Open client connections", self.connections.get()),
            ("connections_limit", "The most that may be open", table.max_connections),
            ("handshakes_in_flight", "Unfinished handshakes", self.handshakes_in_flight.get()),
        ] {
            gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value as i64);
        }

        let in_lanes = IntCounter::new("lane_jobs_total", "Jobs that were done eight at a time")?;
        add(&now, in_lanes)?.inc_by(bsign_rustls::jobs_done_in_lanes());

        let up = gauge("backend_up", "Whether a backend is up", &["pool", "backend"])?;
        let open = gauge("backend_connections", "Connections to a backend", &["pool", "backend"])?;
        for (name, pool) in &table.pools {
            for backend in pool.backends().iter() {
                let labels = [name, &backend.to_string()];
                up.with_label_values(&labels).set(backend.is_up().into());
                open.with_label_values(&labels).set(backend.connections.get() as i64);
            }
        }

        for (name, files) in [
            ("certificate_expiry_timestamp_seconds", &table.expiries.certificates),
            ("crl_expiry_timestamp_seconds", &table.expiries.crls),
        ] {
            let expiry = gauge(name, "When the first item in a file expires", &["file"])?;
            for (file, end) in files {
                let end = end.duration_since(UNIX_EPOCH).unwrap_or_default();
                expiry.with_label_values(&[file]).set(end.as_secs() as i64);
            }
        }
        TextEncoder::new().encode_to_string(&[self.registry.gather(), now.gather()].concat())
    }
}
