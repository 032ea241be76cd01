//! The handle through which a host submits messages.

use std::fmt;
use std::sync::Arc;

use crate::per_process::PerProcess;
use crate::pool::{Observer, Pool, PoolOwner};
use crate::{Config, ConfigError, Counters, SignError, SigningKey, Ticket, TreeReport};

/// Gathers messages into trees, one key to a tree, and gets their roots signed.
///
/// There is no timer. A host [submits](Self::submit) what it has and then [flushes](Self::flush),
/// so a lone message is signed at once and a busy turn of an event loop becomes one tree. What
/// arrives while a root is being signed merges into the next tree, from any thread.
///
/// Clones are the same engine. Its threads start on first use, and again in a forked child, which
/// inherits no waiting message. They end when the last clone is dropped and the queue is empty.
#[derive(Clone)]
pub struct Engine(Arc<Inner>);

struct Inner {
    config: Config,
    observer: Observer,
    pool: PerProcess<PoolOwner>,
}

impl Engine {
    /// An engine with these limits.
    pub fn new(config: Config) -> Result<Self, ConfigError> {
        Self::with_observer(config, |_| {})
    }

    /// Like [`new`](Self::new), and tells `observer` of each tree. That runs on the thread that
    /// signed, before the signatures are handed out, so it must be quick and must not panic.
    pub fn with_observer(
        config: Config,
        observer: impl Fn(&TreeReport) + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        config.check()?;
        let observer: Observer = Arc::new(observer);
        let pool = PerProcess::new(PoolOwner::new(&config, &observer));
        Ok(Self(Arc::new(Inner { config, observer, pool })))
    }

    /// Queues a copy of `message` for `key`. It never blocks, and fails at once if the queue is full.
    ///
    /// A host that polls the ticket or gives it a callback must [`flush`](Self::flush) before it
    /// sleeps. Blocking on the ticket or awaiting it does so by itself.
    pub fn submit(&self, key: &SigningKey, message: &[u8]) -> Result<Ticket, SignError> {
        let pool = self.pool();
        let (ticket, request) = Ticket::issue(pool.clone(), message);
        pool.submit(key, request).map(|()| ticket)
    }

    /// Says that the host has no more ready work, so that what waits may be sealed.
    ///
    /// If a key is [quick](crate::RootSigner::is_quick) and no cores are reserved, its root may be
    /// signed, and its callbacks run, inside this call.
    pub fn flush(&self) {
        self.pool().flush();
    }

    /// The limits that this engine was given.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What this engine has done in this process.
    pub fn counters(&self) -> Counters {
        self.pool().counters()
    }

    fn pool(&self) -> &Arc<Pool> {
        &self.0.pool.get(|| PoolOwner::new(&self.0.config, &self.0.observer)).0
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(self.config()).finish()
    }
}
