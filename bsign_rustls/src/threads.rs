//! Handshakes for runtimes whose tasks move between threads.

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, thread};

use bsign_engine::Engine;
use tokio::sync::{mpsc, oneshot};
use tokio::task::LocalSet;

use crate::{Handshake, Turn};

type Job = Box<dyn FnOnce(Turn) -> Pin<Box<dyn Future<Output = ()>>> + Send>;

/// Runs handshakes on threads of its own, and hands the finished streams back.
///
/// Clones share the threads, which end when the last is dropped.
#[derive(Clone, Debug)]
pub struct HandshakeThreads {
    queues: Arc<[mpsc::UnboundedSender<Job>]>,
    next: Arc<AtomicUsize>,
}

impl HandshakeThreads {
    /// Starts `threads` threads that sign through `engine`. They do the key exchange as well, so
    /// give them the share of the cores that handshakes should have.
    pub fn new(engine: &Engine, threads: NonZeroUsize) -> io::Result<Self> {
        let queues = (0..threads.get()).map(|_| start(Turn::new(engine.clone())));
        Ok(Self { queues: queues.collect::<io::Result<_>>()?, next: Arc::default() })
    }

    /// Like [`Turn::handshake`], but `Send`. Dropping the future cancels the handshake.
    pub async fn handshake<H: Handshake<Stream: Send> + Send>(
        &self,
        handshake: H,
    ) -> io::Result<H::Stream> {
        let (mut sender, receiver) = oneshot::channel();
        let job: Job = Box::new(|turn| {
            Box::pin(async move {
                tokio::select! {
                    outcome = turn.handshake(handshake) => drop(sender.send(outcome)),
                    () = sender.closed() => {}
                }
            })
        });
        // Each job belongs to a caller that waits for it, which is what bounds the queue. One that
        // cannot be sent is dropped, and the receiver reports that.
        let _ =
            self.queues[self.next.fetch_add(1, Ordering::Relaxed) % self.queues.len()].send(job);
        receiver.await.map_err(|_| io::Error::other("the handshake panicked"))?
    }
}

fn start(turn: Turn) -> io::Result<mpsc::UnboundedSender<Job>> {
    let (sender, mut jobs) = mpsc::unbounded_channel::<Job>();
    let (built, was_built) = std::sync::mpsc::channel();
    thread::Builder::new().name("bsign-handshake".into()).spawn(move || {
        // Built here, because tokio forbids dropping a runtime inside the caller's.
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(built.send(error)),
        };
        drop(built);
        LocalSet::new().block_on(&runtime, async {
            while let Some(job) = jobs.recv().await {
                tokio::task::spawn_local(job(turn.clone()));
            }
        });
    })?;
    was_built.recv().map_or(Ok(sender), Err)
}
