//! Makes full TLS handshakes against a server, verifies each one, and reports what it saw.

mod client;
mod observer;
mod report;
mod schedule;

pub use client::Client;
pub use report::{Latency, Report};
pub use schedule::{Load, run, run_mix};
