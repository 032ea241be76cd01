//! Our keys and signatures, checked by other people's code.

use bsign_engine::{KeyError, PublicKey, Scheme, SigningKey, Verifier, read_certificates};
use oqs::sig::{Algorithm, Sig};
use sha2::{Digest, Sha256, Sha512};
use testkit::{Ca, Files, assert_mentions, identity, key, key_der, openssl, run};

#[test]
fn ml_dsa_agrees_with_liboqs_in_both_directions() {
    for (scheme, algorithm) in [
        (Scheme::ML_DSA_44, Algorithm::MlDsa44),
        (Scheme::ML_DSA_65, Algorithm::MlDsa65),
        (Scheme::ML_DSA_87, Algorithm::MlDsa87),
    ] {
        let (ours, theirs) = (key(scheme), Sig::new(algorithm).unwrap());
        let signature = ours.sign_plain(b"ours").unwrap();
        let public_key = theirs.public_key_from_bytes(ours.public_key().as_bytes()).unwrap();
        theirs
            .verify(b"ours", theirs.signature_from_bytes(&signature).unwrap(), public_key)
            .unwrap();

        let (public_key, secret_key) = theirs.keypair().unwrap();
        let signature = theirs.sign(b"theirs", &secret_key).unwrap();
        PublicKey::new(scheme, public_key.as_ref())
            .verify_plain(b"theirs", signature.as_ref())
            .unwrap();
    }
}

#[test]
fn stock_openssl_verifies_a_root_that_is_rebuilt_from_the_format() {
    for (scheme, options) in [
        (Scheme::ECDSA_P256, " -digest sha256"),
        (Scheme::ECDSA_P384, " -digest sha384"),
        (Scheme::ED25519, ""),
        (
            Scheme::RSA_PSS_SHA256,
            " -digest sha256 -pkeyopt rsa_padding_mode:pss -pkeyopt rsa_pss_saltlen:32",
        ),
    ] {
        let identity = identity(scheme);
        let signature = identity.key.sign_batch(&["message"]).unwrap().signature(0);
        let n = scheme.node_len();
        let (id, blind, root_signature) =
            (&signature[1..][..n], &signature[1 + n..][..n], &signature[1 + 2 * n..]);
        let leaf = [id, &[0; 6], blind, b"message"].concat();
        let root =
            if n == 16 { Sha256::digest(leaf).to_vec() } else { Sha512::digest(leaf).to_vec() };
        let code = scheme.batch_code().to_be_bytes();

        let files = Files::of(&identity);
        files.write(
            "message",
            [&[b' '; 64], &b"bsign batch root v1\0"[..], &code, id, &root[..n], &[0]].concat(),
        );
        files.write("signature", root_signature);
        let args = format!(
            "pkeyutl -verify -rawin -in message -sigfile signature -inkey key.pem{options}"
        );
        run(&mut openssl(&files, &args)).ok();
    }
}

#[test]
fn stock_openssl_accepts_our_certificates_strictly() {
    for &scheme in Scheme::ALL.iter().filter(|scheme| !scheme.is_post_quantum()) {
        let ca = Ca::new(scheme);
        let files = Files::of(&ca.issue(scheme));
        files.write("ca.pem", ca.certificate().to_pem());
        let args = "verify -x509_strict -check_ss_sig -purpose sslserver -verify_hostname localhost -CAfile ca.pem cert.pem";
        assert_mentions(&run(&mut openssl(&files, args)).ok(), &["OK"]);
    }
}

#[test]
fn stock_openssl_certificates_verify() {
    for algorithm in ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-256"] {
        let files = Files::empty();
        let args = format!(
            "req -x509 -nodes -subj /CN=x -keyout key.pem -out cert.pem -newkey {algorithm}"
        );
        run(&mut openssl(&files, &args)).ok();
        let certificate = read_certificates(files.path("cert.pem")).unwrap().remove(0);
        let own_key = certificate.public_key().unwrap();
        certificate.verify_signature(own_key).unwrap();
        assert!(certificate.verify_signature(key(own_key.scheme()).public_key()).is_err());
    }
}

#[test]
fn emulated_floats_make_ordinary_falcon_signatures() {
    for scheme in [Scheme::FALCON_512, Scheme::FALCON_1024] {
        let der = key_der(scheme);
        let (native, emulated) =
            (SigningKey::from_der(&der), SigningKey::from_der_with_emulated_floats(&der));
        let signature = emulated.unwrap().sign_batch(&["message"]).unwrap().signature(0);
        Verifier::shared().verify(native.unwrap().public_key(), b"message", &signature).unwrap();
    }
    let refused = SigningKey::from_der_with_emulated_floats(&key_der(Scheme::ED25519));
    assert_eq!(refused.unwrap_err(), KeyError::NoFloatingPoint(Scheme::ED25519));
}

#[test]
fn falcon_takes_zero_padding_to_one_length_only() {
    for (scheme, padded_len) in [(Scheme::FALCON_512, 666), (Scheme::FALCON_1024, 1280)] {
        let key = key(scheme);
        let mut signatures = std::iter::repeat_with(|| key.sign_plain(b"message").unwrap());
        let signature = signatures.find(|signature| signature.len() < padded_len - 1).unwrap();
        for (len, filler, is_valid) in [(0, 0, true), (0, 1, false), (-1, 0, false), (1, 0, false)]
        {
            let mut padded = signature.clone();
            padded.resize(padded_len.saturating_add_signed(len), filler);
            assert_eq!(key.public_key().verify_plain(b"message", &padded).is_ok(), is_valid);
        }
    }
}

#[test]
fn the_table_is_the_documented_one() {
    let page = include_str!("../../docs/format.md");
    for scheme in Scheme::ALL {
        let (batch, plain, n) = (scheme.batch_code(), scheme.plain_code(), scheme.node_len());
        assert_mentions(page, &[&format!("| `{scheme}` | {batch:#06X} | {plain:#06X} | {n} |")]);
    }
}
