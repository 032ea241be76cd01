//! Batch and post-quantum signatures for stock rustls, as server and as client.
//!
//! A tokio server needs two things: [`Identities`] as its certificate resolver, and a wrapper
//! around each handshake, so that those that are ready together share a tree.
//!
//! ```no_run
//! use std::sync::Arc;
//! use bsign_engine::{Config, Engine, Identity};
//! use bsign_rustls::{HandshakeThreads, Identities, Offer};
//!
//! # async fn serve(socket: tokio::net::TcpStream) -> Result<(), Box<dyn std::error::Error>> {
//! let identities = Identities::new(&[Identity::load("cert.pem", "key.pem")?], Offer::Batch)?;
//! let config = rustls::ServerConfig::builder_with_provider(Offer::Batch.provider())
//!     .with_safe_default_protocol_versions()?
//!     .with_no_client_auth()
//!     .with_cert_resolver(Arc::new(identities));
//! let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
//! let threads = HandshakeThreads::new(&Engine::new(Config::default())?, 2.try_into()?)?;
//!
//! let stream = threads.handshake(acceptor.accept(socket)).await?;
//! # Ok(()) }
//! ```
//!
//! On a single-threaded runtime, [`Turn::handshake`] does the same without other threads. Without
//! either wrapper handshakes still work, but each is a tree of one.
//!
//! A client verifies with [`ServerVerifier`]. If it has a certificate, it uses [`Identities`] and a
//! wrapper just as a server does.
//!
//! ```no_run
//! use std::sync::Arc;
//! use bsign_rustls::{Offer, ServerVerifier};
//!
//! let trusted = bsign_engine::read_certificates("ca.pem")?;
//! let verifier = ServerVerifier::new(&trusted, Offer::Batch)?;
//! let config = rustls::ClientConfig::builder_with_provider(Offer::Batch.provider())
//!     .with_safe_default_protocol_versions()?
//!     .dangerous()
//!     .with_custom_certificate_verifier(Arc::new(verifier))
//!     .with_no_client_auth();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To verify clients, give [`Offer::provider`] to rustls's own `WebPkiClientVerifier`.

mod algorithms;
mod gather;
mod handshake;
mod identities;
mod key;
pub mod key_exchange;
mod key_schedule;
mod server_verifier;
mod suspend;
mod threads;
mod turn;

pub use algorithms::Offer;
pub use gather::jobs_done_in_lanes;
pub use handshake::Handshake;
pub use identities::Identities;
pub use server_verifier::ServerVerifier;
pub use threads::HandshakeThreads;
pub use turn::Turn;
