//! Presents an async socket to OpenSSL as a non-blocking one.

use std::io::{self, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) struct Transport<S> {
    pub(crate) socket: S,
    /// The task that is calling OpenSSL now.
    waker: Waker,
    /// During the handshake, output gathers here, so that a flight of any size costs one write.
    flight: Option<Vec<u8>>,
    /// A byte that arrived while we were watching for a hang-up.
    peeked: Option<u8>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Transport<S> {
    pub(crate) fn for_handshake(socket: S) -> Self {
        Self { socket, waker: Waker::noop().clone(), flight: Some(Vec::new()), peeked: None }
    }

    pub(crate) fn set_waker(&mut self, context: &Context<'_>) {
        self.waker.clone_from(context.waker());
    }

    pub(crate) fn poll_send_flight(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(flight) = self.flight.as_mut().filter(|flight| !flight.is_empty()) {
            match ready!(Pin::new(&mut self.socket).poll_write(context, flight))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                sent => drop(flight.drain(..sent)),
            }
        }
        Pin::new(&mut self.socket).poll_flush(context)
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

    /// From here on, writes go straight to the socket. The last flight must have been sent.
    pub(crate) fn end_handshake(&mut self) {
        self.flight = None;
    }

    fn now<T>(
        &mut self,
        poll: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        match poll(Pin::new(&mut self.socket), &mut Context::from_waker(&self.waker)) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(ErrorKind::WouldBlock.into()),
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Read for Transport<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(byte) = self.peeked.take_if(|_| !buffer.is_empty()) {
            buffer[0] = byte;
            return Ok(1);
        }
        let mut buffer = ReadBuf::new(buffer);
        self.now(|socket, context| socket.poll_read(context, &mut buffer))?;
        Ok(buffer.filled().len())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Write for Transport<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.flight {
            Some(flight) => flight.write(bytes),
            None => self.now(|socket, context| socket.poll_write(context, bytes)),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
