//! Who gets which certificate and signature.

use std::io::Write;

use bsign_engine::Scheme;
use bsign_lanes::Lanes;
use bsign_rustls::Offer;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, kx_group};
use rustls::{HandshakeKind, NamedGroup};
use testkit::{Ca, Files, assert_mentions, openssl, run};

use crate::client::{Client, assert_echoes, echo};
use crate::server::Server;

fn every_scheme_is_batched_for_those_who_offer_and_plain_for_the_rest(stack: &str) {
    let emulated = [Scheme::FALCON_512, Scheme::FALCON_1024].map(|scheme| (scheme, "--fpemu"));
    for (scheme, args) in Scheme::ALL.iter().map(|&scheme| (scheme, "")).chain(emulated) {
        let server = Server::start(stack, scheme, &format!("--workers 2 {args}"));
        let (batch, plain) = (server.load(Offer::Batch, 32), server.load(Offer::Plain, 2));
        assert_eq!((batch.batched, plain.batched), (batch.completed, 0), "{scheme}");
        assert!(batch.trees < batch.batched, "{scheme}: every tree had one leaf");
        // The server's own counters agree with what the client saw.
        let counters =
            format!("stopped batched={} trees={} signer_failed=0", batch.batched, batch.trees);
        assert_mentions(&server.stop().stderr, &[&counters]);
    }
}

fn no_batch_and_the_tree_size_are_obeyed(stack: &str) {
    assert_eq!(
        Server::start(stack, Scheme::ML_DSA_44, "--no-batch").load(Offer::Batch, 8).batched,
        0
    );
    let report = Server::start(stack, Scheme::ML_DSA_44, "--tree-size 2 --signing-threads 2")
        .load(Offer::Batch, 64);
    assert!(report.batched == report.completed && report.mean_tree_size <= Some(2.0), "{report:?}");
}

fn a_small_queue_refuses_nothing_while_the_signer_keeps_up(stack: &str) {
    let report = Server::start(stack, Scheme::ECDSA_P256, "--workers 1 --queue-limit 8")
        .load(Offer::Batch, 128);
    assert_eq!(report.batched, report.completed);
}

fn a_tls12_client_that_lists_batch_codes_gets_a_plain_signature(stack: &str) {
    let mut server = Server::start(stack, Scheme::ECDSA_P256, "");
    server.client = Client::trusting(&server.trusted).tls12().build();
    assert_echoes(&mut server.connect());
    assert_mentions(&server.stop().stderr, &["stopped batched=0 "]);
}

fn a_client_gets_the_group_that_it_leads_with_and_needs_no_second_hello(stack: &str) {
    let mut server = Server::start(stack, Scheme::ED25519, "");
    let mut kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    for _ in 0..3 {
        let mut client = Client::trusting(&server.trusted);
        client.provider.kx_groups = kx_groups.clone();
        server.client = client.build();
        let mut stream = server.connect();
        assert_echoes(&mut stream);
        assert_eq!(
            stream.conn.negotiated_key_exchange_group().unwrap().name(),
            kx_groups[0].name()
        );
        assert_eq!(stream.conn.handshake_kind(), Some(HandshakeKind::Full));
        kx_groups.rotate_left(1);
    }
}

fn a_client_that_lacks_the_scheme_is_logged_with_its_name(stack: &str) {
    let mut server = Server::start(stack, Scheme::FALCON_512, "");
    let ran = run(&mut openssl(&server.files, &format!("s_client -connect {}", server.address)));
    ran.fails(1, &["handshake failure"]);
    let cause = if stack == "openssl" {
        "no suitable signature"
    } else {
        "peer is incompatible: NoSignatureSchemesInCommon"
    };
    server.process.word_after(&format!("scheme=falcon-512 cause=\"{cause}"));
}

fn sessions_resume_unless_that_is_turned_off(stack: &str) {
    for (args, expected) in [("", HandshakeKind::Resumed), ("--no-resumption", HandshakeKind::Full)]
    {
        let server = Server::start(stack, Scheme::ML_DSA_44, args);
        let [_first, second] = [(); 2].map(|()| {
            let mut stream = server.connect();
            assert_echoes(&mut stream);
            stream
        });
        assert_eq!(second.conn.handshake_kind(), Some(expected));
        assert!(server.connect().conn.early_data().is_none(), "a ticket allows early data");
    }
}

