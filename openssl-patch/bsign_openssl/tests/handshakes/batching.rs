//! Handshakes are really batched, in every scheme and on both sides.

use std::sync::Arc;
use std::thread;

use bsign_engine::Scheme;
use bsign_openssl::BatchConnection;
use bsign_rustls::{Identities, Offer};
use openssl::ssl::{Ssl, SslFiletype, SslStream};
use rustls::server::WebPkiClientVerifier;
use rustls::{HandshakeKind, RootCertStore, ServerConfig, ServerConnection};
use testkit::{Ca, Files, Hold, counted, eventually, identity};

use crate::peers::*;

#[test]
fn rustls_clients_get_batch_or_plain_as_they_offer() {
    for &scheme in Scheme::ALL {
        let (engine, identity) = (engine(), identity(scheme));
        let server = context(Some(&engine), &[&identity]).build();
        for (offer, expected) in [(Offer::Batch, Some(scheme)), (Offer::Plain, None)] {
            let config = rustls_config(&identity.chain[0], offer, &rustls::version::TLS13);
            for chunk in [1, usize::MAX] {
                let (near, far) = wire_in_chunks(chunk);
                let pair = Pair {
                    client: Rustls::client(&config, near),
                    server: Patched::server(&server, far),
                };
                assert_eq!(pair.completed(&engine).server.batched(), (expected, None), "{scheme}");
            }
        }
        assert_eq!(engine.counters().signed, 2);
    }
}

/// SLH-DSA-SHA2-128f makes this the test of signatures beyond 16 KiB too.
#[test]
fn patched_peers_authenticate_each_other_in_batches_or_plainly() {
    assert!(Scheme::SLH_DSA_SHA2_128F.max_plain_len() > 16 << 10);
    for &scheme in Scheme::ALL {
        let (engine, ours, theirs) = (engine(), identity(scheme), identity(scheme));
        for (client_engine, expected) in [(Some(&engine), Some(scheme)), (None, None)] {
            let client = trusting(context(client_engine, &[&ours]), &theirs.chain[0]).build();
            let server = trusting(context(Some(&engine), &[&theirs]), &ours.chain[0]).build();
            let pair = Pair::patched(&client, &server).completed(&engine);
            assert_eq!(pair.client.batched(), (expected, expected), "{scheme}");
            assert_eq!(pair.server.batched(), (expected, expected), "{scheme}");
        }
        assert_eq!(engine.counters().signed, 2);
    }
}

#[test]
fn the_two_stacks_batch_in_both_directions_in_either_role() {
    let (ca, provider) = (Ca::new(Scheme::ML_DSA_44), Offer::Batch.provider());
    let mut roots = RootCertStore::empty();
    roots.add(ca.certificate().as_der().into()).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
        .build()
        .unwrap();
    for &scheme in Scheme::ALL {
        let (engine, both) = (engine(), (Some(scheme), Some(scheme)));
        let patched =
            trusting(context(Some(&engine), &[&ca.issue(scheme)]), ca.certificate()).build();
        let identities =
            Arc::new(Identities::new(&[ca.issue_in_batch(scheme)], Offer::Batch).unwrap());

        let mut client = (*batch_client(ca.certificate())).clone();
        client.client_auth_cert_resolver = identities.clone();
        assert_eq!(
            Pair::rustls(&client.into(), &patched).completed(&engine).server.batched(),
            both
        );

        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions();
        let server = server
            .unwrap()
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(identities);
        let ((near, end), connection) =
            (wire(), ServerConnection::new(server.into()).unwrap().into());
        let mut client = Patched::client(&patched, near);
        assert_eq!(finish(&mut client, &mut Rustls { connection, end }, &engine), BOTH_DONE);
        assert_eq!(client.batched(), both);
    }
}

#[test]
fn keys_that_openssl_loads_by_itself_are_batched() {
    for &scheme in Scheme::ALL {
        let (engine, identity) = (engine(), identity(scheme));
        let (files, mut server) = (Files::of(&identity), context(Some(&engine), &[]));
        server.set_certificate_chain_file(files.path("cert.pem")).unwrap();
        server.set_private_key_file(files.path("key.pem"), SslFiletype::PEM).unwrap();
        let pair =
            Pair::rustls(&batch_client(&identity.chain[0]), &server.build()).completed(&engine);
        assert_eq!(pair.server.batched().0, Some(scheme));
    }
}

