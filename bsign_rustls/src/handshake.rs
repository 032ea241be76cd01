//! The handshakes that may be suspended.

use std::io;
use std::sync::Arc;

use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{Accept, Connect, StartHandshake, client, server};

/// A tokio-rustls handshake: what `TlsAcceptor::accept` or `TlsConnector::connect` returns, or the
/// pair of a `StartHandshake` and its configuration.
///
/// With a `LazyConfigAcceptor`, pass that pair. Calling `into_stream` yourself signs on the spot,
/// as a tree of one.
///
/// The trait is sealed because a handshake is suspended in the middle of a poll. An arbitrary
/// future, such as one with a task-local scope, would leave its state on the thread meanwhile.
pub trait Handshake: sealed::Sealed + 'static {
    /// The established connection.
    type Stream: 'static;

    #[doc(hidden)]
    fn run(self) -> impl Future<Output = io::Result<Self::Stream>>;
}

mod sealed {
    pub trait Sealed {}
}

impl<IO> sealed::Sealed for Accept<IO> {}
impl<IO> sealed::Sealed for Connect<IO> {}
impl<IO> sealed::Sealed for (StartHandshake<IO>, Arc<ServerConfig>) {}

impl<IO: AsyncRead + AsyncWrite + Unpin + 'static> Handshake for Accept<IO> {
    type Stream = server::TlsStream<IO>;

    fn run(self) -> impl Future<Output = io::Result<Self::Stream>> {
        self
    }
}

impl<IO: AsyncRead + AsyncWrite + Unpin + 'static> Handshake for Connect<IO> {
    type Stream = client::TlsStream<IO>;

    fn run(self) -> impl Future<Output = io::Result<Self::Stream>> {
        self
    }
}

impl<IO: AsyncRead + AsyncWrite + Unpin + 'static> Handshake
    for (StartHandshake<IO>, Arc<ServerConfig>)
{
    type Stream = server::TlsStream<IO>;

    async fn run(self) -> io::Result<Self::Stream> {
        self.0.into_stream(self.1).await
    }
}
