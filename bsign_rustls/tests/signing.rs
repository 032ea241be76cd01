//! Batch signing on rustls, in memory, as server and as client.

#[allow(dead_code)]
#[path = "../examples/https.rs"]
mod https;

use std::io;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use bsign_engine::{Certificate, Identity, Scheme};
use bsign_rustls::{HandshakeThreads, Identities, Offer, ServerVerifier, Turn};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion};
use testkit::{
    Ca, Files, Hold, NAME, PATIENCE, Scripted, assert_mentions, counted, engine, identity, run,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::{JoinSet, LocalSet};
use tokio_rustls::{Accept, Connect, TlsAcceptor, TlsConnector};

fn server(identities: &[Identity], client_ca: Option<&Certificate>) -> TlsAcceptor {
    let verifier = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        let mut roots = RootCertStore::empty();
        roots.add(ca.as_der().into()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), Offer::Batch.provider())
            .build()
            .unwrap()
    });
    let config = ServerConfig::builder_with_provider(Offer::Batch.provider())
        .with_safe_default_protocol_versions();
    let identities = Arc::new(Identities::new(identities, Offer::Batch).unwrap());
    Arc::new(config.unwrap().with_client_cert_verifier(verifier).with_cert_resolver(identities))
        .into()
}

fn client(
    trusted: &Certificate,
    own: &[Identity],
    offer: Offer,
    version: &'static SupportedProtocolVersion,
) -> TlsConnector {
    let verifier = Arc::new(ServerVerifier::new(std::slice::from_ref(trusted), offer).unwrap());
    let mut provider = (*offer.provider()).clone();
    provider.cipher_suites.retain(|suite| suite.version() == version);
    let config =
        ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(&[version]);
    let config = config.unwrap().dangerous().with_custom_certificate_verifier(verifier);
    let mut config =
        config.with_client_cert_resolver(Arc::new(Identities::new(own, offer).unwrap()));
    config.resumption = rustls::client::Resumption::disabled();
    Arc::new(config).into()
}

fn batch_client(server: &Identity) -> TlsConnector {
    client(&server.chain[0], &[], Offer::Batch, &TLS13)
}

fn pair(
    client: &TlsConnector,
    server: &TlsAcceptor,
) -> (Connect<DuplexStream>, Accept<DuplexStream>) {
    let (near, far) = tokio::io::duplex(1 << 17);
    (client.connect(NAME.try_into().unwrap(), near), server.accept(far))
}

/// Returns the certificate that the server presented.
async fn handshake(turn: Turn, client: TlsConnector, server: TlsAcceptor) -> io::Result<Vec<u8>> {
    let (connect, accept) = pair(&client, &server);
    let (client, server) = tokio::join!(turn.handshake(connect), turn.handshake(accept));
    let (_server, client) = (server?, client?);
    Ok(client.get_ref().1.peer_certificates().unwrap()[0].to_vec())
}

#[derive(Debug)]
struct Panics;

