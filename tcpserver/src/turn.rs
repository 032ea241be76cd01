//! Flushes the engine when a worker has no more ready handshakes.

use std::cell::Cell;

use bsign_engine::Engine;
use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Turn {
    has_submitted: Notify,
    is_growing: Cell<bool>,
}

impl Turn {
    /// A handshake on this worker has joined a tree.
    pub(crate) fn submitted(&self) {
        if !self.is_growing.replace(true) {
            self.has_submitted.notify_one();
        }
    }

    /// Yielding runs the other ready tasks and polls the sockets. While that brings more
    /// handshakes the tree keeps growing, up to the engine's own size and deadline.
    pub(crate) async fn flush_after_each(&self, engine: &Engine) {
        loop {
            self.has_submitted.notified().await;
            while self.is_growing.replace(false) {
                tokio::task::yield_now().await;
            }
            engine.flush();
        }
    }
}
