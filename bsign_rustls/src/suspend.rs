//! Lets a handshake wait for its tree, although rustls signs synchronously.
//!
//! Each poll of the handshake runs on a coroutine. When rustls calls the signer, the coroutine is
//! suspended with the message, and resumed with the signature. A coroutine never leaves its thread.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use bsign_engine::{SignError, SigningKey};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::{Handshake, Turn};

/// Plain post-quantum signatures are made on this stack too. Only touched pages use memory.
const STACK_LEN: usize = 1 << 20;
const MAX_SPARE_STACKS: usize = 256;

type Request = (SigningKey, Vec<u8>);
/// `None` tells the signer that nobody wants the handshake any more.
type Answer = Option<Result<Vec<u8>, SignError>>;
type Pinned<T> = Pin<Box<dyn Future<Output = T>>>;

thread_local! {
    /// Set exactly while the coroutine that it belongs to is running.
    static RUNNING: Cell<Option<NonNull<Yielder<Answer, Request>>>> = const { Cell::new(None) };
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

/// Makes a batch signature: in a shared tree inside [`Turn::handshake`], and alone elsewhere.
pub(crate) fn sign(key: &SigningKey, message: &[u8]) -> Result<Vec<u8>, String> {
    let Some(yielder) = RUNNING.get() else {
        let batch = key.sign_batch(&[message]).map_err(|error| error.to_string())?;
        return Ok(batch.signature(0));
    };
    // SAFETY: `RUNNING` is set only while its coroutine runs, so we are on that coroutine's stack,
    // below the frame that borrows the yielder.
    #[allow(unsafe_code)]
    let answer = unsafe { yielder.as_ref() }.suspend((key.clone(), message.into()));
    RUNNING.set(Some(yielder));
    answer.ok_or("the handshake was dropped")?.map_err(|error| error.to_string())
}

impl Turn {
    /// Runs a handshake so that it shares a tree with this runtime's other handshakes.
    ///
    /// The future is not `Send`, so it needs a `LocalSet`. On a runtime with several threads, use
    /// [`HandshakeThreads`](crate::HandshakeThreads).
    pub async fn handshake<H: Handshake>(&self, handshake: H) -> io::Result<H::Stream> {
        let mut handshake: Pinned<_> = Box::pin(handshake.run());
        loop {
            let waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let mut poll = SuspendablePoll::new(handshake, waker.clone())?;
            let mut answer = None;
            handshake = loop {
                match poll.resume(answer) {
                    CoroutineResult::Yield((key, message)) => {
                        answer = Some(self.sign(&key, &message).await)
                    }
                    CoroutineResult::Return((_, Poll::Ready(outcome))) => return outcome,
                    CoroutineResult::Return((handshake, Poll::Pending)) => break handshake,
                }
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

/// One poll of a future, which the signer can interrupt. It is `None` only while being dropped.
struct SuspendablePoll<T>(Option<Coroutine<Answer, Request, Polled<T>>>);

impl<T: 'static> SuspendablePoll<T> {
    fn new(mut future: Pinned<T>, waker: Waker) -> io::Result<Self> {
        let stack = SPARE_STACKS
            .with_borrow_mut(Vec::pop)
            .map_or_else(|| DefaultStack::new(STACK_LEN), Ok)?;
        Ok(Self(Some(Coroutine::with_stack(stack, move |yielder, _| {
            RUNNING.set(Some(yielder.into()));
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            (future, poll)
        }))))
    }
}

impl<T> SuspendablePoll<T> {
    fn resume(&mut self, answer: Answer) -> CoroutineResult<Request, Polled<T>> {
        struct Restore(Option<NonNull<Yielder<Answer, Request>>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.set(self.0);
            }
        }

        let _even_after_a_panic = Restore(RUNNING.take());
        self.0.as_mut().expect("it is not being dropped").resume(answer)
    }
}

impl<T> Drop for SuspendablePoll<T> {
    fn drop(&mut self) {
        // Failing the signature lets rustls return by itself, so nothing has to be unwound.
        while self.0.as_ref().is_some_and(|coroutine| !coroutine.done()) {
            self.resume(None);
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
