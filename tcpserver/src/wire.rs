//! A socket that can be read ahead, and that holds no buffer while it is idle.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::socket::{Duplex, Socket};

/// Both TLS stacks ask for a few kilobytes at a time. Here that costs one large system call.
pub(crate) struct Wire {
    socket: Socket,
    buffer_size: usize,
    held: Vec<u8>,
    consumed: usize,
}

impl Wire {
    pub(crate) fn new(socket: Socket, buffer_size: usize) -> Self {
        Self { socket, buffer_size, held: Vec::new(), consumed: 0 }
    }

    pub(crate) fn unread(&self) -> &[u8] {
        &self.held[self.consumed..]
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.consumed += len;
        if self.unread().is_empty() {
            (self.held, self.consumed) = (Vec::new(), 0);
        }
    }

    /// Adds to [`unread`](Self::unread), which takes no more memory than its bytes need.
    pub(crate) async fn read_ahead(&mut self) -> io::Result<()> {
        let arrived = std::future::poll_fn(|context| self.poll_socket(context)).await?;
        self.held.extend(&arrived);
        if arrived.is_empty() { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    fn poll_socket(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let mut arrived = Vec::with_capacity(self.buffer_size);
        ready!(pin!(self.socket.read_buf(&mut arrived)).poll(context))?;
        Poll::Ready(Ok(arrived))
    }
}

impl Duplex for Wire {
    fn socket(&mut self) -> &mut Socket {
        &mut self.socket
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.held.is_empty() {
            if buffer.remaining() >= self.buffer_size {
                return Pin::new(&mut self.socket).poll_read(context, buffer);
            }
            self.held = ready!(self.poll_socket(context))?;
        }
        let len = self.unread().len().min(buffer.remaining());
        buffer.put_slice(&self.unread()[..len]);
        self.consume(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