impl ResolvesServerCert for Panics {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<rustls::sign::CertifiedKey>> {
        panic!("a bug in a resolver")
    }
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

#[tokio::test]
async fn both_sides_batch_in_every_scheme_and_only_when_offered_in_tls13() {
    let ca = Ca::new(Scheme::ECDSA_P256);
    for &scheme in Scheme::ALL {
        let (own, server) =
            ([ca.issue(scheme)], server(&[ca.issue(scheme)], Some(ca.certificate())));
        for (offer, version, batched) in
            [(Offer::Batch, &TLS13, 2), (Offer::Plain, &TLS13, 0), (Offer::Batch, &TLS12, 0)]
        {
            let (turn, client) =
                (Turn::new(engine()), client(ca.certificate(), &own, offer, version));
            let outcome = handshake(turn.clone(), client, server.clone()).await;
            assert_eq!(
                outcome.is_ok(),
                version == &TLS13 || !scheme.is_post_quantum(),
                "{scheme}: {:?}",
                outcome.err()
            );
            assert_eq!(turn.engine().counters().signed, batched, "{scheme}");
        }
    }
}

#[tokio::test]
async fn ready_handshakes_share_a_tree_and_dropped_ones_are_left_out() {
    let (turn, (identity, signer)) = (Turn::new(engine()), counted(Scheme::FALCON_512));
    let (client, server, hold) =
        (batch_client(&identity), server(&[identity], None), Hold::new(turn.engine()));
    let all = async {
        let [mut kept, mut dropped] = [JoinSet::new(), JoinSet::new()];
        for number in 0..364 {
            let set = if number < 64 { &mut kept } else { &mut dropped };
            set.spawn_local(handshake(turn.clone(), client.clone(), server.clone()));
        }
        until(|| turn.engine().counters().queued == 364).await;
        dropped.shutdown().await;
        hold.release();
        kept.join_all().await
    };
    assert_eq!(LocalSet::new().run_until(all).await.into_iter().filter(Result::is_ok).count(), 64);
    assert_eq!((signer.calls(), turn.engine().counters().abandoned), (1, 300));
}

#[tokio::test(flavor = "multi_thread")]
async fn handshake_threads_merge_their_trees_and_hand_back_working_streams() {
    let (engine, (identity, signer)) = (engine(), counted(Scheme::ML_DSA_44));
    let (client, server, hold) =
        (batch_client(&identity), server(&[identity], None), Hold::new(&engine));
    let threads = HandshakeThreads::new(&engine, 3.try_into().unwrap()).unwrap();
    let exchange = |_| {
        let (threads, (connect, accept)) = (threads.clone(), pair(&client, &server));
        async move {
            let (mut client, mut server) =
                tokio::try_join!(connect, threads.handshake(accept)).unwrap();
            server.write_u8(7).await.and(server.flush().await).unwrap();
            client.read_u8().await.unwrap()
        }
    };
    let exchanges: JoinSet<_> = (0..64).map(exchange).collect();
    until(|| engine.counters().queued == 64).await;
    hold.release();
    assert_eq!((exchanges.join_all().await, signer.calls()), (vec![7; 64], 1));

    let mut buggy = (**server.config()).clone();
    buggy.cert_resolver = Arc::new(Panics);
    let (connect, accept) = pair(&client, &Arc::new(buggy).into());
    let (_, panicked) = tokio::join!(connect, threads.handshake(accept));
    assert_mentions(&panicked.unwrap_err().to_string(), &["panicked"]);
    assert_eq!((0..3).map(exchange).collect::<JoinSet<_>>().join_all().await, [7; 3]);
}

#[tokio::test]
async fn a_failing_signer_fails_its_handshake_with_the_cause() {
    let identity = identity(Scheme::ED25519);
    let fails_once = |call, signature| {
        if call == 0 { Err("the token was removed".into()) } else { Ok(signature) }
    };
    let identity = Identity { key: Scripted::new(&identity.key, fails_once).key, ..identity };
    let (turn, client, server) =
        (Turn::new(engine()), batch_client(&identity), server(&[identity], None));
    let error = handshake(turn.clone(), client.clone(), server.clone()).await.unwrap_err();
    assert_mentions(&error.to_string(), &["ed25519", "the token was removed"]);
    handshake(turn, client, server).await.unwrap();
}

#[tokio::test]
async fn without_a_wrapper_a_handshake_is_a_tree_of_one() {
    let (identity, signer) = counted(Scheme::FALCON_512);
    let (connect, accept) = pair(&batch_client(&identity), &server(&[identity], None));
    tokio::try_join!(connect, accept).unwrap();
    assert_eq!(signer.calls(), 1);
}

#[tokio::test]
async fn each_client_gets_the_best_certificate_that_it_can_use() {
    let ca = Ca::new(Scheme::ECDSA_P256);
    let identities = [
        ca.issue(Scheme::RSA_PSS_SHA256),
        ca.issue_in_batch(Scheme::FALCON_512),
        ca.issue(Scheme::ML_DSA_44),
    ];
    for (offer, version, expected) in
        [(Offer::Batch, &TLS13, 1), (Offer::Plain, &TLS13, 2), (Offer::Batch, &TLS12, 0)]
    {
        let client = client(ca.certificate(), &[], offer, version);
        let presented =
            handshake(Turn::new(engine()), client, server(&identities, None)).await.unwrap();
        assert!(presented == identities[expected].chain[0].as_der(), "{offer:?}, {version:?}");
    }
}

#[test]
fn a_key_of_another_certificate_is_refused() {
    let mismatched =
        Identity { chain: identity(Scheme::ML_DSA_44).chain, ..identity(Scheme::ML_DSA_44) };
    Identities::new(&[mismatched], Offer::Batch).unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_https_example_serves_a_batch_client_and_curl() {
    let (identity, listener) =
        (identity(Scheme::ECDSA_P256), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (files, client, address) =
        (Files::of(&identity), batch_client(&identity), listener.local_addr().unwrap());
    tokio::spawn(https::serve(listener, identity));
    client
        .connect(NAME.try_into().unwrap(), tokio::net::TcpStream::connect(address).await.unwrap())
        .await
        .unwrap();

    let port = address.port();
    let args = format!(
        "-q -sS --noproxy * --cacert cert.pem --resolve {NAME}:{port}:127.0.0.1 https://{NAME}:{port}/"
    );
    let page = run(Command::new("curl").args(args.split(' ')).current_dir(files.path(""))).ok();
    assert_eq!(page, "1 handshakes were batched\n");
}
