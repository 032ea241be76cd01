//! Which certificates a client accepts. The OpenSSL patch's tests run whole handshakes with it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bsign_engine::{Certificate, Identity, Scheme, Template};
use bsign_rustls::{Offer, ServerVerifier};
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{CertificateDer, UnixTime};
use testkit::{Ca, DAY, NAME, assert_mentions, identity};

fn verifier(trusted: &Certificate) -> ServerVerifier {
    ServerVerifier::new(std::slice::from_ref(trusted), Offer::Batch).unwrap()
}

fn verdict(verifier: &ServerVerifier, server: &Identity, name: &str, now: SystemTime) -> String {
    let chain: Vec<CertificateDer<'_>> =
        server.chain.iter().map(|each| each.as_der().into()).collect();
    let now = UnixTime::since_unix_epoch(now.duration_since(UNIX_EPOCH).unwrap());
    format!(
        "{:?}",
        verifier.verify_server_cert(&chain[0], &chain[1..], &name.try_into().unwrap(), &[], now)
    )
}

#[test]
fn names_and_dates_are_checked_under_a_ca_and_under_a_pin() {
    let (ca, now) = (Ca::new(Scheme::FALCON_512), SystemTime::now());
    let server = ca.issue_in_batch(Scheme::ML_DSA_44);
    for trusted in [ca.certificate(), &server.chain[0]] {
        for (name, time, expected) in [
            (NAME, now, "Ok("),
            ("other.example", now, "NotValidForName"),
            (NAME, now + 2 * DAY, "Expired"),
            (NAME, now - Duration::from_secs(3600), "NotValidYet"),
        ] {
            assert_mentions(&verdict(&verifier(trusted), &server, name, time), &[expected]);
        }
    }
}

#[test]
fn a_pin_may_be_a_ca_and_go_without_its_name_but_a_ca_may_not_waive_names() {
    let (ca, now) = (Ca::new(Scheme::ED25519), SystemTime::now());
    let verifier = verifier(ca.certificate()).without_pinned_names();
    assert_mentions(&verdict(&verifier, &ca.identity, "any.example", now), &["Ok("]);
    assert_mentions(
        &verdict(&verifier, &ca.issue(Scheme::ED25519), "any.example", now),
        &["NotValidForName"],
    );
    assert_mentions(&verdict(&verifier, &identity(Scheme::ED25519), NAME, now), &["UnknownIssuer"]);
}

#[test]
fn a_pinned_server_cannot_issue() {
    let pinned = identity(Scheme::ED25519);
    let mut server = identity(Scheme::ED25519);
    let template = Template::end_entity(&["victim.example"], DAY).unwrap();
    server.chain = vec![
        template.issued_by(&pinned.chain[0], server.key.public_key()).sign(&pinned.key).unwrap(),
    ];
    let verdict =
        verdict(&verifier(&pinned.chain[0]), &server, "victim.example", SystemTime::now());
    assert_mentions(&verdict, &["UnknownIssuer"]);
}

#[test]
fn a_client_that_offers_no_batch_scheme_takes_no_batch_signed_certificate() {
    let ca = Ca::new(Scheme::ML_DSA_44);
    let plain = ServerVerifier::new(&ca.identity.chain, Offer::Plain).unwrap();
    let check = |server| verdict(&plain, &server, NAME, SystemTime::now());
    assert_mentions(&check(ca.issue(Scheme::ED25519)), &["Ok("]);
    assert_mentions(&check(ca.issue_in_batch(Scheme::ED25519)), &["UnsupportedSignatureAlgorithm"]);
}
