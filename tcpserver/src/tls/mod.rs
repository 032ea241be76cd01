//! What the server needs from a TLS library.

mod openssl;

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub use self::openssl::OpenSsl;

/// A configured TLS library, shared by all workers.
pub trait Stack: Send + Sync + 'static {
    /// An established connection. A failure of TLS itself is [`io::ErrorKind::InvalidData`], and a
    /// peer that closes without `close_notify` is [`io::ErrorKind::UnexpectedEof`].
    type Stream: AsyncRead + AsyncWrite + Unpin;

    /// Runs the server's side of a handshake, and calls `on_submit` if it joins a tree.
    fn accept(
        &self,
        socket: TcpStream,
        on_submit: impl FnOnce(),
    ) -> impl Future<Output = io::Result<Self::Stream>>;
}
