//! The two ends of one queued message: the caller's ticket and the engine's request.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::pool::Pool;
use crate::{BatchSignature, SignError, lock};

type Outcome = Result<BatchSignature, SignError>;

struct Slot {
    message: Box<[u8]>,
    outcome: OnceLock<Outcome>,
    listener: Mutex<Option<Listener>>,
}

enum Listener {
    Task(Waker),
    Callback(Box<dyn FnOnce() + Send>),
}

/// A place in a batch. Poll it, block on it, await it, or give it a callback.
///
/// Dropping it gives up the answer; the batch goes on.
///
/// Awaiting needs no [`flush`](crate::Engine::flush) and no particular runtime: the task first
/// yields, so that other ready tasks join the tree, and then flushes.
///
/// ```
/// # use bsign_engine::{Engine, SignError, SigningKey};
/// async fn sign(engine: &Engine, key: &SigningKey, message: &[u8]) -> Result<Vec<u8>, SignError> {
///     Ok(engine.submit(key, message)?.await?.to_vec())
/// }
/// ```
#[must_use = "dropping a ticket gives up the signature"]
pub struct Ticket {
    slot: Arc<Slot>,
    pool: Arc<Pool>,
    awaiting: Awaiting,
}

#[derive(Clone, Copy)]
enum Awaiting {
    FirstPoll,
    EndOfTurn,
    Signer,
}

/// Owns its message, so it may outlive the connection that it came from.
pub(crate) struct Request {
    slot: Arc<Slot>,
    pub(crate) submitted: Instant,
}

impl Ticket {
    pub(crate) fn issue(pool: Arc<Pool>, message: &[u8]) -> (Self, Request) {
        let (outcome, listener) = Default::default();
        let slot = Arc::new(Slot { message: message.into(), outcome, listener });
        let request = Request { slot: slot.clone(), submitted: Instant::now() };
        (Self { slot, pool, awaiting: Awaiting::FirstPoll }, request)
    }

    /// The answer, or `None` while the root is unsigned. It may be asked for again.
    pub fn check(&self) -> Option<Outcome> {
        match self.slot.outcome.get() {
            Some(outcome) => Some(outcome.clone()),
            None => (!self.pool.is_in_this_process()).then_some(Err(SignError::Forked)),
        }
    }

    /// Flushes the engine, and blocks until the root is signed.
    pub fn wait(&self) -> Outcome {
        self.check().unwrap_or_else(|| {
            self.pool.flush();
            self.slot.outcome.wait().clone()
        })
    }

    /// Calls `callback` once [`check`](Self::check) has an answer: at once if it has one now, and
    /// otherwise on the thread that signs. It replaces any earlier callback.
    ///
    /// The callback is never running or called after the ticket has been dropped. Dropping waits
    /// for it, so it must only signal, and not drop the ticket itself.
    pub fn on_ready(&self, callback: impl FnOnce() + Send + 'static) {
        if let Some(Listener::Callback(callback)) =
            self.listen(Listener::Callback(Box::new(callback)))
        {
            callback();
        }
    }

    /// Like awaiting the ticket, for a host that flushes the engine by itself.
    pub fn poll_signed(&self, context: &Context<'_>) -> Poll<Outcome> {
        if self.slot.outcome.get().is_none()
            && self.listen(Listener::Task(context.waker().clone())).is_none()
        {
            return Poll::Pending;
        }
        self.check().map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives `listener` back if there is nothing left to wait for.
    fn listen(&self, listener: Listener) -> Option<Listener> {
        if !self.pool.is_in_this_process() {
            return Some(listener);
        }
        let mut current = lock(&self.slot.listener);
        if self.slot.outcome.get().is_some() {
            return Some(listener);
        }
        *current = Some(listener);
        None
    }
}

impl Future for Ticket {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        if let Some(outcome) = self.check() {
            return Poll::Ready(outcome);
        }
        match self.awaiting {
            Awaiting::FirstPoll => {
                self.awaiting = Awaiting::EndOfTurn;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            Awaiting::EndOfTurn => {
                self.awaiting = Awaiting::Signer;
                self.pool.flush();
            }
            Awaiting::Signer => {}
        }
        self.poll_signed(context)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if self.pool.is_in_this_process() {
            let _listener = lock(&self.slot.listener).take();
        }
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("outcome", &self.slot.outcome.get()).finish()
    }
}

impl Request {
    pub(crate) fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.slot) > 1
    }

    pub(crate) fn complete(self, outcome: Outcome) {
        self.slot.outcome.get_or_init(|| outcome);
        // A listener that panics must not cost the rest of the tree its signatures.
        let _ = catch_unwind(AssertUnwindSafe(|| {
            let mut listener = lock(&self.slot.listener);
            match listener.take() {
                // Under the lock, which is what makes dropping the ticket wait.
                Some(Listener::Callback(callback)) => callback(),
                Some(Listener::Task(waker)) => {
                    drop(listener);
                    waker.wake();
                }
                None => {}
            }
        }));
    }
}

impl AsRef<[u8]> for Request {
    fn as_ref(&self) -> &[u8] {
        &self.slot.message
    }
}
