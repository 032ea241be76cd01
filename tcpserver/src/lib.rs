//! A TLS terminator that signs its handshakes in batches.
//!
//! Each worker is a thread with its own single-threaded runtime and listener. Everything above
//! the handshake is written against [`tls::Stack`], so it serves any TLS library.

#![forbid(unsafe_code)]

mod connection;
mod listener;
mod server;
pub mod tls;
mod worker;

pub use server::{Server, Settings};
