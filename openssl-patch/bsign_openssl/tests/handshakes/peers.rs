//! Endpoints joined by an in-memory wire, stepped by hand.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use bsign_engine::{Certificate, Engine, Identity, Scheme};
use bsign_openssl::{BatchConnection, BatchContext, WANT_BATCH_SIGNATURE, WakingStream};
use bsign_rustls::{Offer, ServerVerifier};
use openssl::ssl::{ErrorCode, Ssl, SslContext, SslContextBuilder, SslMethod, SslVerifyMode};
use openssl::x509::X509;
use rustls::{ClientConfig, ClientConnection, Connection, SupportedProtocolVersion};
pub use testkit::engine;
use testkit::{NAME, eventually};

/// One end of a wire. Reads return at most `chunk` bytes.
#[derive(Clone)]
pub struct End {
    pub incoming: Arc<Mutex<VecDeque<u8>>>,
    outgoing: Arc<Mutex<VecDeque<u8>>>,
    chunk: usize,
}

pub fn wire_in_chunks(chunk: usize) -> (End, End) {
    let one = End { incoming: Arc::default(), outgoing: Arc::default(), chunk };
    (End { incoming: one.outgoing.clone(), outgoing: one.incoming.clone(), chunk }, one)
}

pub fn wire() -> (End, End) {
    wire_in_chunks(usize::MAX)
}

impl Read for End {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(self.chunk);
        match self.incoming.lock().unwrap().read(&mut buffer[..len])? {
            0 => Err(ErrorKind::WouldBlock.into()),
            len => Ok(len),
        }
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Done,
    WantsInput,
    WantsSignature,
    Failed(String),
}

impl State {
    #[track_caller]
    pub fn assert_failed(&self, mentions: &[&str]) {
        let Self::Failed(message) = self else { panic!("{self:?} is no failure") };
        testkit::assert_mentions(message, mentions);
    }
}

pub trait Peer {
    fn step(&mut self) -> State;
}

#[derive(Default)]
pub struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

impl Wakes {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

pub struct Patched {
    pub stream: WakingStream<End>,
    pub wakes: Arc<Wakes>,
    failure: Option<State>,
}

impl Patched {
    pub fn server(context: &SslContext, end: End) -> Self {
        Self::new(context, end, |ssl| ssl.set_accept_state())
    }

    pub fn client(context: &SslContext, end: End) -> Self {
        Self::new(context, end, |ssl| ssl.set_connect_state())
    }

    fn new(context: &SslContext, end: End, set_role: fn(&mut Ssl)) -> Self {
        let mut ssl = Ssl::new(context).unwrap();
        set_role(&mut ssl);
        Self { stream: WakingStream::new(ssl, end).unwrap(), wakes: Arc::default(), failure: None }
    }

    /// Whether our signature, and the peer's, were batched.
    pub fn batched(&self) -> (Option<Scheme>, Option<Scheme>) {
        (self.stream.ssl().batch_scheme(), self.stream.ssl().peer_batch_scheme())
    }
}

impl Peer for Patched {
    fn step(&mut self) -> State {
        if let Some(failure) = &self.failure {
            return failure.clone();
        }
        match self.stream.do_handshake(&Waker::from(self.wakes.clone())) {
            Ok(()) => State::Done,
            Err(error) if error.code() == ErrorCode::WANT_READ => State::WantsInput,
            Err(error) if error.code().as_raw() == WANT_BATCH_SIGNATURE => State::WantsSignature,
            Err(error) => self.failure.insert(State::Failed(error.to_string())).clone(),
        }
    }
}

pub struct Rustls {
    pub connection: Connection,
    pub end: End,
}

impl Rustls {
    pub fn client(config: &Arc<ClientConfig>, end: End) -> Self {
        Self {
            connection: ClientConnection::new(config.clone(), NAME.try_into().unwrap())
                .unwrap()
                .into(),
            end,
        }
    }
}

impl Peer for Rustls {
    fn step(&mut self) -> State {
        let mut outcome = self.connection.process_new_packets();
        while outcome.is_ok() && self.connection.read_tls(&mut self.end).is_ok() {
            outcome = self.connection.process_new_packets();
        }
        while self.connection.wants_write() {
            self.connection.write_tls(&mut self.end).unwrap();
        }
        match outcome {
            Err(error) => State::Failed(format!("{error:?}")),
            Ok(_) if self.connection.is_handshaking() => State::WantsInput,
            Ok(_) => State::Done,
        }
    }
}

/// Steps both until neither can go on, and returns where the client and the server ended.
pub fn finish(client: &mut dyn Peer, server: &mut dyn Peer, engine: &Engine) -> [State; 2] {
    let step = |peer: &mut dyn Peer| {
        let mut state = State::WantsSignature;
        eventually("the root is signed", || {
            state = peer.step();
            engine.flush();
            state != State::WantsSignature
        });
        state
    };
    // Enough flights for a HelloRetryRequest and a last alert.
    [(); 4].map(|()| [step(client), step(server)])[3].clone()
}

pub const BOTH_DONE: [State; 2] = [State::Done, State::Done];

/// A context without a `BATCHTLS_CTX`.
pub fn stock() -> SslContextBuilder {
    SslContext::builder(SslMethod::tls()).unwrap()
}

pub fn context(engine: Option<&Engine>, identities: &[&Identity]) -> SslContextBuilder {
    let mut context = stock();
    context.enable_batchtls(engine).unwrap();
    identities.iter().for_each(|identity| context.set_identity(identity).unwrap());
    context
}

pub fn trusting(mut context: SslContextBuilder, trusted: &Certificate) -> SslContextBuilder {
    context.cert_store_mut().add_cert(X509::from_der(trusted.as_der()).unwrap()).unwrap();
    context.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    context
}

pub fn rustls_config(
    trusted: &Certificate,
    offer: Offer,
    version: &'static SupportedProtocolVersion,
) -> Arc<ClientConfig> {
    let verifier = ServerVerifier::new(std::slice::from_ref(trusted), offer).unwrap();
    let builder = ClientConfig::builder_with_provider(offer.provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .dangerous();
    let mut config =
        builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config)
}

pub fn batch_client(trusted: &Certificate) -> Arc<ClientConfig> {
    rustls_config(trusted, Offer::Batch, &rustls::version::TLS13)
}

pub struct Pair<Client> {
    pub client: Client,
    pub server: Patched,
}

impl Pair<Rustls> {
    pub fn rustls(client: &Arc<ClientConfig>, server: &SslContext) -> Self {
        let (near, far) = wire();
        Self { client: Rustls::client(client, near), server: Patched::server(server, far) }
    }
}

impl Pair<Patched> {
    pub fn patched(client: &SslContext, server: &SslContext) -> Self {
        let (near, far) = wire();
        Self { client: Patched::client(client, near), server: Patched::server(server, far) }
    }
}

impl<Client: Peer> Pair<Client> {
    /// Sends the ClientHello, and returns where that leaves the server.
    pub fn hello(&mut self) -> State {
        assert_eq!(self.client.step(), State::WantsInput);
        self.server.step()
    }

    pub fn finish(&mut self, engine: &Engine) -> [State; 2] {
        finish(&mut self.client, &mut self.server, engine)
    }

    #[track_caller]
    pub fn completed(mut self, engine: &Engine) -> Self {
        assert_eq!(self.finish(engine), BOTH_DONE);
        self
    }
}
