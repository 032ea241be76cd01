//! The engine and its tickets, for C.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use super::boundary::{Unfinished, free, guard, input, output, required};
use super::{bsign_key, bsign_status};
use crate::{Config, Engine, Ticket};

/// Gathers messages into trees and signs their roots. Any number of threads may use it at once.
/// A forked child may go on using it, and gets threads of its own.
pub struct bsign_engine(Engine);

impl From<Engine> for bsign_engine {
    fn from(engine: Engine) -> Self {
        Self(engine)
    }
}

/// A place in a batch. Use it from one thread at a time.
pub struct bsign_ticket(Ticket);

/// Runs on the thread that signed, which may be one inside `bsign_engine_flush`. It must only
/// signal: it may not block or call the engine.
pub type bsign_callback = Option<unsafe extern "C" fn(arg: *mut c_void)>;

/// What an engine has done in this process.
#[repr(C)]
#[derive(Debug)]
pub struct bsign_counters {
    /// Root signatures made.
    pub trees: u64,
    /// Messages in those trees.
    pub messages: u64,
    /// Messages whose root could not be signed.
    pub failed: u64,
    /// Messages turned away because the queue was full.
    pub refused: u64,
    /// Messages whose ticket was freed before their tree was sealed.
    pub abandoned: u64,
    /// Messages that wait now.
    pub queued: u64,
}

/// Makes an engine. Zero stands for a limit's default.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_engine_new(
    tree_size: usize,
    threads: usize,
    queue_limit: usize,
    out: Option<&mut MaybeUninit<Box<bsign_engine>>>,
) -> bsign_status {
    guard(|| {
        let (default, or) =
            (Config::default(), |limit, default| if limit == 0 { default } else { limit });
        let engine = Engine::new(Config {
            tree_size: or(tree_size, default.tree_size),
            threads: or(threads, default.threads),
            queue_limit: or(queue_limit, default.queue_limit),
            ..default
        })?;
        required(out)?.write(Box::new(engine.into()));
        Ok(())
    })
}

/// Another handle to the same engine, to be freed separately. NULL only if `engine` is.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_engine_clone(engine: Option<&bsign_engine>) -> Option<Box<bsign_engine>> {
    Some(Box::new(engine?.0.clone().into()))
}

/// Frees a handle. Messages that wait are still signed.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_engine_free(engine: Option<Box<bsign_engine>>) {
    free(engine);
}

/// Queues a copy of `message` for `key`, without blocking. Call `bsign_engine_flush` or
/// `bsign_ticket_wait` before you sleep, or the message may wait for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_engine_submit(
    engine: Option<&bsign_engine>,
    key: Option<&bsign_key>,
    message: *const u8,
    message_len: usize,
    out: Option<&mut MaybeUninit<Box<bsign_ticket>>>,
) -> bsign_status {
    guard(|| {
        let (engine, key, out) = (required(engine)?, required(key)?, required(out)?);
        // SAFETY: the caller passes a buffer with its length.
        let ticket = engine.0.submit(&key.0, unsafe { input(message, message_len) }?)?;
        out.write(Box::new(bsign_ticket(ticket)));
        Ok(())
    })
}

/// Says that the caller has no more ready work, so that what waits may be sealed. Roots of quick
/// keys may be signed, and callbacks run, inside this call.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_engine_flush(engine: Option<&bsign_engine>) -> bsign_status {
    guard(|| required(engine).map(|engine| engine.0.flush()))
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_engine_counters(
    engine: Option<&bsign_engine>,
    out: Option<&mut MaybeUninit<bsign_counters>>,
) -> bsign_status {
    guard(|| {
        let crate::Counters { trees, signed, failed, refused, abandoned, queued, .. } =
            required(engine)?.0.counters();
        let counters =
            bsign_counters { trees, messages: signed, failed, refused, abandoned, queued };
        required(out)?.write(counters);
        Ok(())
    })
}

struct Callback(unsafe extern "C" fn(*mut c_void), *mut c_void);

// SAFETY: the contract of `bsign_callback` lets any thread call it.
unsafe impl Send for Callback {}

impl Callback {
    fn call(self) {
        // SAFETY: the caller keeps `arg` valid until the ticket is freed, and a ticket never
        // calls back after that.
        unsafe { (self.0)(self.1) }
    }
}

/// Calls `callback(arg)` once the ticket has an answer, at once if it has one now. The callback is
/// never running or called after `bsign_ticket_free` returns, and `arg` must last until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_ticket_on_ready(
    ticket: Option<&bsign_ticket>,
    callback: bsign_callback,
    arg: *mut c_void,
) -> bsign_status {
    guard(|| {
        let callback = Callback(required(callback)?, arg);
        required(ticket)?.0.on_ready(move || callback.call());
        Ok(())
    })
}

/// BSIGN_PENDING until the root is signed, and then whether that worked.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_ticket_check(ticket: Option<&bsign_ticket>) -> bsign_status {
    guard(|| Ok(required(ticket)?.0.check().ok_or(Unfinished::Pending)?.map(drop)?))
}

/// Flushes the engine, and blocks until the root is signed.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_ticket_wait(ticket: Option<&bsign_ticket>) -> bsign_status {
    guard(|| Ok(required(ticket)?.0.wait().map(drop)?))
}

/// Copies the signature to `out`, or returns what `bsign_ticket_check` would. `max_batch_len` bytes
/// are always room enough. It may be called again, and the ticket still has to be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_ticket_collect(
    ticket: Option<&bsign_ticket>,
    out: *mut u8,
    out_cap: usize,
    out_len: Option<&mut MaybeUninit<usize>>,
) -> bsign_status {
    guard(|| {
        let signature = required(ticket)?.0.check().ok_or(Unfinished::Pending)??;
        // SAFETY: the caller passes a buffer with its capacity.
        unsafe { output(&signature.to_vec(), out, out_cap, out_len) }
    })
}

/// Gives up the ticket, at any time. The rest of its tree goes on.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_ticket_free(ticket: Option<Box<bsign_ticket>>) {
    free(ticket);
}
