//! Carries an established connection's bytes.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::select;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};
use tokio::time::{Instant, sleep_until};

use crate::config::Limits;
use crate::wire::Stream;

/// A side that takes no more may still have an answer on its way. It gets this long between bytes.
const LAST_WORDS: Duration = Duration::from_secs(5);

pub(crate) struct Relay {
    buffer_size: usize,
    idle_timeout: Duration,
    last_moved: Cell<Instant>,
    pub(crate) from_client: Cell<u64>,
    pub(crate) from_backend: Cell<u64>,
}

enum Broken {
    Source(io::Error),
    Sink(io::Error),
}

impl From<Broken> for io::Error {
    fn from((Broken::Source(error) | Broken::Sink(error)): Broken) -> Self {
        error
    }
}

impl Relay {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            buffer_size: limits.buffer_size.0,
            idle_timeout: limits.idle_timeout.0,
            last_moved: Instant::now().into(),
            from_client: 0.into(),
            from_backend: 0.into(),
        }
    }

    /// With no backend, it echoes.
    pub(crate) async fn run(&self, client: Stream, backend: Option<Stream>) -> io::Result<()> {
        tokio::select! {
            biased;
            outcome = self.carry(client, backend) => outcome,
            () = self.until_idle_for(self.idle_timeout) => {
                Err(io::Error::new(ErrorKind::TimedOut, "it was idle for too long"))
            }
        }
    }

    /// Each direction ends by itself, so one side may close while the other still sends.
    async fn carry(&self, client: Stream, backend: Option<Stream>) -> io::Result<()> {
        let (from_client, to_client) = split(client);
        let Some((from_backend, to_backend)) = backend.map(split) else {
            return Ok(self.pump(from_client, to_client, &self.from_client).await?);
        };
        let up = pin!(self.pump(from_client, to_backend, &self.from_client));
        let down = pin!(self.pump(from_backend, to_client, &self.from_backend));
        match select(up, down).await.factor_first() {
            (Ok(()), other) => Ok(other.await?),
            (Err(Broken::Source(error)), _) => Err(error),
            (Err(Broken::Sink(error)), other) => {
                self.last_moved.set(Instant::now());
                select(other, pin!(self.until_idle_for(LAST_WORDS))).await;
                Err(error)
            }
        }
    }

    async fn pump(
        &self,
        mut source: impl AsyncRead + Unpin,
        mut sink: impl AsyncWrite + Unpin,
        count: &Cell<u64>,
    ) -> Result<(), Broken> {
        loop {
            let (bytes, end) = poll_fn(|context| self.poll_gather(&mut source, context)).await;
            count.update(|count| count + bytes.len() as u64);
            self.last_moved.set(Instant::now());
            sink.write_all(&bytes).await.map_err(Broken::Sink)?;
            sink.flush().await.map_err(Broken::Sink)?;
            if let Some(end) = end {
                end.map_err(Broken::Source)?;
                return sink.shutdown().await.map_err(Broken::Sink);
            }
        }
    }

    /// Takes all that has arrived, so that it leaves in one write, and how the source ended if it has.
    fn poll_gather(
        &self,
        source: &mut (impl AsyncRead + Unpin),
        context: &mut Context<'_>,
    ) -> Poll<(Vec<u8>, Option<io::Result<()>>)> {
        let mut bytes = Vec::with_capacity(self.buffer_size);
        while bytes.len() < bytes.capacity() {
            let end = match pin!(source.read_buf(&mut bytes)).poll(context) {
                Poll::Ready(Ok(1..)) => continue,
                Poll::Pending => break,
                // Many peers close their half without close_notify, and still want the answer.
                Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
                Poll::Ready(end) => end.map(drop),
            };
            return Poll::Ready((bytes, Some(end)));
        }
        if bytes.is_empty() { Poll::Pending } else { Poll::Ready((bytes, None)) }
    }

    async fn until_idle_for(&self, limit: Duration) {
        while self.last_moved.get().elapsed() < limit {
            sleep_until(self.last_moved.get() + limit).await;
        }
    }
}