#[test]
fn with_the_signer_held_64_handshakes_on_8_threads_make_one_root_signature() {
    for &scheme in Scheme::ALL {
        let (engine, (identity, signer)) = (engine(), counted(scheme));
        let (client, server) =
            (batch_client(&identity.chain[0]), context(Some(&engine), &[&identity]).build());
        let hold = Hold::new(&engine);
        let start_one = |()| {
            let mut pair = Pair::rustls(&client, &server);
            assert_eq!(pair.hello(), State::WantsSignature);
            engine.flush();
            // Asking again must not submit again.
            assert_eq!(pair.server.step(), State::WantsSignature);
            pair
        };
        let pairs = thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| [(); 8].map(start_one)))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(engine.counters().queued, 64);
        hold.release();

        for pair in pairs.into_iter().flatten() {
            eventually("the callback fires", || pair.server.wakes.count() == 1);
            assert_eq!(pair.completed(&engine).server.batched().0, Some(scheme));
        }
        assert_eq!((signer.calls(), engine.counters().largest_tree), (1, 64), "{scheme}");
    }
}

#[test]
fn with_the_signer_held_64_client_certificates_make_one_root_signature() {
    let (engine, (ours, signer), theirs) =
        (engine(), counted(Scheme::FALCON_512), identity(Scheme::ED25519));
    let client = trusting(context(Some(&engine), &[&ours]), &theirs.chain[0]).build();
    let server_engine = crate::peers::engine();
    let server = trusting(context(Some(&server_engine), &[&theirs]), &ours.chain[0]).build();
    let hold = Hold::new(&engine);
    let pairs = [(); 64].map(|()| {
        let mut pair = Pair::patched(&client, &server);
        assert_eq!(pair.hello(), State::WantsSignature);
        server_engine.flush();
        assert_eq!(
            (pair.server.step(), pair.client.step()),
            (State::WantsInput, State::WantsSignature)
        );
        engine.flush();
        pair
    });
    hold.release();
    for pair in pairs {
        assert_eq!(pair.completed(&engine).server.batched().1, Some(Scheme::FALCON_512));
    }
    assert_eq!(signer.calls(), 1);
}

#[test]
fn without_a_callback_the_handshake_blocks_for_its_root() {
    let (engine, (identity, signer)) = (engine(), counted(Scheme::ML_DSA_44));
    let (near, far) = wire();
    let mut client = Rustls::client(&batch_client(&identity.chain[0]), near);
    let mut server =
        SslStream::new(Ssl::new(&context(Some(&engine), &[&identity]).build()).unwrap(), far)
            .unwrap();
    client.step();
    assert_eq!(server.accept().unwrap_err().code(), openssl::ssl::ErrorCode::WANT_READ);
    assert_eq!(client.step(), State::Done);
    server.accept().unwrap();
    assert_eq!((server.ssl().batch_scheme(), signer.calls()), (Some(Scheme::ML_DSA_44), 1));
}

#[test]
fn a_hello_retry_request_still_ends_in_a_batch() {
    let (engine, identity) = (engine(), identity(Scheme::ML_DSA_44));
    let mut server = context(Some(&engine), &[&identity]);
    server.set_groups_list("P-256").unwrap();
    let pair = Pair::rustls(&batch_client(&identity.chain[0]), &server.build()).completed(&engine);
    assert_eq!(
        pair.client.connection.handshake_kind(),
        Some(HandshakeKind::FullWithHelloRetryRequest)
    );
    assert_eq!(pair.server.batched().0, Some(Scheme::ML_DSA_44));
}

#[test]
fn a_resumed_session_signs_nothing() {
    let (engine, (identity, signer)) = (engine(), counted(Scheme::FALCON_512));
    let mut client = (*batch_client(&identity.chain[0])).clone();
    client.resumption = Default::default();
    let (client, server) = (client.into(), context(Some(&engine), &[&identity]).build());
    let [_first, second] = [(); 2].map(|()| Pair::rustls(&client, &server).completed(&engine));
    assert_eq!(second.client.connection.handshake_kind(), Some(HandshakeKind::Resumed));
    assert_eq!((second.server.batched().0, signer.calls()), (None, 1));
}
