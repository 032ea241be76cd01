//! Lets a handshake wait for its tree or its lanes, although rustls calls for both synchronously.
//!
//! Each poll of the handshake runs on a coroutine, which is suspended for as long as something
//! that rustls has called is pending. A coroutine never leaves its thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use bsign_engine::{SignError, SigningKey};
use bsign_lanes::Lanes;
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use rustls::Error;

use crate::gather::{self, Job};
use crate::{Handshake, Turn};

/// Plain post-quantum signatures are made on this stack too. Only touched pages use memory.
const STACK_LEN: usize = 1 << 20;
const MAX_SPARE_STACKS: usize = 256;

/// The task's current waker. `None` says that nobody wants the handshake any more.
type Resume = Option<Waker>;
type Pinned<T> = Pin<Box<dyn Future<Output = T>>>;

struct Running<'a> {
    yielder: &'a Yielder<Resume, ()>,
    waker: RefCell<Resume>,
    turn: Turn,
}

thread_local! {
    /// Set exactly while the coroutine that it belongs to is running.
    static RUNNING: Cell<Option<NonNull<Running<'static>>>> = const { Cell::new(None) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// `None` outside [`Turn::handshake`].
fn with_running<T>(work: impl FnOnce(&Running<'_>) -> T) -> Option<T> {
    // SAFETY: `RUNNING` is set only while its coroutine runs, so we are on that coroutine's stack,
    // below the frame that owns the value.
    #[allow(unsafe_code)]
    RUNNING.get().map(|running| work(unsafe { running.as_ref() }))
}

impl Running<'_> {
    /// `None` if the handshake is dropped meanwhile.
    fn wait_for<F: Future>(&self, future: F) -> Option<F::Output> {
        let (mut future, this) = (pin!(future), RUNNING.get());
        loop {
            let poll =
                future.as_mut().poll(&mut Context::from_waker(self.waker.borrow().as_ref()?));
            if let Poll::Ready(output) = poll {
                return Some(output);
            }
            let waker = self.yielder.suspend(());
            RUNNING.set(this);
            self.waker.replace(waker);
        }
    }
}

/// Makes a batch signature: in a shared tree inside [`Turn::handshake`], and alone elsewhere.
pub(crate) fn sign(key: &SigningKey, message: &[u8]) -> Result<Vec<u8>, Error> {
    let shared = with_running(|running| running.wait_for(running.turn.sign(key, message)));
    let signature = match shared {
        Some(outcome) => outcome.ok_or_else(dropped)?,
        None => key.sign_batch(&[message]).map(|batch| batch.signature(0)),
    };
    signature.map_err(|error| Error::General(error.to_string()))
}

/// `None` means that the caller has to do the job itself.
pub(crate) fn in_lanes<J: Job>(job: impl FnOnce() -> J) -> Result<Option<J::Output>, Error> {
    let Some(lanes) = Lanes::detect() else { return Ok(None) };
    let outcome = with_running(|running| running.wait_for(gather::in_lanes(lanes, job())));
    outcome.unwrap_or(Some(None)).ok_or_else(dropped)
}

fn dropped() -> Error {
    Error::General("the handshake was dropped".into())
}

impl Turn {
    /// Runs a handshake so that it shares a tree with this runtime's other handshakes.
    ///
    /// The future is not `Send`, so it needs a `LocalRuntime` or a `LocalSet`. On a runtime with
    /// several threads, use [`HandshakeThreads`](crate::HandshakeThreads).
    pub async fn handshake<H: Handshake>(&self, handshake: H) -> io::Result<H::Stream> {
        let mut handshake: Pinned<_> = Box::pin(handshake.run());
        loop {
            let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let mut poll = SuspendablePoll::new(handshake, waker.clone(), self.clone())?;
            handshake = match poll_fn(|context| poll.resume(Some(context.waker().clone()))).await {
                (_, Poll::Ready(outcome)) => return outcome,
                (handshake, Poll::Pending) => handshake,
            };
            drop(poll);
            until_woken(waker).await;
        }
    }

    async fn sign(&self, key: &SigningKey, message: &[u8]) -> Result<Vec<u8>, SignError> {
        let ticket = self.engine().submit(key, message)?;
        self.submitted();
        Ok(poll_fn(|context| ticket.poll_signed(context)).await?.to_vec())
    }
}

/// The handshake has registered `waker`. If the task has had another since, it must poll again now.
async fn until_woken(waker: Waker) {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        if !waker.will_wake(context.waker()) {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await;
}

type Polled<T> = (Pinned<T>, Poll<T>);

/// One poll of a future, which can be suspended. It is `None` only while being dropped.
struct SuspendablePoll<T>(Option<Coroutine<Resume, (), Polled<T>>>);

impl<T: 'static> SuspendablePoll<T> {
    fn new(mut future: Pinned<T>, waker: Waker, turn: Turn) -> io::Result<Self> {
        let stack = SPARE_STACKS
            .with_borrow_mut(Vec::pop)
            .map_or_else(|| DefaultStack::new(STACK_LEN), Ok)?;
        Ok(Self(Some(Coroutine::with_stack(stack, move |yielder, current| {
            let running = Running { yielder, waker: RefCell::new(current), turn };
            RUNNING.set(Some(NonNull::from(&running).cast()));
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            RUNNING.set(None);
            (future, poll)
        }))))
    }
}

impl<T> SuspendablePoll<T> {
    fn resume(&mut self, waker: Resume) -> Poll<Polled<T>> {
        struct Restore(Option<NonNull<Running<'static>>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.set(self.0);
            }
        }

        let _even_after_a_panic = Restore(RUNNING.take());
        let resumed = self.0.as_mut().expect("it is not being dropped").resume(waker);
        resumed.as_return().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T> Drop for SuspendablePoll<T> {
    fn drop(&mut self) {
        // Failing what it waits for lets rustls return by itself, so nothing has to be unwound.
        while self.0.as_ref().is_some_and(|coroutine| !coroutine.done()) {
            let _ = self.resume(None);
        }
        let stack = self.0.take().map(Coroutine::into_stack);
        // A thread that is ending has no more use for stacks.
        let _ = SPARE_STACKS.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < MAX_SPARE_STACKS {
                spare.extend(stack);
            }
        });
    }
}
