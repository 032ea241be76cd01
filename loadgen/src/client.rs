//! One connection: connect, handshake, close.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bsign_engine::{Config, Engine, Identity};
use bsign_rustls::{Identities, Offer, Turn};
use rustls::HandshakeKind;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::crypto::aws_lc_rs::{self, cipher_suite, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::observer::{Observer, Seen};

/// A server need not close when we do, so waiting for that is brief and running out is no failure.
const CLOSE_WAIT: Duration = Duration::from_secs(1);

/// Where to connect, and how. Clones share their sessions.
#[derive(Clone)]
pub struct Client {
    address: SocketAddr,
    /// Sent as SNI, and checked.
    pub name: ServerName<'static>,
    connector: TlsConnector,
    verifier: Arc<dyn ServerCertVerifier>,
    turn: Option<Turn>,
    /// A handshake that takes longer fails.
    pub timeout: Duration,
}

pub(crate) struct Handshake {
    pub(crate) latency: Duration,
    pub(crate) seen: Seen,
    pub(crate) is_resumed: bool,
}

impl Client {
    /// A client that prefers X25519 and AES-128-GCM, and never resumes a session.
    pub fn new(
        address: SocketAddr,
        name: ServerName<'static>,
        verifier: impl ServerCertVerifier + 'static,
    ) -> Result<Self, rustls::Error> {
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        let verifier: Arc<dyn ServerCertVerifier> = Arc::new(Observer(verifier));
        let connector = Arc::new(config(kx_groups, verifier.clone())?).into();
        Ok(Self {
            address,
            name,
            connector,
            verifier,
            turn: None,
            timeout: Duration::from_secs(10),
        })
    }

    /// Resumes a session whenever it has a ticket.
    pub fn resuming(self) -> Self {
        self.with(|config| config.resumption = Resumption::default())
    }

    /// Leads with X25519MLKEM768.
    pub fn hybrid(self) -> Result<Self, rustls::Error> {
        let groups =
            [&[kx_group::X25519MLKEM768][..], &self.connector.config().crypto_provider().kx_groups]
                .concat();
        let mut config = config(groups, self.verifier.clone())?;
        config.resumption = self.connector.config().resumption.clone();
        config.client_auth_cert_resolver =
            self.connector.config().client_auth_cert_resolver.clone();
        Ok(Self { connector: Arc::new(config).into(), ..self })
    }

    /// Presents a certificate. With [`Offer::Batch`], its handshakes share trees too.
    pub fn presenting(self, identity: &Identity, offer: Offer) -> Result<Self, rustls::Error> {
        let identities = Arc::new(Identities::new(std::slice::from_ref(identity), offer)?);
        let engine = Engine::new(Config::default()).expect("the defaults are valid");
        let client = Self { turn: (offer == Offer::Batch).then(|| Turn::new(engine)), ..self };
        Ok(client.with(|config| config.client_auth_cert_resolver = identities))
    }

    /// How many of its own signatures it has made in batches, if it makes any so.
    pub fn own_batch_signatures(&self) -> Option<u64> {
        self.turn.as_ref().map(|turn| turn.engine().counters().signed)
    }

    fn with(self, change: impl FnOnce(&mut rustls::ClientConfig)) -> Self {
        let mut config = (**self.connector.config()).clone();
        change(&mut config);
        Self { connector: Arc::new(config).into(), ..self }
    }

    /// The latency runs from `start` until the server is verified and our `Finished` is sent.
    pub(crate) async fn connect_once(&self, start: Instant) -> Result<Handshake, String> {
        let (stream, seen) = Seen::during(timeout(self.timeout, self.handshake())).await;
        let latency = start.elapsed();
        let stream = stream.map_err(|_| "the handshake timed out")?;
        let stream = stream.map_err(|error| describe(&error, seen))?;
        let is_resumed = stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
        match timeout(CLOSE_WAIT, close(stream)).await {
            // In TLS 1.3 a server's refusal, as for a missing client certificate, comes only now.
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => Err(error.to_string()),
            _ => Ok(Handshake { latency, seen, is_resumed }),
        }
    }

    async fn handshake(&self) -> io::Result<TlsStream<TcpStream>> {
        let socket = TcpStream::connect(self.address).await?;
        socket.set_nodelay(true)?;
        let handshake = self.connector.connect(self.name.clone(), socket);
        match &self.turn {
            Some(turn) => turn.handshake(handshake).await,
            None => handshake.await,
        }
    }
}

fn config(
    kx_groups: Vec<&'static dyn SupportedKxGroup>,
    verifier: Arc<dyn ServerCertVerifier>,
) -> Result<rustls::ClientConfig, rustls::Error> {
    let mut provider = CryptoProvider { kx_groups, ..aws_lc_rs::default_provider() };
    provider.cipher_suites.sort_by_key(|suite| *suite != cipher_suite::TLS13_AES_128_GCM_SHA256);
    let mut config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Lets the server close first, so that `TIME_WAIT` does not use up our source ports.
async fn close(mut stream: TlsStream<TcpStream>) -> io::Result<()> {
    stream.get_mut().1.send_close_notify();
    let sent = stream.flush().await;
    let mut ignored = [0; 512];
    while stream.read(&mut ignored).await? > 0 {}
    while stream.get_mut().0.read(&mut ignored).await? > 0 {}
    sent
}

fn describe(error: &io::Error, seen: Seen) -> String {
    use nix::errno::Errno;
    match (error.raw_os_error().map(Errno::from_raw), seen.refused) {
        (Some(Errno::EADDRNOTAVAIL), _) => "this client ran out of source ports".into(),
        (Some(Errno::EMFILE | Errno::ENFILE), _) => {
            "this client ran out of file descriptors".into()
        }
        (_, Some(code)) => {
            format!("{error} (signature scheme {})", crate::observer::scheme_name(code))
        }
        _ => error.to_string(),
    }
}
