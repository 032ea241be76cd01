//! Flushes the engine when a tokio runtime has no more ready handshakes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bsign_engine::Engine;

/// One runtime's turn at gathering handshakes. Clones are the same turn.
#[derive(Clone, Debug)]
pub struct Turn(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    engine: Engine,
    is_open: AtomicBool,
    is_growing: AtomicBool,
    since_flush: AtomicUsize,
}

impl Turn {
    /// Give each runtime its own, so that a busy one does not hold back an idle one.
    pub fn new(engine: Engine) -> Self {
        Self(Arc::new(Inner {
            engine,
            is_open: false.into(),
            is_growing: false.into(),
            since_flush: 0.into(),
        }))
    }

    /// The engine that this flushes.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// Call this after each submission. The engine is flushed once the runtime has run its ready
    /// tasks and polled its sockets without another one.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn submitted(&self) {
        // One turn must not fill a small queue while the signer is idle.
        if self.0.since_flush.fetch_add(1, SeqCst) + 1 >= self.0.engine.config().queue_limit / 2 {
            return self.0.flush();
        }
        self.0.is_growing.store(true, SeqCst);
        if !self.0.is_open.swap(true, SeqCst) {
            let open = OpenTurn(self.0.clone());
            tokio::spawn(async move {
                // The engine's own size and deadline bound a turn that never ends.
                while open.0.is_growing.swap(false, SeqCst) {
                    tokio::task::yield_now().await;
                }
                drop(open);
            });
        }
    }
}

impl Inner {
    fn flush(&self) {
        self.since_flush.store(0, SeqCst);
        self.engine.flush();
    }
}

/// Flushes when dropped, so also when the runtime shuts down first.
struct OpenTurn(Arc<Inner>);

impl Drop for OpenTurn {
    fn drop(&mut self) {
        self.0.is_open.store(false, SeqCst);
        self.0.flush();
    }
}
