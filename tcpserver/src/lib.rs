//! A TLS load balancer and mTLS sidecar that signs its handshakes in batches.
//!
//! Each worker is a thread with its own single-threaded runtime and listeners. A connection goes
//! through `connection`, from its hello to its backend, and only `tls` knows which library runs the
//! handshake. One more thread, `control`, reloads, watches the backends and serves the admin port.

#![forbid(unsafe_code)]

mod admin;
mod admission;
mod backends;
pub mod config;
mod connection;
mod control;
mod credentials;
pub mod hello;
mod limits;
mod listener;
mod metrics;
mod proxy_protocol;
mod relay;
mod router;
mod server;
mod socket;
mod table;
mod tls;
mod trust;
mod warnings;
mod watched_files;
mod wire;
mod worker;

pub use server::{Loaded, MakeKey, Options, Server};
pub use tls::Tls;
