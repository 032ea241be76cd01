//! What every entry point does: check pointers, catch panics, and turn errors into a status.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use crate::{ConfigError, KeyError, Rejected, SignError};

/// The outcome of a call. After a failure, `bsign_last_error` has the details.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum bsign_status {
    /// Done.
    BSIGN_OK = 0,
    /// The root is not signed yet. This is no failure.
    BSIGN_PENDING = 1,
    /// The signature is not valid.
    BSIGN_REJECTED = 2,
    /// The queue is full.
    BSIGN_OVERLOADED = 3,
    /// The signer failed.
    BSIGN_FAILED = 4,
    /// The key is damaged or of an unknown algorithm.
    BSIGN_BAD_KEY = 5,
    /// A pointer is NULL, a buffer is too small, or a limit is out of range.
    BSIGN_MISUSE = 6,
    /// A bug in the engine.
    BSIGN_PANIC = 7,
}

use bsign_status::*;

pub(super) enum Unfinished {
    Pending,
    Failed(bsign_status, String),
}

impl Unfinished {
    pub(super) fn misuse(reason: impl Display) -> Self {
        Self::Failed(BSIGN_MISUSE, reason.to_string())
    }
}

impl From<Rejected> for Unfinished {
    fn from(error: Rejected) -> Self {
        Self::Failed(BSIGN_REJECTED, error.to_string())
    }
}

impl From<KeyError> for Unfinished {
    fn from(error: KeyError) -> Self {
        Self::Failed(BSIGN_BAD_KEY, error.to_string())
    }
}

impl From<ConfigError> for Unfinished {
    fn from(error: ConfigError) -> Self {
        Self::misuse(error)
    }
}

impl From<SignError> for Unfinished {
    fn from(error: SignError) -> Self {
        let is_full = matches!(error, SignError::Overloaded { .. });
        Self::Failed(if is_full { BSIGN_OVERLOADED } else { BSIGN_FAILED }, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Describes this thread's last failure. Never NULL, and valid until its next call of the engine.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_last_error() -> *const c_char {
    LAST_ERROR.try_with(|error| error.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(super) fn guard(body: impl FnOnce() -> Result<(), Unfinished>) -> bsign_status {
    let (status, reason) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return BSIGN_OK,
        Ok(Err(Unfinished::Pending)) => return BSIGN_PENDING,
        Ok(Err(Unfinished::Failed(status, reason))) => (status, reason),
        Err(_) => (BSIGN_PANIC, "the engine panicked".into()),
    };
    // A thread that is ending has nobody left to read the message.
    let _ = LAST_ERROR.try_with(|error| error.replace(CString::new(reason).unwrap_or_default()));
    status
}

pub(super) fn required<T>(pointer: Option<T>) -> Result<T, Unfinished> {
    pointer.ok_or_else(|| Unfinished::misuse("a pointer is NULL"))
}

pub(super) fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// # Safety
///
/// `data` is NULL or points to `len` bytes that stay unchanged for `'a`.
pub(super) unsafe fn input<'a>(data: *const u8, len: usize) -> Result<&'a [u8], Unfinished> {
    if len == 0 {
        return Ok(&[]);
    }
    required((!data.is_null()).then_some(()))?;
    // SAFETY: `data` is not NULL, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(data, len) })
}

/// Copies `bytes` to a caller's buffer, or leaves it untouched.
///
/// # Safety
///
/// `out` is NULL or has room for `out_cap` bytes.
pub(super) unsafe fn output(
    bytes: &[u8],
    out: *mut u8,
    out_cap: usize,
    out_len: Option<&mut MaybeUninit<usize>>,
) -> Result<(), Unfinished> {
    let out_len = required(out_len.filter(|_| !out.is_null()))?;
    if bytes.len() > out_cap {
        return Err(Unfinished::misuse(format!("{} bytes do not fit in {out_cap}", bytes.len())));
    }
    // SAFETY: `out` is not NULL and has room, and `bytes` are the engine's own.
    unsafe { out.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    out_len.write(bytes.len());
    Ok(())
}
