//! Keys, certificates, awkward signers and child processes for the workspace's tests.

#![allow(missing_docs)]

mod pki;
mod process;
mod signers;

use std::time::{Duration, Instant};

pub use pki::{Ca, DAY, Files, NAME, identity, key, key_der, self_signed};
pub use process::{Ran, Running, openssl, run, run_in_fork, unpacked};
pub use signers::{Gate, Hold, Scripted, counted, engine};

/// Long enough that only a hang reaches it, on the slowest machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, expected: &[&str]) {
    for part in expected {
        assert!(text.contains(part), "{part:?} is missing from {text:?}");
    }
}

/// For a test that needs AVX-512 IFMA. It says so past the harness's capture, if it cannot run.
pub fn only_with_lanes<T>(lanes: Option<T>) -> Option<T> {
    if lanes.is_none() {
        let note = format!("not run without lanes: {}\n", std::thread::current().name().unwrap());
        std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes()).unwrap();
    }
    lanes
}
