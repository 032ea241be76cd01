//! The signature format: published vectors, every tree shape, and every damaged byte.

use bsign_engine::{
    Malformed, PublicKey, Rejected, Scheme, SignError, Signature, SigningKey, Verifier,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;
use testkit::key;

fn vectors() -> Value {
    serde_json::from_str(include_str!("vectors/batch-signatures.json")).unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn messages(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("message {number}")).collect()
}

#[test]
fn valid_vectors_verify() {
    let vectors = vectors();
    let pkcs8_prefix = hex::decode("302e020100300506032b657004220420").unwrap();
    let ed25519 =
        SigningKey::from_der(&[pkcs8_prefix, bytes(&vectors["ed25519_seed"])].concat()).unwrap();
    assert_eq!(ed25519.public_key().as_bytes(), bytes(&vectors["ed25519_public_key"]));

    let trees = vectors["trees"].as_array().unwrap();
    assert_eq!(trees.len(), 7);
    for tree in trees {
        let scheme = tree["scheme"].as_str().unwrap().parse().unwrap();
        // The vectors of the randomised schemes stop at the root message, so it is signed here.
        let signer = if scheme == Scheme::ED25519 { ed25519.clone() } else { key(scheme) };
        let root_signature = signer.sign_plain(&bytes(&tree["root_message"])).unwrap();
        if scheme == Scheme::ED25519 {
            assert_eq!(root_signature, bytes(&tree["root_signature"]));
        }
        for (index, proof) in tree["proofs"].as_object().unwrap() {
            let message = bytes(&tree["messages"][index.parse::<usize>().unwrap()]);
            let signature = [bytes(proof), root_signature.clone()].concat();
            Verifier::with_capacity(0).verify(signer.public_key(), &message, &signature).unwrap();
        }
    }
}

#[test]
fn invalid_vectors_fail_even_under_a_cached_root() {
    let vectors = vectors();
    let (key, message) =
        (bytes(&vectors["ed25519_public_key"]), bytes(&vectors["invalid"]["message"]));
    let key = PublicKey::new(Scheme::ED25519, &key);
    let tree = &vectors["trees"][2];
    let warm = Verifier::default();
    warm.verify(
        key,
        &message,
        &[bytes(&tree["proofs"]["2"]), bytes(&tree["root_signature"])].concat(),
    )
    .unwrap();

    let invalid = vectors["invalid"]["signatures"].as_object().unwrap();
    assert_eq!(invalid.len(), 12);
    for (name, signature) in invalid {
        let verdict = Verifier::with_capacity(0).verify(key, &message, &bytes(signature));
        let expected = match name.as_str() {
            "empty" | "cut inside the path" => Malformed::Truncated.into(),
            "height above 24" | "a plain signature" => Malformed::TreeTooHigh.into(),
            "index bits above the height" => Malformed::IndexBeyondTree.into(),
            "no root signature" => Malformed::NoRootSignature.into(),
            _ => Rejected::BadSignature(Scheme::ED25519),
        };
        assert_eq!(verdict, Err(expected), "{name}");
        assert_eq!(warm.verify(key, &message, &bytes(signature)), verdict, "{name}");
    }
}

#[test]
fn every_tree_shape_verifies_for_every_node_size() {
    for scheme in [Scheme::ED25519, Scheme::ML_DSA_65, Scheme::ML_DSA_87] {
        let (key, verifier) = (key(scheme), Verifier::default());
        for count in 1..=257 {
            let messages = messages(count);
            let batch = key.sign_batch(&messages).unwrap();
            for (index, message) in messages.iter().enumerate() {
                let signature = batch.signature(index);
                verifier.verify(key.public_key(), message.as_bytes(), &signature).unwrap();
                let parsed = Signature::parse(scheme, &signature).unwrap();
                assert_eq!(
                    (1 << parsed.height(), parsed.index() as usize),
                    (count.next_power_of_two(), index)
                );
            }
        }
    }
}

fn assert_every_byte_matters(key: &SigningKey, count: usize, index: usize) {
    let (verifier, public_key) = (Verifier::default(), key.public_key());
    let messages = messages(count);
    let (message, signature) =
        (messages[index].as_bytes(), key.sign_batch(&messages).unwrap().signature(index));
    // With the root cached, a cache that overlooked any part would say yes below.
    verifier.verify(public_key, message, &signature).unwrap();

    let damaged = |bytes: &[u8], at: usize| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1 << ((at + count) % 8);
        bytes
    };
    for at in 0..signature.len() {
        let verdict = verifier.verify(public_key, message, &damaged(&signature, at));
        assert!(verdict.is_err(), "{}, {count} leaves, byte {at}", key.scheme());
    }
    for at in 0..message.len() {
        assert!(verifier.verify(public_key, &damaged(message, at), &signature).is_err());
    }
    let other_key = damaged(public_key.as_bytes(), 9);
    assert!(
        verifier.verify(PublicKey::new(key.scheme(), &other_key), message, &signature).is_err()
    );
    assert!(verifier.verify(public_key, message, &signature[..signature.len() - 1]).is_err());
    assert!(verifier.verify(public_key, message, &[&signature[..], &[1]].concat()).is_err());
}

