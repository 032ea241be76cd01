//! Starts and stops the workers.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bsign_engine::{Engine, Scheme};
use tokio::sync::watch;

use crate::tls::Stack;
use crate::{listener, worker};

/// Everything that is the same on any TLS stack.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where to listen.
    pub listen: SocketAddr,
    /// Where to forward, in turn. With none, the server echoes.
    pub backends: Vec<SocketAddr>,
    /// How many threads serve connections.
    pub workers: NonZeroUsize,
    /// The engine that the stack submits to, which the workers flush.
    pub engine: Option<Engine>,
    /// The scheme of the server's key, for the log.
    pub scheme: Scheme,
    /// A handshake that takes longer is dropped.
    pub handshake_timeout: Duration,
    /// How long open connections may go on after a stop.
    pub drain_timeout: Duration,
}

/// A running server. Dropping it stops the workers without waiting for them.
pub struct Server {
    address: SocketAddr,
    stop: watch::Sender<()>,
    workers: Vec<JoinHandle<()>>,
}

impl Server {
    /// Listens, and serves on threads of its own.
    pub fn start(stack: impl Stack, settings: &Settings) -> io::Result<Self> {
        let listeners = listener::listen(settings.listen, settings.workers.get())?;
        let address = listeners[0].local_addr()?;
        let (stack, stop) = (Arc::new(stack), watch::Sender::new(()));
        let spawn =
            |listener| worker::spawn(listener, stack.clone(), settings.clone(), stop.subscribe());
        let workers = listeners.into_iter().map(spawn).collect::<io::Result<_>>()?;
        Ok(Self { address, stop, workers })
    }

    /// Where it listens, with port 0 filled in.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops accepting, and waits for open connections until the drain timeout.
    pub fn drain(self) -> io::Result<()> {
        drop(self.stop);
        let join = |worker: JoinHandle<_>| {
            worker.join().map_err(|_| io::Error::other("a worker panicked"))
        };
        self.workers.into_iter().try_for_each(join)
    }
}
