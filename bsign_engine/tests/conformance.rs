//! Keys and certificates made by the IETF's LAMPS group, OpenSSL 3.5 and Bouncy Castle.
//! `make conformance DATA=DIR` runs these; docs/testing.md says where the files come from.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use bsign_engine::{
    Certificate, Identity, PublicKey, Scheme, SigningKey, Verifier, read_certificates, read_key,
};
use testkit::assert_mentions;

fn data(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("BSIGN_DATA").expect("run `make conformance DATA=DIR`"))
        .join("keys")
        .join(name)
}

fn files_ending(directory: &str, suffix: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(data(directory)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.to_str().unwrap().ends_with(suffix)).collect()
}

fn self_signed(path: &Path, last_day: &str) -> Certificate {
    let certificate = read_certificates(path).unwrap().remove(0);
    let key = certificate.public_key().unwrap();
    certificate.verify_signature(key).unwrap();
    assert!(certificate.may_issue());
    let end = der::DateTime::from_system_time(*certificate.validity().end()).unwrap();
    assert!(end.to_string().starts_with(last_day), "{path:?} ends on {end}");

    let mut damaged = certificate.as_der().to_vec();
    let in_signature = damaged.len() - 100;
    damaged[in_signature] ^= 1;
    Certificate::from_der(damaged).unwrap().verify_signature(key).unwrap_err();
    certificate
}

fn signs_for(certificate: &Path, key: &Path) -> Identity {
    let identity = Identity::load(certificate, key).unwrap();
    let signature = identity.key.sign_batch(&["one", "two"]).unwrap().signature(1);
    Verifier::shared().verify(identity.chain[0].public_key().unwrap(), b"two", &signature).unwrap();
    identity
}

#[test]
fn lamps_keys_give_their_public_keys_and_certificates() {
    let ml_dsa_forms = ["-seed", "-expanded", "-both"];
    for (name, extension, forms, last_day) in [
        ("ML-DSA-44", "crt", &ml_dsa_forms[..], "2040-01-29"),
        ("ML-DSA-87", "crt", &ml_dsa_forms, "2040-01-29"),
        ("id-slh-dsa-sha2-128s", "pem", &[""], "2034-10-14"),
    ] {
        let certificate = data(&format!("lamps/{name}.{extension}"));
        self_signed(&certificate, last_day);
        let spki = pem::parse(fs::read(data(&format!("lamps/{name}.pub"))).unwrap()).unwrap();
        for form in forms {
            let identity = signs_for(&certificate, &data(&format!("lamps/{name}{form}.priv")));
            assert_eq!(PublicKey::from_spki(spki.contents()), Ok(identity.key.public_key()));
        }
    }
}

#[test]
fn inconsistent_lamps_keys_are_refused() {
    for number in 1..=3 {
        let der = read_key(data(&format!("lamps/bad-ML-DSA-44-{number}.priv"))).unwrap();
        assert_mentions(
            &SigningKey::from_der(&der).unwrap_err().to_string(),
            &["ml-dsa-44", "do not agree"],
        );
    }
}

#[test]
fn openssl_keys_match_their_certificates() {
    let (certificates, mut keys) =
        (files_ending("openssl", "_ta.der"), files_ending("openssl", "_priv.der"));
    assert_eq!((certificates.len(), keys.len()), (5, 11));
    for path in &certificates {
        let scheme = self_signed(path, "2125-03-15").public_key().unwrap().scheme();
        let is_its_key = |key: &mut PathBuf| {
            key.file_name().unwrap().to_str().unwrap().starts_with(scheme.name())
        };
        keys.extract_if(.., is_its_key).for_each(|key| drop(signs_for(path, &key)));
    }
    assert_eq!(keys, [] as [PathBuf; 0]);
}

#[test]
fn bouncy_castle_falcon_certificates_verify() {
    let new_year_2027 = UNIX_EPOCH + Duration::from_secs(1_798_761_600);
    for (name, scheme, key_len) in [
        ("falcon-512-1.3.9999.3.11", Scheme::FALCON_512, 897),
        ("falcon-1024-1.3.9999.3.14", Scheme::FALCON_1024, 1793),
    ] {
        let certificate = self_signed(&data(&format!("bouncycastle/{name}_ta.der")), "2027-07-20");
        let key = certificate.public_key().unwrap();
        assert_eq!((key.scheme(), key.as_bytes().len()), (scheme, key_len));
        assert!(certificate.validity().contains(&new_year_2027));
    }
}
