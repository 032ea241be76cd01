//! Presents an async socket to OpenSSL as a non-blocking one.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) const MAX_GATHERED: usize = 256 << 10;

pub(crate) struct Transport<S> {
    pub(crate) socket: S,
    /// The task that is calling OpenSSL now.
    waker: Waker,
    /// Output gathers here, so that a flight or a run of records costs one write.
    unsent: Vec<u8>,
    /// A byte that arrived while we were watching for a hang-up.
    peeked: Option<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Transport<S> {
    pub(crate) fn new(socket: S) -> Self {
        Self { socket, waker: Waker::noop().clone(), unsent: Vec::new(), peeked: None }
    }

    pub(crate) fn set_waker(&mut self, context: &Context<'_>) {
        self.waker.clone_from(context.waker());
    }

    pub(crate) fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.socket).poll_write(context, &self.unsent))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                sent => drop(self.unsent.drain(..sent)),
            }
        }
        // An idle connection holds no buffer.
        self.unsent = Vec::new();
        Pin::new(&mut self.socket).poll_flush(context)
    }

    /// Ready once the records for `len` more bytes may be gathered.
    pub(crate) fn poll_make_room(
        &mut self,
        context: &mut Context<'_>,
        len: usize,
    ) -> Poll<io::Result<()>> {
        if self.unsent.len() >= MAX_GATHERED {
            ready!(self.poll_send(context))?;
        }
        let headers_and_tags = 64 + len / 256;
        self.unsent.reserve(len + headers_and_tags);
        Poll::Ready(Ok(()))
    }

    /// Ready if the peer has gone, unless it sent more first.
    pub(crate) fn poll_hang_up(&mut self) -> Poll<io::Error> {
        let mut byte = [0];
        match self.peeked.is_none().then(|| self.read(&mut byte)) {
            Some(Ok(0)) => return Poll::Ready(ErrorKind::UnexpectedEof.into()),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return Poll::Ready(error),
            Some(Ok(_)) => self.peeked = Some(byte[0]),
            _ => {}
        }
        Poll::Pending
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Read for Transport<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(byte) = self.peeked.take_if(|_| !buffer.is_empty()) {
            buffer[0] = byte;
            return Ok(1);
        }
        let mut buffer = ReadBuf::new(buffer);
        let context = &mut Context::from_waker(&self.waker);
        match Pin::new(&mut self.socket).poll_read(context, &mut buffer)? {
            Poll::Ready(()) => Ok(buffer.filled().len()),
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Write for Transport<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // A peer that asks for key updates and never reads must not use up our memory.
        if self.unsent.len() > 4 * MAX_GATHERED {
            return Err(io::Error::other("the peer does not read"));
        }
        self.unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