fn each_kind_of_client_gets_the_best_certificate_that_it_can_use(stack: &str) {
    let (ca, files) = (Ca::new(Scheme::ECDSA_P256), Files::empty());
    let identities = [
        ca.issue_in_batch(Scheme::FALCON_512),
        ca.issue(Scheme::ECDSA_P256),
        ca.issue(Scheme::RSA_PSS_SHA256),
        ca.issue(Scheme::ML_DSA_44),
    ];
    let mut args = "--listen 127.0.0.1:0".to_owned();
    for (number, identity) in identities.iter().enumerate() {
        files.write_identity(&number.to_string(), identity);
        args += &format!(" --cert {number}.pem --key {number}.key");
    }
    files.write("ca.pem", ca.certificate().to_pem());
    let server = Server::run(stack, files, &args, &ca.identity.chain);

    let client = || Client::trusting(&server.trusted);
    let mut only_rsa = client().tls12();
    only_rsa.provider.cipher_suites = vec![cipher_suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256];
    let plain = Client { offer: Offer::Plain, ..client() };
    for (client, expected) in [(client(), 0), (client().tls12(), 1), (only_rsa, 2), (plain, 3)] {
        let mut stream = client.build().connect(server.address);
        assert_echoes(&mut stream);
        let presented = &stream.conn.peer_certificates().unwrap()[0];
        assert!(presented[..] == *identities[expected].chain[0].as_der(), "not number {expected}");
    }
    let stock = format!("s_client -connect {} -CAfile ca.pem -verify_return_error", server.address);
    assert_mentions(&run(&mut openssl(&server.files, &stock)).ok(), &["signature type: ECDSA"]);
    assert_eq!(
        server.metric(r#"handshakes_total{outcome="batch",role="server",scheme="falcon-512"}"#),
        1.0
    );
    assert_mentions(&server.stop().stderr, &["stopped batched=1 "]);
}

/// The other end is rustls's own key exchange and its own verifier.
#[test]
fn stock_clients_that_arrive_together_share_lanes_and_a_lone_one_does_not_wait() {
    let groups = [kx_group::X25519, kx_group::X25519MLKEM768];
    for (scheme, group) in [Scheme::ECDSA_P256, Scheme::RSA_PSS_SHA256].into_iter().zip(groups) {
        let server = Server::start("rustls", scheme, "--workers 1 --no-resumption");
        let provider = CryptoProvider { kx_groups: vec![group], ..default_provider() };
        let client =
            Client { offer: Offer::Plain, provider, ..Client::trusting(&server.trusted) }.build();
        assert_echoes(&mut client.connect(server.address));
        assert_eq!(server.metric("lane_jobs_total"), 0.0);

        let mut streams: Vec<_> = (0..13).map(|_| client.connect(server.address)).collect();
        server.process.hold_still(|| {
            for (number, stream) in streams.iter_mut().enumerate() {
                let mut hello = Vec::new();
                stream.conn.write_tls(&mut hello).unwrap();
                if number == 0 {
                    let share = hello.windows(4).position(|it| it == [0, 0x1d, 0, 32]);
                    share.into_iter().for_each(|at| hello[at + 4..][..32].fill(0));
                }
                stream.sock.write_all(&hello).unwrap();
            }
        });
        let has_low_order_share = group.name() == NamedGroup::X25519;
        assert_eq!(echo(&mut streams[0]).is_err(), has_low_order_share);
        streams[1..].iter_mut().for_each(assert_echoes);
        // More than the key exchanges alone, so signatures too.
        assert_eq!(server.metric("lane_jobs_total") > 13.0, Lanes::detect().is_some());
    }
}

#[test]
fn the_default_stack_has_post_quantum_key_exchange() {
    let server = Server::start("", Scheme::ML_DSA_44, "");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    assert_eq!(
        stream.conn.negotiated_key_exchange_group().unwrap().name(),
        NamedGroup::X25519MLKEM768
    );
}

on_both_stacks! {
    every_scheme_is_batched_for_those_who_offer_and_plain_for_the_rest,
    no_batch_and_the_tree_size_are_obeyed,
    a_small_queue_refuses_nothing_while_the_signer_keeps_up,
    a_tls12_client_that_lists_batch_codes_gets_a_plain_signature,
    a_client_gets_the_group_that_it_leads_with_and_needs_no_second_hello,
    a_client_that_lacks_the_scheme_is_logged_with_its_name,
    sessions_resume_unless_that_is_turned_off,
    each_kind_of_client_gets_the_best_certificate_that_it_can_use,
}
