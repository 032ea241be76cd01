//! Batch and post-quantum signatures for stock rustls.
//!
//! A client that verifies batch handshakes, post-quantum certificates and batch-signed ones:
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

#![forbid(unsafe_code)]

mod algorithms;
mod server_verifier;
mod turn;

pub use algorithms::Offer;
pub use server_verifier::ServerVerifier;
pub use turn::Turn;
