//! Post-quantum and batch-signed certificates, checked by the patch and by webpki.

use bsign_engine::{Certificate, Identity, Scheme};
use bsign_rustls::Offer;
use openssl::ssl::SslContextBuilder;
use rustls::version::{TLS12, TLS13};
use testkit::Ca;

use crate::peers::*;

/// Where a patched client and a rustls client end up.
fn verdicts(identity: &Identity, trusted: &Certificate) -> [State; 2] {
    let engine = engine();
    let server = context(Some(&engine), &[identity]).build();
    let patched = trusting(context(Some(&engine), &[]), trusted).build();
    let [patched, _] = Pair::patched(&patched, &server).finish(&engine);
    let [rustls, _] = Pair::rustls(&batch_client(trusted), &server).finish(&engine);
    [patched, rustls]
}

fn assert_bad_signature(verdicts: [State; 2]) {
    verdicts[0].assert_failed(&["certificate verify failed"]);
    verdicts[1].assert_failed(&["BadSignature"]);
}

fn with_last_byte_changed(mut identity: Identity) -> Identity {
    let mut der = identity.chain[0].as_der().to_vec();
    *der.last_mut().unwrap() ^= 0x80;
    identity.chain[0] = Certificate::from_der(der).unwrap();
    identity
}

#[test]
fn plain_and_batch_signed_certificates_of_every_scheme_verify_unless_damaged() {
    for &scheme in Scheme::ALL {
        let ca = Ca::new(scheme);
        for identity in [ca.issue(Scheme::ED25519), ca.issue_in_batch(Scheme::ED25519)] {
            identity.chain[0].verify_signature(ca.identity.key.public_key()).unwrap();
            assert_eq!(verdicts(&identity, ca.certificate()), BOTH_DONE, "{scheme}");
            assert_bad_signature(verdicts(&with_last_byte_changed(identity), ca.certificate()));
        }
    }
}

#[test]
fn a_chain_may_mix_schemes_and_forms() {
    let root = Ca::new(Scheme::SLH_DSA_SHA2_128F);
    let identity =
        root.intermediate(Scheme::ML_DSA_65, "Issuing").issue_in_batch(Scheme::FALCON_512);
    assert_eq!(verdicts(&identity, root.certificate()), BOTH_DONE);
}

#[test]
fn another_ca_of_the_same_name_is_refused() {
    let identity = Ca::new(Scheme::ML_DSA_44).issue_in_batch(Scheme::ED25519);
    assert_bad_signature(verdicts(&identity, Ca::new(Scheme::ML_DSA_44).certificate()));
}

#[test]
fn the_security_level_and_a_stock_context_refuse_what_they_should() {
    let refuses = |client: SslContextBuilder, ca: &Ca, identity: Identity, reason: &str| {
        let (engine, client) = (engine(), trusting(client, ca.certificate()).build());
        let mut pair = Pair::patched(&client, &context(Some(&engine), &[&identity]).build());
        pair.finish(&engine)[0].assert_failed(&["certificate verify failed"]);
        testkit::assert_mentions(
            pair.client.stream.ssl().verify_result().error_string(),
            &[reason],
        );
    };
    let (classical, post_quantum) = (Ca::new(Scheme::ECDSA_P256), Ca::new(Scheme::ML_DSA_44));
    refuses(stock(), &classical, classical.issue_in_batch(Scheme::ED25519), "signature failure");
    refuses(stock(), &post_quantum, post_quantum.issue(Scheme::ED25519), "signature failure");

    let mut strict = context(Some(&engine()), &[]);
    strict.set_security_level(4);
    strict.set_groups_list("P-384").unwrap();
    refuses(strict, &post_quantum, post_quantum.issue_in_batch(Scheme::ML_DSA_65), "too weak");
}

#[test]
fn given_a_choice_only_a_batch_peer_in_tls13_is_sent_a_batch_signed_certificate() {
    let (engine, ca) = (engine(), Ca::new(Scheme::ED25519));
    let (batch_signed, plain) =
        (ca.issue_in_batch(Scheme::ECDSA_P256), ca.issue(Scheme::RSA_PSS_SHA256));
    let server = context(Some(&engine), &[&batch_signed, &plain]).build();
    for (offer, version, expected) in [
        (Offer::Batch, &TLS13, &batch_signed),
        (Offer::Plain, &TLS13, &plain),
        (Offer::Batch, &TLS12, &plain),
    ] {
        let pair = Pair::rustls(&rustls_config(ca.certificate(), offer, version), &server)
            .completed(&engine);
        assert_eq!(
            *pair.client.connection.peer_certificates().unwrap()[0],
            *expected.chain[0].as_der()
        );
    }
}

#[test]
fn a_certificate_that_the_peer_cannot_use_is_no_choice() {
    let (engine, pinned) = (engine(), Ca::new(Scheme::ED25519).issue_in_batch(Scheme::ECDSA_P256));
    let server = context(Some(&engine), &[&pinned, &testkit::identity(Scheme::ML_DSA_44)]).build();
    Pair::rustls(&rustls_config(&pinned.chain[0], Offer::Plain, &TLS12), &server)
        .completed(&engine);
}
