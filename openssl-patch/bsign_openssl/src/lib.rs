//! Rust bindings for the patched OpenSSL, on top of the `openssl` crate.
//!
//! ```no_run
//! use bsign_engine::{Config, Engine, Identity};
//! use bsign_openssl::{BatchContext, TlsStream};
//! use openssl::ssl::{Ssl, SslContext, SslMethod};
//!
//! # async fn serve(socket: tokio::net::TcpStream) -> Result<(), Box<dyn std::error::Error>> {
//! let engine = Engine::new(Config::default())?;
//! let mut context = SslContext::builder(SslMethod::tls_server())?;
//! context.enable_batchtls(Some(&engine))?;
//! context.set_identity(&Identity::load("cert.pem", "key.pem")?)?;
//! let context = context.build();
//!
//! // A real server flushes once its other ready connections have had their turn.
//! let stream = TlsStream::accept(Ssl::new(&context)?, socket, || engine.flush()).await?;
//! # Ok(()) }
//! ```

#[allow(unsafe_code)]
mod api;
#[allow(unsafe_code)]
mod hooks;
mod stream;
mod transport;

pub use api::{BatchConnection, BatchContext, WANT_BATCH_SIGNATURE, WakingStream};
pub use hooks::{Hooks, set_hooks, ticket_key_name};
pub use stream::TlsStream;