#[test]
fn any_changed_byte_fails_in_every_tree_shape() {
    let key = key(Scheme::ED25519);
    (1..=257).for_each(|count| assert_every_byte_matters(&key, count, count - 1));
}

#[test]
fn any_changed_byte_fails_in_every_scheme() {
    Scheme::ALL.iter().for_each(|&scheme| assert_every_byte_matters(&key(scheme), 5, 2));
}

#[test]
fn proofs_have_the_documented_sizes() {
    let key = key(Scheme::ED25519);
    for (count, proof_len) in [(1, 33), (32, 114), (256, 162), (257, 179), (70_000, 308)] {
        let messages = messages(count);
        let signature = key.sign_batch(&messages).unwrap().signature(count - 1);
        assert_eq!(signature.len(), proof_len + 64);
        Verifier::shared()
            .verify(key.public_key(), messages[count - 1].as_bytes(), &signature)
            .unwrap();
    }
}

#[test]
fn empty_and_oversized_batches_are_refused() {
    #[derive(Clone)]
    struct Empty;
    impl AsRef<[u8]> for Empty {
        fn as_ref(&self) -> &[u8] {
            &[]
        }
    }
    for count in [0, bsign_engine::MAX_TREE_SIZE + 1] {
        let outcome = key(Scheme::ED25519).sign_batch(&vec![Empty; count]);
        assert_eq!(outcome.unwrap_err(), SignError::BatchSize(count));
    }
}

#[test]
fn equal_messages_share_no_id_or_blind() {
    let key = key(Scheme::ED25519);
    let [first, second] = [(); 2].map(|()| key.sign_batch(&["same"; 2]).unwrap());
    let (id, blind) = (2..18, 18..34);
    assert_ne!(first.signature(0)[id.clone()], second.signature(0)[id]);
    assert_ne!(first.signature(0)[blind.clone()], first.signature(1)[blind]);
}

#[test]
fn a_plain_and_a_batch_signature_never_pass_for_each_other() {
    let key = key(Scheme::ECDSA_P256);
    let batch = key.sign_batch(&["message"]).unwrap();
    assert!(key.public_key().verify_plain(b"message", batch.root_signature()).is_err());
    assert!(
        Verifier::shared()
            .verify(key.public_key(), b"message", &key.sign_plain(b"message").unwrap())
            .is_err()
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn arbitrary_input_is_refused_without_a_panic(
        scheme in prop::sample::select(Scheme::ALL),
        height in 0..26u8,
        rest in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 0..1000),
        key in prop::collection::vec(any::<u8>(), 0..100),
    ) {
        let signature = [vec![height], rest].concat();
        prop_assert!(Verifier::shared().verify(PublicKey::new(scheme, &key), b"", &signature).is_err());
    }
}
