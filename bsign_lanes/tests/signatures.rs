//! Signatures from every lane, checked by the engine's own libraries.

use std::collections::HashSet;

use bsign_engine::{KeyType, Scheme, SigningKey};
use bsign_lanes::{LANES, Lanes, P256Key, RsaKey};

type Signatures = [Option<Vec<u8>>; LANES];

/// Lanes take three keys in turn, so that a mix-up between them shows.
fn check_every_filling<K>(
    key_type: KeyType,
    rounds: usize,
    load: impl Fn(&[u8]) -> Option<K>,
    sign: impl Fn(&[(&K, &[u8])]) -> Signatures,
) {
    let keys = [(); 3].map(|()| key_type.generate().unwrap());
    let keys = keys.map(|der| (load(&der).unwrap(), SigningKey::from_der(&der).unwrap()));
    let mut seen = HashSet::new();
    for filled in (1..=LANES).cycle().take(rounds * LANES) {
        let messages: Vec<_> = (0..filled).map(|lane| vec![lane as u8; 40 * lane]).collect();
        let jobs: Vec<_> =
            keys.iter().cycle().zip(&messages).map(|(key, it)| (&key.0, &it[..])).collect();
        for (lane, signature) in sign(&jobs).into_iter().enumerate() {
            assert_eq!(signature.is_some(), lane < filled);
            if let Some(signature) = signature {
                keys[lane % 3].1.public_key().verify_plain(&messages[lane], &signature).unwrap();
                assert!(seen.insert(signature[..32].to_vec()), "a nonce or a salt was used twice");
            }
        }
    }
}

/// Enough of them that some r and s start with a zero byte.
#[test]
fn p256() {
    let Some(lanes) = testkit::only_with_lanes(Lanes::detect()) else { return };
    check_every_filling(Scheme::ECDSA_P256.into(), 100, P256Key::from_pkcs8, |it| {
        lanes.sign_p256(it)
    });
}

#[test]
fn rsa_of_each_size() {
    let Some(lanes) = testkit::only_with_lanes(Lanes::detect()) else { return };
    for size in ["rsa-2048", "rsa-3072", "rsa-4096"] {
        check_every_filling(size.parse().unwrap(), 2, RsaKey::from_pkcs8, |it| lanes.sign_rsa(it));
    }
}

#[test]
fn other_keys_are_left_to_the_portable_libraries() {
    let files = testkit::Files::empty();
    let args = "genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2560 -out key.pem";
    testkit::run(&mut testkit::openssl(&files, args)).ok();
    for der in [
        bsign_engine::read_key(files.path("key.pem")).unwrap(),
        testkit::key_der(Scheme::ECDSA_P384),
    ] {
        assert!(RsaKey::from_pkcs8(&der).is_none() && P256Key::from_pkcs8(&der).is_none());
    }
}

/// The other tests pass without running where there are no lanes. This one says when that is right.
#[test]
fn lanes_are_there_if_the_build_and_the_cpu_have_them() {
    let has_ifma = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains("avx512ifma");
    let is_wanted = cfg!(feature = "crypto-mb") && std::env::var_os("BSIGN_LANES").is_none();
    assert_eq!(Lanes::detect().is_some(), has_ifma && is_wanted);
}
