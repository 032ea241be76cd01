//! Starts, reloads and stops a server.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use bsign_engine::{Engine, KeyError, SigningKey};
use bsign_rustls::Offer;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{LocalSet, spawn_local};

use crate::config::Config;
use crate::control::{Reload, Supervisor};
use crate::limits::SourceRates;
use crate::metrics::Metrics;
use crate::table::Table;
use crate::watched_files::Fingerprint;
use crate::{Tls, admin};

/// Turns the DER of a key file into a key.
pub type MakeKey = Box<dyn Fn(&[u8]) -> Result<SigningKey, KeyError> + Send + Sync>;

/// What stays the same for the life of the process.
pub struct Options {
    /// The TLS library.
    pub tls: Tls,
    /// How many threads serve connections.
    pub workers: NonZeroUsize,
    /// With `None`, every handshake is signed plainly, on its worker.
    pub batching: Option<bsign_engine::Config>,
    /// Whether clients get session tickets.
    pub resumes: bool,
    /// Where to serve metrics and probes.
    pub admin: Option<SocketAddr>,
    /// How long open connections may go on after a stop.
    pub drain_timeout: Duration,
    /// Such as [`SigningKey::from_der`].
    pub make_key: MakeKey,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tls: Tls::Rustls,
            workers: NonZeroUsize::MIN,
            batching: Some(bsign_engine::Config::default()),
            resumes: true,
            admin: None,
            drain_timeout: Duration::ZERO,
            make_key: Box::new(SigningKey::from_der),
        }
    }
}

impl Options {
    pub(crate) fn offer(&self) -> Offer {
        if self.batching.is_some() { Offer::Batch } else { Offer::Plain }
    }
}

/// What every thread uses, and no reload replaces.
pub(crate) struct Shared {
    pub(crate) options: Options,
    pub(crate) engine: Option<Engine>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) source_rates: LazyLock<SourceRates>,
}

impl Shared {
    /// The fingerprint comes first, so that a change during the load is seen as one afterwards.
    pub(crate) fn load(&self, config: &Config) -> anyhow::Result<(Fingerprint, Table)> {
        Ok((Fingerprint::of(config), Table::load(config, &self.options, self.engine.as_ref())?))
    }
}

/// A server whose files have all been read and checked. It has opened no socket.
pub struct Loaded {
    shared: Arc<Shared>,
    config: Config,
    files: Fingerprint,
    table: Table,
}

/// A running server. Dropping it starts the drain without waiting for it.
pub struct Server {
    address: SocketAddr,
    engine: Option<Engine>,
    reloads: mpsc::UnboundedSender<Reload>,
    control: JoinHandle<anyhow::Result<()>>,
}

impl Loaded {
    /// Reads the files that `config` names.
    pub fn new(options: Options, config: Config) -> anyhow::Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let engine = options.batching.clone().map(|limits| {
            let metrics = metrics.clone();
            Engine::with_observer(limits, move |tree| metrics.count_tree(tree))
        });
        let source_rates = LazyLock::new(SourceRates::new as fn() -> _);
        let shared =
            Arc::new(Shared { options, engine: engine.transpose()?, metrics, source_rates });
        let (files, table) = shared.load(&config)?;
        Ok(Self { shared, config, files, table })
    }

    /// Fails if a certificate or CRL has expired. A server would still start with those.
    pub fn check_expiry(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.table.expiries.warn_of_past_ones(),
            "renew or remove what has expired"
        );
        Ok(())
    }

    /// Listens, and serves on threads of its own.
    pub fn serve(self) -> anyhow::Result<Server> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (engine, (reloads, asked)) = (self.shared.engine.clone(), mpsc::unbounded_channel());
        let (started, has_started) = oneshot::channel();
        let control = thread::Builder::new().name("control".into()).spawn(move || {
            let outcome = LocalSet::new().block_on(&runtime, self.supervise(started, asked));
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        })?;
        match has_started.blocking_recv() {
            Ok(address) => Ok(Server { address, engine, reloads, control }),
            Err(_) => Err(join(control).expect_err("it says why it did not start")),
        }
    }

    async fn supervise(
        self,
        started: oneshot::Sender<SocketAddr>,
        reloads: mpsc::UnboundedReceiver<Reload>,
    ) -> anyhow::Result<()> {
        let admin = match self.shared.options.admin {
            Some(at) => {
                Some(TcpListener::bind(at).await.with_context(|| format!("cannot serve on {at}"))?)
            }
            None => None,
        };
        let supervisor =
            Supervisor::start(self.shared, self.config, self.files, self.table).await?;
        if let Some(socket) = admin {
            tracing::info!(admin = %socket.local_addr()?, "serving /metrics, /live and /ready");
            spawn_local(admin::serve(socket, supervisor.control.clone()));
        }
        let _ = started.send(supervisor.addresses.first().context("there is no listener")?.1);
        supervisor.run(reloads).await
    }
}

impl Server {
    /// Where its first listener was bound, with port 0 filled in.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The engine that signs its batches.
    pub fn engine(&self) -> Option<&Engine> {
        self.engine.as_ref()
    }

    /// Switches to `config`, or logs why not and goes on as before.
    pub fn reload(&self, config: anyhow::Result<Config>) {
        let (_done, is_done) = oneshot::channel();
        let _ = self.reloads.send(Reload { config, _done });
        let _ = is_done.blocking_recv();
    }

    /// Stops accepting, and waits for open connections until the drain timeout.
    pub fn drain(self) -> anyhow::Result<()> {
        drop(self.reloads);
        join(self.control)
    }
}

fn join(control: JoinHandle<anyhow::Result<()>>) -> anyhow::Result<()> {
    control.join().ok().context("the control thread panicked")?
}
