//! The patched OpenSSL 1.1.1.

use std::io;

use bsign_engine::{Engine, Identity};
use bsign_openssl::{BatchContext, TlsStream};
use bsign_rustls::Turn;
use openssl::error::ErrorStack;
use openssl::ssl::{
    Ssl, SslAcceptor, SslContext, SslMethod, SslMode, SslOptions, SslSessionCacheMode,
};
use tokio::net::TcpStream;

use super::Stack;

/// Serves TLS 1.3 and 1.2 on the patched OpenSSL.
pub struct OpenSsl(SslContext);

impl OpenSsl {
    /// Without an engine, every handshake is signed plainly, on its worker.
    pub fn new(
        identity: &Identity,
        engine: Option<&Engine>,
        resumes: bool,
    ) -> Result<Self, ErrorStack> {
        let mut context = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        context.enable_batchtls(engine)?;
        context.set_identity(identity)?;
        context.set_options(SslOptions::NO_RENEGOTIATION);
        // Our order puts RSA-PSS with SHA-256 first, which the engine signs faster than OpenSSL.
        context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE | SslOptions::PRIORITIZE_CHACHA);
        context.set_mode(SslMode::NO_AUTO_CHAIN);
        context.set_read_ahead(true);
        // Tickets resume sessions without a cache, whose lock all workers would share.
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        if !resumes {
            context.set_options(SslOptions::NO_TICKET);
            context.set_num_tickets(0)?;
        }
        Ok(Self(context.build().into_context()))
    }
}

impl Stack for OpenSsl {
    type Stream = TlsStream<TcpStream>;

    async fn accept(&self, socket: TcpStream, turn: Option<&Turn>) -> io::Result<Self::Stream> {
        TlsStream::accept(Ssl::new(&self.0)?, socket, || turn.into_iter().for_each(Turn::submitted))
            .await
    }
}
