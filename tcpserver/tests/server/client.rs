//! A blocking client on rustls.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use bsign_engine::{Certificate, Identity};
use bsign_rustls::{Identities, Offer, ServerVerifier};
use rustls::client::ResolvesClientCert;
use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, ClientConnection, StreamOwned, SupportedProtocolVersion};
use testkit::{NAME, PATIENCE};

pub type Stream = StreamOwned<ClientConnection, TcpStream>;

pub struct Client {
    pub trusted: Vec<Certificate>,
    pub offer: Offer,
    pub provider: CryptoProvider,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    pub certificate: Arc<dyn ResolvesClientCert>,
}

/// Clones share their sessions.
#[derive(Clone)]
pub struct Connector {
    pub config: ClientConfig,
    pub name: String,
}

impl Client {
    pub fn trusting(trusted: &[Certificate]) -> Self {
        Self {
            trusted: trusted.into(),
            offer: Offer::Batch,
            provider: (*Offer::Batch.provider()).clone(),
            versions: rustls::DEFAULT_VERSIONS.into(),
            certificate: Arc::new(Identities::new(&[], Offer::Batch).unwrap()),
        }
    }

    pub fn tls12(self) -> Self {
        Self { versions: vec![&rustls::version::TLS12], ..self }
    }

    pub fn presenting(self, identity: &Identity) -> Self {
        let identities = Identities::new(std::slice::from_ref(identity), self.offer).unwrap();
        Self { certificate: Arc::new(identities), ..self }
    }

    pub fn build(self) -> Connector {
        let verifier =
            ServerVerifier::new(&self.trusted, self.offer).unwrap().without_pinned_names();
        let mut config = ClientConfig::builder_with_provider(self.provider.into())
            .with_protocol_versions(&self.versions)
            .unwrap()
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(self.certificate);
        config.enable_early_data = true;
        Connector { config, name: NAME.into() }
    }
}

impl Connector {
    pub fn asking_for(&self, name: &str, protocols: &[&str]) -> Self {
        let mut config = self.config.clone();
        config.alpn_protocols = protocols.iter().map(|&each| each.into()).collect();
        Self { config, name: name.into() }
    }

    pub fn session(&self) -> ClientConnection {
        let name = self.name.clone().try_into().unwrap();
        ClientConnection::new(self.config.clone().into(), name).unwrap()
    }

    pub fn hello(&self) -> Vec<u8> {
        let (mut session, mut hello) = (self.session(), Vec::new());
        while session.wants_write() {
            session.write_tls(&mut hello).unwrap();
        }
        hello
    }

    /// The handshake runs with the first read or write.
    pub fn connect(&self, address: SocketAddr) -> Stream {
        StreamOwned::new(self.session(), dial(address))
    }
}

pub fn dial(address: SocketAddr) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.set_nodelay(true)).unwrap();
    socket
}

pub fn echo(stream: &mut (impl Read + Write)) -> io::Result<()> {
    let mut answer = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut answer))?;
    assert_eq!(&answer, b"ping");
    Ok(())
}

#[track_caller]
pub fn assert_echoes(stream: &mut (impl Read + Write)) {
    echo(stream).unwrap();
}

/// The server must end it, and not merely stay silent.
#[track_caller]
pub fn assert_closed(stream: &mut impl Read) {
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(!matches!(outcome, Ok(1..) | Err(io::ErrorKind::WouldBlock)), "{outcome:?}");
}

/// The letter that a [named backend](crate::backend::named) greets with.
pub fn greeting(stream: &mut impl Read) -> io::Result<char> {
    let mut letter = [0];
    stream.read_exact(&mut letter).map(|()| letter[0].into())
}

/// Says that it has no more to send, and returns all that the server still sends.
pub fn half_close(mut stream: Stream) -> Vec<u8> {
    let mut rest = Vec::new();
    stream.flush().unwrap();
    stream.conn.send_close_notify();
    stream.flush().and_then(|()| stream.read_to_end(&mut rest)).unwrap();
    rest
}
