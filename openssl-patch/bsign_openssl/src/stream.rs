//! A TLS stream for tokio whose handshake can wait for a batch signature.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use openssl::ssl::{self, ErrorCode, Ssl, SslRef, SslStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::api::{WakingStream, read_into, wants_batch_signature};
use crate::transport::{MAX_GATHERED, Transport};

/// An established TLS connection.
///
/// A peer that closes without `close_notify` gives [`ErrorKind::UnexpectedEof`]. A failure of TLS
/// itself gives [`ErrorKind::InvalidData`].
pub struct TlsStream<S> {
    inner: SslStream<Transport<S>>,
    has_sent_close: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream<S> {
    /// Runs the server's side of a handshake.
    ///
    /// `on_submit` is called when the handshake has joined a tree. It must see to it that the
    /// engine is [flushed](bsign_engine::Engine::flush), at once or at the end of this turn of the
    /// event loop.
    pub async fn accept(mut ssl: Ssl, socket: S, on_submit: impl FnOnce()) -> io::Result<Self> {
        ssl.set_accept_state();
        Self::handshake(ssl, socket, on_submit).await
    }

    /// Runs the client's side of a handshake, with `on_submit` as in [`accept`](Self::accept).
    pub async fn connect(mut ssl: Ssl, socket: S, on_submit: impl FnOnce()) -> io::Result<Self> {
        ssl.set_connect_state();
        Self::handshake(ssl, socket, on_submit).await
    }

    async fn handshake(ssl: Ssl, socket: S, on_submit: impl FnOnce()) -> io::Result<Self> {
        let mut stream = WakingStream::new(ssl, Transport::new(socket))?;
        let mut on_submit = Some(on_submit);
        let outcome = poll_fn(|context| {
            stream.get_mut().set_waker(context);
            match stream.do_handshake(context.waker()) {
                // The flight so far is held back, to leave in one write with its signature.
                Err(error) if wants_batch_signature(error.code()) => {
                    on_submit.take().into_iter().for_each(|on_submit| on_submit());
                    // A client that has left gives up its place in the queue.
                    match stream.ssl().is_server() {
                        true => stream.get_mut().poll_hang_up().map(Err),
                        false => Poll::Pending,
                    }
                }
                Err(error) if error.code() == ErrorCode::WANT_READ => {
                    ready!(stream.get_mut().poll_send(context))?;
                    Poll::Pending
                }
                outcome => Poll::Ready(outcome.map_err(to_io_error)),
            }
        })
        .await;

        // The last flight, or the alert that says what went wrong.
        let sent = poll_fn(|context| stream.get_mut().poll_send(context)).await;
        outcome.and(sent)?;
        let inner = stream.into_inner().ok_or(ErrorKind::NotConnected)?;
        Ok(Self { inner, has_sent_close: false })
    }

    /// The connection's state, such as its version and the peer's certificate.
    pub fn ssl(&self) -> &SslRef {
        self.inner.ssl()
    }

    /// The socket. Reading or writing it would corrupt the connection.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner.get_mut().socket
    }

    fn poll_ssl<T>(
        &mut self,
        context: &Context<'_>,
        call: impl FnOnce(&mut SslStream<Transport<S>>) -> Result<T, ssl::Error>,
    ) -> Poll<io::Result<T>> {
        self.inner.get_mut().set_waker(context);
        match call(&mut self.inner) {
            Err(error) if error.code() == ErrorCode::WANT_READ => Poll::Pending,
            outcome => Poll::Ready(outcome.map_err(to_io_error)),
        }
    }
}

fn to_io_error(error: ssl::Error) -> io::Error {
    error.into_io_error().unwrap_or_else(|error| match error.ssl_error() {
        Some(stack) => {
            let causes = stack.errors().iter().flat_map(|each| [each.reason(), each.data()]);
            io::Error::new(
                ErrorKind::InvalidData,
                causes.flatten().filter(|&cause| cause != "EVP lib").collect::<Vec<_>>().join(": "),
            )
        }
        None => ErrorKind::UnexpectedEof.into(),
    })
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for TlsStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.poll_ssl(context, |ssl| match read_into(ssl, buffer) {
            Err(error) if error.code() == ErrorCode::ZERO_RETURN => Ok(()),
            outcome => outcome,
        });
        // The alert that tells the peer what it did wrong, if the socket will take it.
        if let Poll::Ready(Err(_)) = read {
            let _ = self.inner.get_mut().poll_send(context);
        }
        read
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for TlsStream<S> {
    /// Records gather until a flush, so that many cost one system call.
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.inner.get_mut().poll_make_room(context, bytes.len().min(MAX_GATHERED)))?;
        self.poll_ssl(context, |ssl| ssl.ssl_write(&bytes[..bytes.len().min(MAX_GATHERED)]))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.inner.get_mut().poll_send(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // Once our alert is out, SSL_shutdown would go on to read, and fail on the peer's data.
        if !self.has_sent_close {
            ready!(self.poll_ssl(context, SslStream::shutdown))?;
            self.has_sent_close = true;
        }
        ready!(self.inner.get_mut().poll_send(context))?;
        Pin::new(&mut self.inner.get_mut().socket).poll_shutdown(context)
    }
}
