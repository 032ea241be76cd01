//! Stock rustls.

use std::io;
use std::sync::Arc;

use bsign_engine::Identity;
use bsign_rustls::{Identities, Offer, Turn};
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::server::{Acceptor, NoServerSessionStorage};
use rustls::{NamedGroup, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;

use super::Stack;

/// Serves TLS 1.3 and 1.2 on rustls, with X25519MLKEM768 for clients that offer it.
///
/// rustls picks P-384 over X25519 and P-256 whatever order either side gives. That costs most
/// classical clients a second hello and triples the handshake, so only those who prefer it get it.
pub struct Rustls {
    usual: Arc<ServerConfig>,
    with_p384: Arc<ServerConfig>,
}

impl Rustls {
    /// With [`Offer::Plain`], every handshake is signed plainly, on its worker.
    pub fn new(identity: &Identity, offer: Offer, resumes: bool) -> Result<Self, rustls::Error> {
        let identities = Arc::new(Identities::new(std::slice::from_ref(identity), offer)?);
        let ticketer = Ticketer::new()?;
        let config = |kx_groups: Vec<&'static dyn SupportedKxGroup>| {
            let provider = CryptoProvider { kx_groups, ..(*offer.provider()).clone() };
            let mut config = ServerConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(identities.clone());
            // Tickets resume sessions without a cache, whose lock all workers would share.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            if resumes {
                config.ticketer = ticketer.clone();
            } else {
                config.send_tls13_tickets = 0;
            }
            Ok::<_, rustls::Error>(Arc::new(config))
        };
        Ok(Self {
            usual: config(vec![X25519MLKEM768, X25519, SECP256R1])?,
            with_p384: config(vec![X25519MLKEM768, SECP384R1])?,
        })
    }

    fn config_for(&self, offered: &[NamedGroup]) -> Arc<ServerConfig> {
        use NamedGroup::{X25519, secp256r1, secp384r1};
        match offered.iter().find(|group| matches!(group, X25519 | secp256r1 | secp384r1)) {
            Some(secp384r1) => self.with_p384.clone(),
            _ => self.usual.clone(),
        }
    }
}

impl Stack for Rustls {
    type Stream = tokio_rustls::server::TlsStream<TcpStream>;

    async fn accept(&self, socket: TcpStream, turn: Option<&Turn>) -> io::Result<Self::Stream> {
        let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
        let config = self.config_for(hello.client_hello().named_groups().unwrap_or_default());
        match turn {
            Some(turn) => turn.handshake((hello, config)).await,
            None => hello.into_stream(config).await,
        }
    }
}
