//! Peers cause warnings, so they must not be able to fill the log.

use std::cell::Cell;
use std::time::{Duration, Instant};

const GAP: Duration = Duration::from_millis(200);

thread_local! {
    static LAST: Cell<Option<Instant>> = const { Cell::new(None) };
    static LEFT_OUT: Cell<u64> = const { Cell::new(0) };
}

/// Calls `warn`, unless this thread has only just done so.
pub(crate) fn sparingly(warn: impl FnOnce()) {
    if LAST.get().is_some_and(|last| last.elapsed() < GAP) {
        return LEFT_OUT.set(LEFT_OUT.get() + 1);
    }
    LAST.set(Some(Instant::now()));
    if let count @ 1.. = LEFT_OUT.take() {
        tracing::warn!(count, "earlier warnings were left out");
    }
    warn();
}
