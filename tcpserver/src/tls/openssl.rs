//! TLS 1.3 and 1.2 on the patched OpenSSL 1.1.1.

use std::ffi::c_int;
use std::sync::LazyLock;

use bsign_engine::{Engine, Identity, Scheme};
use bsign_openssl::{BatchConnection, BatchContext, Hooks, TlsStream, set_hooks, ticket_key_name};
use bsign_rustls::{Offer, Turn};
use openssl::error::ErrorStack;
use openssl::ex_data::Index;
use openssl::ssl::{
    AlpnError, Ssl, SslAcceptor, SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions,
    SslRef, SslSessionCacheMode, SslVerifyMode, SslVersion, select_next_proto,
};
use openssl::stack::StackRef;
use openssl::x509::X509;
use openssl_sys as codes;
use rustls::pki_types::ServerName;

use super::visit::{self, TicketNote};
use super::{Acceptor, ClientSetup, Connector, Established, Handshake, ServerSetup, TicketName};
use crate::hello::Hello;
use crate::socket::{Duplex, Socket};
use crate::trust::Distrust;
use crate::wire::Wire;

/// The suites that rustls has, so that the choice of a certificate holds on both stacks.
const TLS12_SUITES: &str = "ECDHE+AES128+AESGCM:ECDHE+AES256+AESGCM:ECDHE+CHACHA20";
const MIN_RSA_BITS: u32 = 2048;

/// The scheme that a context signs batches with.
static BATCH_SCHEME: LazyLock<Index<SslContext, Scheme>> =
    LazyLock::new(|| SslContext::new_ex_index().expect("only a lack of memory fails this"));

/// A context for each identity, since the choice among them is not left to OpenSSL.
pub(super) struct Server(Vec<(SslContext, TicketName)>);

pub(super) struct Client(SslContext);

fn configure(
    context: &mut SslContextBuilder,
    identity: Option<&Identity>,
    engine: Option<&Engine>,
) -> Result<(), ErrorStack> {
    context.enable_batchtls(engine)?;
    if let Some(identity) = identity {
        context.set_identity(identity)?;
        if engine.is_some() {
            context.set_ex_data(*BATCH_SCHEME, identity.key.scheme());
        }
    }
    context.set_min_proto_version(Some(SslVersion::TLS1_2))?;
    context.set_cipher_list(TLS12_SUITES)?;
    context.set_options(SslOptions::NO_RENEGOTIATION);
    context.set_mode(SslMode::NO_AUTO_CHAIN | SslMode::RELEASE_BUFFERS);
    // Tickets resume sessions without a cache, whose lock all workers would share.
    context.set_session_cache_mode(SslSessionCacheMode::OFF);
    set_hooks::<AskVisit>(context)
}

impl Server {
    pub(super) fn new(setup: &ServerSetup<'_>) -> Result<Self, ErrorStack> {
        setup
            .identities
            .iter()
            .map(|each| Self::context(each, setup))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    fn context(
        identity: &Identity,
        setup: &ServerSetup<'_>,
    ) -> Result<(SslContext, TicketName), ErrorStack> {
        let mut context = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
        configure(&mut context, Some(identity), setup.engine)?;
        // Our order puts RSA-PSS with SHA-256 first, which the engine signs faster than OpenSSL.
        context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE | SslOptions::PRIORITIZE_CHACHA);
        if !setup.resumes {
            context.set_options(SslOptions::NO_TICKET);
            context.set_num_tickets(0)?;
        }
        if let Some(clients) = setup.clients {
            context.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
            // OpenSSL resumes a verified session only if the context has some id.
            context.set_session_id_context(b"tcpserver")?;
            for ca in clients.issuers.to_name() {
                context.add_client_ca(&*X509::from_der(ca.as_der())?)?;
            }
        }
        if !setup.protocols.is_empty() {
            let ours: Vec<_> = setup.protocols.iter().map(|each| alpn_list(&each.0)).collect();
            context.set_alpn_select_callback(move |_, offered| {
                let agreed = ours.iter().find_map(|each| select_next_proto(each, offered));
                // The answer has to borrow from the client's list.
                let theirs =
                    agreed.and_then(|it| offered.windows(it.len()).find(|each| *each == it));
                theirs.ok_or(AlpnError::ALERT_FATAL)
            });
        }
        let ticket_name = ticket_key_name(&context)?;
        Ok((context.build().into_context(), ticket_name))
    }
}

