//! Connects to a backend.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bsign_rustls::Turn;
use nix::errno::Errno;
use rustls::pki_types::ServerName;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, timeout};

use super::{Backend, Location, Pool};
use crate::config::Endpoint;
use crate::limits::Place;
use crate::metrics::Metrics;
use crate::proxy_protocol::{self, Origin};
use crate::socket::{Kind, Socket, Stream};
use crate::tls::{Failure, Visit};
use crate::trust::Side;
use crate::warnings;
use crate::wire::Wire;

/// No further backend is tried after this many connect timeouts.
const MAX_TIMEOUTS: u32 = 3;

/// What a thread needs in order to dial.
pub(crate) struct Dialler<'a> {
    pub(crate) turn: Option<&'a Turn>,
    pub(crate) metrics: &'a Metrics,
    pub(crate) buffer_size: usize,
}

pub(crate) struct Link {
    pub(crate) stream: Stream,
    pub(crate) backend: Arc<Backend>,
    pub(crate) place: Place,
}

impl Dialler<'_> {
    /// Tries one backend after another. No byte of the client's has been sent yet, so that is safe.
    pub(crate) async fn connect(&self, pool: &Pool, origin: &Origin) -> Option<Link> {
        let give_up = Instant::now() + pool.settings.connect_timeout.0 * MAX_TIMEOUTS;
        for backend in pool.candidates().into_iter().take_while(|_| Instant::now() < give_up) {
            let place = backend.connections.take();
            if let Some(stream) = self.try_backend(pool, &backend, origin).await {
                return Some(Link { stream, backend, place });
            }
        }
        None
    }

    /// Marks the backend up or down by the outcome.
    pub(super) async fn try_backend(
        &self,
        pool: &Pool,
        backend: &Backend,
        origin: &Origin,
    ) -> Option<Stream> {
        let opened =
            timeout(pool.settings.connect_timeout.0, self.open(pool, backend, origin)).await;
        let pool = &pool.name;
        match opened.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into())) {
            Ok(stream) => {
                if backend.set_up(true) {
                    tracing::info!(pool, %backend, "a backend is up");
                }
                return Some(stream);
            }
            Err(Failure::Io(error)) if is_our_shortage(&error) => {
                warnings::sparingly(
                    || tracing::warn!(pool, %backend, %error, "cannot open a socket"),
                );
            }
            Err(failure) => {
                if backend.set_up(false) {
                    tracing::warn!(pool, %backend, cause = failure.to_string(), "a backend is down");
                }
            }
        }
        None
    }

    async fn open(
        &self,
        pool: &Pool,
        backend: &Backend,
        origin: &Origin,
    ) -> Result<Stream, Failure> {
        let mut socket = Socket::new(backend.location.connect().await?);
        if let Some(version) = pool.settings.send_proxy {
            socket.write_all(&proxy_protocol::header(version, origin)?).await?;
        }
        let Some(tls) = &pool.tls else { return Ok(Box::new(socket)) };

        let name = tls.name.clone().or_else(|| backend.location.name());
        let name = name.ok_or_else(|| io::Error::other("there is no name to check"))?;
        let wire = Wire::new(socket, self.buffer_size);
        let handshake = tls.connector.connect(wire, &name, origin.protocol.as_deref(), self.turn);
        let outcome = Visit::to_server(tls.trust.clone(), name.clone()).run(handshake).await;
        self.metrics.count_handshake(Side::Client, tls.scheme, outcome.as_ref().into());
        Ok(outcome?.stream)
    }
}

fn is_our_shortage(error: &io::Error) -> bool {
    let code = error.raw_os_error().map(Errno::from_raw);
    matches!(code, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOBUFS | Errno::ENOMEM))
}

impl Location {
    async fn connect(&self) -> io::Result<Kind> {
        let address = match &self.listed_as {
            Endpoint::Unix(path) => return UnixStream::connect(path).await.map(Kind::Unix),
            Endpoint::Address(address) => *address,
            Endpoint::Name(..) => self.resolved.ok_or(ErrorKind::NotFound)?,
        };
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Ok(Kind::Tcp(socket))
    }

    fn name(&self) -> Option<ServerName<'static>> {
        match &self.listed_as {
            Endpoint::Address(address) => Some(address.ip().into()),
            Endpoint::Name(host, _) => Some(host.clone().into()),
            Endpoint::Unix(_) => None,
        }
    }
}
