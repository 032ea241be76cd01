//! A rustls server that signs as it is told to, against both of our verifiers.

use std::fmt;
use std::sync::Arc;

use bsign_engine::{Identity, Scheme, SigningKey};
use bsign_rustls::Offer;
use rustls::sign::{CertifiedKey, Signer, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ServerConfig, ServerConnection, SignatureAlgorithm, SignatureScheme, SupportedProtocolVersion,
};
use testkit::identity;

use crate::peers::*;

type Sign = fn(&SigningKey, &[u8]) -> Vec<u8>;

#[derive(Clone)]
struct Obedient(SigningKey, u16, Sign);

impl fmt::Debug for Obedient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl rustls::sign::SigningKey for Obedient {
    fn choose_scheme(&self, _: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(self.clone()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Obedient {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        Ok(self.2(&self.0, message))
    }

    fn scheme(&self) -> SignatureScheme {
        self.1.into()
    }
}

const HONEST: Sign = |key, message| key.sign_batch(&[b"other", message]).unwrap().signature(1);
const P256: u16 = 0xFFD0;

/// Where the client and the server end up: first with the patched client, then with rustls.
fn outcomes(
    offer: Offer,
    version: &'static SupportedProtocolVersion,
    code: u16,
    sign: Sign,
) -> [[State; 2]; 2] {
    let (engine, Identity { chain, key, .. }) = (engine(), identity(Scheme::ECDSA_P256));
    let certified = CertifiedKey::new(
        vec![chain[0].as_der().to_vec().into()],
        Arc::new(Obedient(key, code, sign)),
    );
    let config = ServerConfig::builder_with_provider(offer.provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(config.with_cert_resolver(Arc::new(SingleCertAndKey::from(certified))));
    let against = |client: &mut dyn Peer, end| {
        let mut server =
            Rustls { connection: ServerConnection::new(config.clone()).unwrap().into(), end };
        finish(client, &mut server, &engine)
    };
    let patched =
        trusting(context((offer == Offer::Batch).then_some(&engine), &[]), &chain[0]).build();
    let ((near, far), (rustls_near, rustls_far)) = (wire(), wire());
    [
        against(&mut Patched::client(&patched, near), far),
        against(
            &mut Rustls::client(&rustls_config(&chain[0], offer, version), rustls_near),
            rustls_far,
        ),
    ]
}

#[track_caller]
fn assert_alert(outcomes: &[[State; 2]], alert: &str) {
    outcomes.iter().for_each(|[_, server]| server.assert_failed(&["AlertReceived", alert]));
}

#[test]
fn an_honest_batch_signature_from_another_stack_is_accepted() {
    assert_eq!(outcomes(Offer::Batch, &TLS13, P256, HONEST), [BOTH_DONE; 2]);
}

#[test]
fn a_signature_that_fails_is_a_decrypt_error_that_names_the_scheme() {
    let wrong: [Sign; 6] = [
        |key, _| HONEST(key, b"another handshake"),
        |key, message| key.sign_plain(message).unwrap(),
        |_, message| HONEST(&testkit::key(Scheme::ECDSA_P256), message),
        |key, message| HONEST(key, message)[..50].into(),
        |key, message| [HONEST(key, message), vec![0; 30_000]].concat(),
        |_, _| Vec::new(),
    ];
    for sign in wrong {
        let outcomes = outcomes(Offer::Batch, &TLS13, P256, sign);
        assert_alert(&outcomes, "DecryptError");
        outcomes[0][0].assert_failed(&["bad signature", "scheme=batch-ecdsa-p256"]);
    }
}

#[test]
fn a_batch_code_that_was_not_offered_is_an_illegal_parameter() {
    let outcomes = outcomes(Offer::Plain, &TLS13, P256, HONEST);
    assert_alert(&outcomes, "IllegalParameter");
    outcomes[0][0].assert_failed(&["scheme=batch-ecdsa-p256"]);
}

#[test]
fn a_batch_code_below_tls13_is_an_illegal_parameter() {
    assert_alert(&outcomes(Offer::Batch, &TLS12, P256, HONEST), "IllegalParameter");
}

#[test]
fn a_batch_code_of_another_algorithm_is_refused() {
    for other in [Scheme::ECDSA_P384, Scheme::ML_DSA_44] {
        let [patched, rustls] = outcomes(Offer::Batch, &TLS13, other.batch_code(), HONEST);
        patched[0].assert_failed(&[&format!("scheme=batch-{other}")]);
        rustls[0].assert_failed(&["UnsupportedSignatureAlgorithmForPublicKey"]);
    }
}
