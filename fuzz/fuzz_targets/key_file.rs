//! No key, certificate or CRL file panics or hangs the loader.

#![no_main]

use bsign_engine::{Identity, SigningKey, read_key, read_revocation_lists};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let _ = read_revocation_lists(&file);
    match Identity::load(&file, &file) {
        Ok(identity) => assert_eq!(identity.chain[0].public_key(), Ok(identity.key.public_key())),
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control));
            let _ = read_key(&file).map(|der| SigningKey::from_der(&der));
        }
    }
});
