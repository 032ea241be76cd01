//! One worker: accepts connections, and takes each through its handshake to its end.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use bsign_rustls::Turn;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{sleep, timeout};

use crate::tls::Stack;
use crate::{Settings, connection};

/// Out of descriptors, `accept` fails at once every time, and retrying at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Peers cause the warnings, so they must not be able to fill the log.
const WARNING_GAP: Duration = Duration::from_millis(200);

struct Worker<S> {
    stack: Arc<S>,
    settings: Settings,
    turn: Option<Turn>,
    next_backend: Cell<usize>,
    last_warning: Cell<Option<Instant>>,
    unlogged_warnings: Cell<u64>,
}

/// Starts a thread that serves until `stop` changes or closes, and then drains. All that can fail
/// happens before it starts, so that no worker is ever missing in silence.
pub(crate) fn spawn<S: Stack>(
    listener: std::net::TcpListener,
    stack: Arc<S>,
    settings: Settings,
    stop: watch::Receiver<()>,
) -> io::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = {
        let _inside = runtime.enter();
        TcpListener::from_std(listener)?
    };
    thread::Builder::new().name("worker".into()).spawn(move || {
        let turn = settings.engine.clone().map(Turn::new);
        let (next_backend, last_warning, unlogged_warnings) = Default::default();
        let worker = Rc::new(Worker {
            stack,
            settings,
            turn,
            next_backend,
            last_warning,
            unlogged_warnings,
        });
        LocalSet::new().block_on(&runtime, async {
            let mut connections = worker.accept_until(listener, stop).await;
            let drained = async { while connections.join_next().await.is_some() {} };
            if timeout(worker.settings.drain_timeout, drained).await.is_err() {
                tracing::warn!(
                    connections = connections.len(),
                    "closing what did not drain in time"
                );
            }
        });
    })
}

impl<S: Stack> Worker<S> {
    async fn accept_until(
        self: &Rc<Self>,
        listener: TcpListener,
        mut stop: watch::Receiver<()>,
    ) -> JoinSet<()> {
        let mut connections = JoinSet::new();
        let accept_all = async {
            loop {
                match listener.accept().await {
                    Ok((socket, peer)) => {
                        drop(connections.spawn_local(self.clone().serve(socket, peer)))
                    }
                    Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        self.warn(|| tracing::warn!(%error, "cannot accept a connection"));
                        sleep(ACCEPT_PAUSE).await;
                    }
                }
                while connections.try_join_next().is_some() {}
            }
        };
        tokio::select! {
            _ = stop.changed() => {}
            () = accept_all => {}
        }
        connections
    }

    async fn serve(self: Rc<Self>, socket: TcpStream, peer: SocketAddr) {
        let handshake = self.stack.accept(socket, self.turn.as_ref());
        let stream = match timeout(self.settings.handshake_timeout, handshake).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error))
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::OutOfMemory) =>
            {
                let (scheme, cause) = (self.settings.scheme, error.to_string());
                return self.warn(|| tracing::warn!(%peer, %scheme, cause, "handshake failed"));
            }
            // Clients hang up and stall all the time, and no operator can mend that.
            _ => return,
        };
        let outcome = if self.settings.backends.is_empty() {
            connection::echo(stream).await
        } else if let Some(backend) = self.connect_to_backend().await {
            connection::forward(stream, backend).await
        } else {
            return;
        };
        if let Err(error) = outcome {
            tracing::debug!(%peer, %error, "connection ended");
        }
    }

    /// Takes the backends in turn, and goes on to the next if one refuses.
    async fn connect_to_backend(&self) -> Option<TcpStream> {
        let backends = &self.settings.backends;
        let first = self.next_backend.replace((self.next_backend.get() + 1) % backends.len());
        for &backend in backends[first..].iter().chain(&backends[..first]) {
            match connection::connect(backend).await {
                Ok(socket) => return Some(socket),
                Err(error) => {
                    self.warn(|| tracing::warn!(%backend, %error, "cannot reach a backend"))
                }
            }
        }
        None
    }

    fn warn(&self, write: impl FnOnce()) {
        if self.last_warning.get().is_none_or(|last| last.elapsed() >= WARNING_GAP) {
            self.last_warning.set(Some(Instant::now()));
            write();
            match self.unlogged_warnings.take() {
                0 => {}
                count => tracing::warn!(count, "earlier warnings were left out"),
            }
        } else {
            self.unlogged_warnings.set(self.unlogged_warnings.get() + 1);
        }
    }
}
