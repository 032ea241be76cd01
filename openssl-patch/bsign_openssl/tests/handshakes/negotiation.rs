//! When a handshake is batched, and when it falls back to plain TLS.

use std::sync::Arc;

use bsign_engine::{Identity, Scheme};
use bsign_rustls::{Offer, ServerVerifier};
use openssl::ssl::{SslContextBuilder, SslFiletype, SslVersion};
use rustls::SignatureScheme;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::server::Acceptor;
use testkit::{Ca, Files, identity, run};

use crate::peers::*;

/// The `signature_algorithms` of a ClientHello, as rustls reads them.
fn offered(client: SslContextBuilder) -> Vec<u16> {
    let ((near, mut far), mut acceptor) = (wire(), Acceptor::default());
    Patched::client(&client.build(), near).step();
    while acceptor.read_tls(&mut far).is_ok() {}
    let accepted = acceptor.accept().unwrap().unwrap();
    accepted.client_hello().signature_schemes().iter().map(|&code| code.into()).collect()
}

fn batch_schemes(codes: &[u16]) -> Vec<Scheme> {
    codes.iter().rev().filter_map(|&code| Scheme::from_batch_code(code)).collect()
}

/// A client that lists exactly `codes`, and can verify those that it knows.
fn listing(codes: &[u16], ca: &Ca) -> Arc<rustls::ClientConfig> {
    let known = Offer::Batch.algorithms();
    let entry = |&code: &u16| {
        let code = SignatureScheme::from(code);
        (code, known.mapping.iter().find(|entry| entry.0 == code).unwrap_or(&known.mapping[0]).1)
    };
    let mapping = codes.iter().map(entry).collect::<Vec<_>>().leak();
    // Reachable for LeakSanitizer.
    static LEAKED: std::sync::Mutex<Vec<WebPkiSupportedAlgorithms>> =
        std::sync::Mutex::new(Vec::new());
    let signature_verification_algorithms = WebPkiSupportedAlgorithms { all: known.all, mapping };
    LEAKED.lock().unwrap().push(signature_verification_algorithms);

    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let provider = rustls::crypto::CryptoProvider { signature_verification_algorithms, ..provider };
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ca.certificate().as_der().into()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(provider.into());
    Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

#[test]
fn the_default_offer_has_every_scheme_in_at_most_32_entries() {
    let codes = offered(context(Some(&engine()), &[]));
    assert_eq!(batch_schemes(&codes), Scheme::ALL);
    assert!(Scheme::ALL.iter().all(|scheme| codes.contains(&scheme.plain_code())));
    assert!(codes.len() <= 32, "{codes:04x?}");

    let verifier = ServerVerifier::new(&[], Offer::Batch).unwrap();
    assert!(
        rustls::client::danger::ServerCertVerifier::supported_verify_schemes(&verifier).len() <= 32
    );
}

#[test]
fn without_a_batchtls_ctx_or_tls13_the_offer_is_that_of_stock_openssl() {
    let stock_1_1_1 = [
        0x0403, 0x0503, 0x0603, 0x0807, 0x0808, 0x0809, 0x080a, 0x080b, 0x0804, 0x0805, 0x0806,
        0x0401, 0x0501, 0x0601, 0x0303, 0x0203, 0x0301, 0x0201, 0x0302, 0x0202, 0x0402, 0x0502,
        0x0602,
    ];
    assert_eq!(offered(stock()), stock_1_1_1);
    let mut tls12 = context(Some(&engine()), &[]);
    tls12.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
    assert_eq!(offered(tls12), stock_1_1_1);
    assert_eq!(batch_schemes(&offered(context(None, &[]))), []);
}

#[test]
fn local_policy_binds_the_offer() {
    let mut listed = context(Some(&engine()), &[]);
    listed.set_sigalgs_list("ml-dsa-65:ECDSA+SHA256:rsa_pss_rsae_sha384").unwrap();
    assert_eq!(offered(listed), [0x0905, 0x0403, 0x0805, 0xFFD5, 0xFFD0]);

    let mut strict = context(Some(&engine()), &[]);
    strict.set_security_level(4);
    let at_least_192_bits =
        [Scheme::ECDSA_P384, Scheme::ML_DSA_65, Scheme::ML_DSA_87, Scheme::FALCON_1024];
    assert_eq!(batch_schemes(&offered(strict)), at_least_192_bits);
}

#[test]
fn local_policy_binds_the_signer() {
    let (engine, identity) = (engine(), identity(Scheme::RSA_PSS_SHA256));
    let mut server = context(Some(&engine), &[&identity]);
    server.set_sigalgs_list("rsa_pss_rsae_sha384").unwrap();
    let pair = Pair::rustls(&batch_client(&identity.chain[0]), &server.build()).completed(&engine);
    assert_eq!(pair.server.batched().0, None);
}

#[test]
fn a_batch_code_alone_selects_a_certificate_and_wins_wherever_it_stands() {
    let (engine, ca) = (engine(), Ca::new(Scheme::ED25519));
    let identities = [Scheme::RSA_PSS_SHA256, Scheme::FALCON_512].map(|scheme| ca.issue(scheme));
    let server = context(Some(&engine), &identities.each_ref()).build();
    for (codes, expected) in [
        (&[0xFFD7][..], Some(Scheme::FALCON_512)),
        (&[0x0806, 0x0805, 0xFFD3], Some(Scheme::RSA_PSS_SHA256)),
        (&[0x0804, 0xFFD7], Some(Scheme::FALCON_512)),
        // A peer with other experimental code points, or with batch codes for other keys.
        (&[0xFFF3, 0xFE0B, 0xFFD0, 0x0804], None),
    ] {
        let pair = Pair::rustls(&listing(codes, &ca), &server).completed(&engine);
        assert_eq!(pair.server.batched().0, expected, "{codes:04x?}");
    }
    let plain_only = context(None, &identities.each_ref()).build();
    Pair::rustls(&listing(&[0xFFD7, 0x0403], &ca), &plain_only)
        .hello()
        .assert_failed(&["no suitable signature"]);
}

#[test]
fn tls12_is_plain_for_servers_and_clients() {
    for &scheme in Scheme::ALL.iter().filter(|scheme| !scheme.is_post_quantum()) {
        let (engine, identity) = (engine(), identity(scheme));
        let certificate = &identity.chain[0];
        // This client lists the batch codes, although it speaks only TLS 1.2.
        let client = rustls_config(certificate, Offer::Batch, &rustls::version::TLS12);
        Pair::rustls(&client, &context(Some(&engine), &[&identity]).build()).completed(&engine);

        let mut server = trusting(context(Some(&engine), &[&identity]), certificate);
        server.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
        let client = trusting(context(Some(&engine), &[&identity]), certificate).build();
        assert_eq!(
            Pair::patched(&client, &server.build()).completed(&engine).server.batched(),
            (None, None)
        );
        assert_eq!(engine.counters().signed, 0);
    }
}

#[test]
fn post_quantum_keys_are_for_tls13_and_a_batchtls_ctx_only() {
    let (engine, ours, theirs) =
        (engine(), identity(Scheme::ML_DSA_44), identity(Scheme::ECDSA_P256));
    let tls12 = rustls_config(&ours.chain[0], Offer::Batch, &rustls::version::TLS12);
    Pair::rustls(&tls12, &context(Some(&engine), &[&ours]).build())
        .hello()
        .assert_failed(&["no shared cipher"]);

    let mut server = trusting(context(Some(&engine), &[&theirs]), &ours.chain[0]);
    server.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
    let [_, server] =
        Pair::patched(&context(Some(&engine), &[&ours]).build(), &server.build()).finish(&engine);
    server.assert_failed(&["did not return a certificate"]);

    let mut without = stock();
    bsign_openssl::BatchContext::set_identity(&mut without, &ours).unwrap();
    Pair::rustls(&batch_client(&ours.chain[0]), &without.build())
        .hello()
        .assert_failed(&["no suitable signature"]);
}

#[test]
fn a_key_that_no_scheme_uses_is_plain() {
    for algorithm in ["ec -pkeyopt ec_paramgen_curve:P-521", "rsa:1024", "rsa-pss", "ed448"] {
        let (engine, files) = (engine(), Files::empty());
        let args = format!(
            "req -x509 -nodes -subj /CN=x -keyout key.pem -out cert.pem -newkey {algorithm}"
        );
        run(&mut testkit::openssl(&files, &args)).ok();
        let mut server = context(Some(&engine), &[]);
        server.set_certificate_chain_file(files.path("cert.pem")).unwrap();
        server.set_private_key_file(files.path("key.pem"), SslFiletype::PEM).unwrap();
        let pair =
            Pair::patched(&context(Some(&engine), &[]).build(), &server.build()).completed(&engine);
        assert_eq!(pair.client.batched(), (None, None), "{algorithm}");
    }
}

#[test]
fn a_key_of_another_certificate_is_refused() {
    for scheme in [Scheme::ML_DSA_44, Scheme::ECDSA_P256] {
        let (ours, other) = (identity(scheme), identity(scheme));
        for mismatched in [
            Identity { chain: other.chain, ..ours.clone() },
            Identity { key: other.key.clone(), ..ours.clone() },
            Identity { key: other.key, key_der: None, ..ours },
        ] {
            bsign_openssl::BatchContext::set_identity(&mut stock(), &mismatched).unwrap_err();
        }
    }
}