impl Acceptor for Server {
    fn ticket_name(&self, identity: usize) -> &TicketName {
        &self.0[identity].1
    }

    fn accept<'a>(
        &'a self,
        wire: Wire,
        _: &Hello<'_>,
        identity: usize,
        turn: Option<&'a Turn>,
    ) -> Handshake<'a> {
        Box::pin(async move {
            let ssl = Ssl::new(&self.0[identity].0)?;
            TlsStream::accept(ssl, wire, || submitted(turn)).await.map(established)
        })
    }
}

impl Client {
    pub(super) fn new(setup: &ClientSetup<'_>) -> Result<Self, ErrorStack> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        configure(&mut context, setup.identity, setup.engine)?;
        context.set_verify(SslVerifyMode::PEER);
        Ok(Self(context.build()))
    }
}

impl Connector for Client {
    fn connect<'a>(
        &'a self,
        wire: Wire,
        name: &'a ServerName<'static>,
        protocol: Option<&'a str>,
        turn: Option<&'a Turn>,
    ) -> Handshake<'a> {
        Box::pin(async move {
            let mut ssl = Ssl::new(&self.0)?;
            if let ServerName::DnsName(name) = name {
                ssl.set_hostname(name.as_ref().trim_end_matches('.'))?;
            }
            if let Some(protocol) = protocol {
                ssl.set_alpn_protos(&alpn_list(protocol))?;
            }
            TlsStream::connect(ssl, wire, || submitted(turn)).await.map(established)
        })
    }
}

fn alpn_list(protocol: &str) -> Vec<u8> {
    [&[protocol.len() as u8], protocol.as_bytes()].concat()
}

fn submitted(turn: Option<&Turn>) {
    turn.into_iter().for_each(Turn::submitted);
}

fn established(stream: TlsStream<Wire>) -> Established {
    let ssl = stream.ssl();
    let has_signed = visit::signed().is_some() && ssl.certificate().is_some();
    let form = if ssl.batch_scheme().is_some() { Offer::Batch } else { Offer::Plain };
    Established {
        version: ssl.version_str(),
        is_resumed: ssl.session_reused(),
        signed: has_signed.then_some(form),
        peer_certificate: ssl.peer_certificate().and_then(|it| it.to_der().ok()).map(Into::into),
        stream: Box::new(stream),
    }
}

impl Duplex for TlsStream<Wire> {
    fn socket(&mut self) -> &mut Socket {
        self.get_mut().socket()
    }
}

struct AskVisit;

impl Hooks for AskVisit {
    type Note = TicketNote;

    fn check_chain(chain: &StackRef<X509>) -> Result<(), c_int> {
        // OpenSSL, not webpki, checks the handshake's signature, and takes any size of key for it.
        let rsa = chain.get(0).and_then(|leaf| leaf.public_key().and_then(|key| key.rsa()).ok());
        if rsa.is_some_and(|key| key.size() * 8 < MIN_RSA_BITS) {
            return Err(codes::X509_V_ERR_CERT_REJECTED);
        }
        let chain = chain.iter().map(|each| each.to_der().map(Into::into));
        let chain: Vec<_> =
            chain.collect::<Result<_, _>>().or(Err(codes::X509_V_ERR_OUT_OF_MEM))?;
        visit::check_chain(&chain).map_err(|distrust| match distrust {
            Distrust::Expired => codes::X509_V_ERR_CERT_HAS_EXPIRED,
            Distrust::Revoked => codes::X509_V_ERR_CERT_REVOKED,
            Distrust::CrlExpired | Distrust::NoCrl => codes::X509_V_ERR_UNABLE_TO_GET_CRL,
            Distrust::UnknownIssuer => codes::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT,
            Distrust::WrongUsage => codes::X509_V_ERR_INVALID_PURPOSE,
            _ => codes::X509_V_ERR_CERT_REJECTED,
        })
    }

    fn may_sign(ssl: &SslRef, offers: impl Fn(Scheme) -> bool) -> bool {
        let batches = ssl.version2() == Some(SslVersion::TLS1_3)
            && ssl.ssl_context().ex_data(*BATCH_SCHEME).is_some_and(|&scheme| offers(scheme));
        visit::may_sign(if batches { Offer::Batch } else { Offer::Plain })
    }

    fn ticket_note() -> TicketNote {
        visit::ticket_note()
    }

    fn may_resume(note: &[u8]) -> bool {
        note.try_into().is_ok_and(visit::may_resume)
    }
}
