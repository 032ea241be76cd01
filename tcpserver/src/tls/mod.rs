//! What the server needs from a TLS library.

mod openssl;
mod rustls;

use std::io;

use bsign_rustls::Turn;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use self::openssl::OpenSsl;
pub use self::rustls::Rustls;

/// A configured TLS library, shared by all workers.
pub trait Stack: Send + Sync + 'static {
    /// An established connection. A failure of TLS itself is [`io::ErrorKind::InvalidData`], and a
    /// peer that closes without `close_notify` is [`io::ErrorKind::UnexpectedEof`].
    type Stream: AsyncRead + AsyncWrite + Unpin;

    /// Runs the server's side of a handshake, as part of the worker's `turn` if batching is on.
    fn accept(
        &self,
        socket: TcpStream,
        turn: Option<&Turn>,
    ) -> impl Future<Output = io::Result<Self::Stream>>;
}
