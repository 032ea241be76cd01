//! No input panics the signature parser, and no change to a good signature verifies.

#![no_main]

use std::sync::LazyLock;

use bsign_engine::{KeyType, Scheme, Signature, SigningKey, Verifier};

/// Ed25519, because its signatures have one encoding.
static SIGNED: LazyLock<(SigningKey, Vec<u8>)> = LazyLock::new(|| {
    let key = SigningKey::from_der(&KeyType::from(Scheme::ED25519).generate().unwrap()).unwrap();
    let signature = key.sign_batch(&["message"; 300]).unwrap().signature(258);
    (key, signature)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for &scheme in Scheme::ALL {
        if let Ok(parsed) = Signature::parse(scheme, input) {
            let height = usize::from(parsed.height());
            let proof_len = 1 + height.div_ceil(8) + (2 + height) * scheme.node_len();
            assert!(height <= 24 && parsed.index() >> height == 0);
            assert!(input.len() > proof_len && parsed.root_signature() == &input[proof_len..]);
        }
    }

    let (key, good) = &*SIGNED;
    let mut changed = good.clone();
    changed.resize(good.len().max(input.len()), 0);
    changed.iter_mut().zip(input).for_each(|(byte, flip)| *byte ^= flip);
    for signature in [input, &changed] {
        let verdict = Verifier::shared().verify(key.public_key(), b"message", signature);
        assert_eq!(verdict.is_ok(), signature == good);
    }
});
