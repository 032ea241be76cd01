//! Key and certificate files, as people really save them.

use std::fs::File;

use bsign_engine::{
    Certificate, Identity, MAX_FILE_LEN, Scheme, SigningKey, read_certificates, read_key,
};
use der::Encode;
use der::asn1::OctetStringRef;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use testkit::{Ca, Files, assert_mentions, identity, key_der, openssl, run};

fn load(files: &Files, cert: &str, key: &str) -> Result<Identity, String> {
    Identity::load(files.path(cert), files.path(key)).map_err(|error| error.to_string())
}

fn ders(chain: &[Certificate]) -> Vec<&[u8]> {
    chain.iter().map(Certificate::as_der).collect()
}

fn with_two_intermediates() -> Identity {
    let scheme = Scheme::ECDSA_P256;
    Ca::new(scheme).intermediate(scheme, "Upper").intermediate(scheme, "Lower").issue(scheme)
}

#[test]
fn every_scheme_loads_what_it_saved() {
    for &scheme in Scheme::ALL {
        let saved = identity(scheme);
        let loaded = load(&Files::of(&saved), "cert.pem", "key.pem").unwrap();
        assert_eq!(loaded.key.public_key(), saved.key.public_key());
        loaded.chain[0].verify_signature(loaded.key.public_key()).unwrap();
    }
}

#[test]
fn untidy_text_gives_the_same_result() {
    let saved = with_two_intermediates();
    let files = Files::of(&saved);
    let clean = files.read("key.pem") + &files.read("cert.pem");
    let utf16 = [0xFEFF].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
    let variants: [(&str, Vec<u8>); 16] = [
        ("key and chain in one file", clean.clone().into()),
        ("chain first", (files.read("cert.pem") + &files.read("key.pem")).into()),
        ("CRLF", clean.replace('\n', "\r\n").into()),
        ("CR", clean.replace('\n', "\r").into()),
        ("byte-order mark", format!("\u{feff}{clean}").into()),
        ("UTF-16", utf16.collect()),
        ("indented", format!("    {}", clean.replace('\n', "\n\t  ")).into()),
        ("trailing spaces", clean.replace('\n', "  \n").into()),
        ("blank lines", clean.replace('\n', "\n\n").into()),
        ("on one line", clean.replace('\n', " ").into()),
        ("joined without a newline", clean.replace("-----\n-----", "----------").trim_end().into()),
        (
            "text between blocks",
            clean.replace("-----BEGIN", "Bag Attributes\n  id: 1 -- é\n-----BEGIN").into(),
        ),
        ("an old copy commented out", format!("# {}\n{clean}", clean.replace('\n', "\n# ")).into()),
        ("each with its byte-order mark", clean.replace("-----BEGIN", "\u{feff}-----BEGIN").into()),
        (
            "a remark behind the key",
            clean
                .replacen("KEY-----\n-----B", "KEY-----\n# Proc-Type: 4,ENCRYPTED\n-----B", 1)
                .into(),
        ),
        ("a Latin-1 title", [b"Cl\xe9 priv\xe9e\n", clean.as_bytes()].concat()),
    ];
    for (name, contents) in variants {
        files.write("both.pem", contents);
        let loaded =
            load(&files, "both.pem", "both.pem").unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(ders(&loaded.chain), ders(&saved.chain), "{name}");
        assert_eq!(loaded.key.public_key(), saved.key.public_key(), "{name}");
    }
}

#[test]
fn der_pkcs1_and_sec1_give_the_same_result() {
    for (scheme, conversions) in [
        (
            Scheme::RSA_PSS_SHA256,
            &["rsa -traditional", "rsa -traditional -outform DER", "pkey -text"][..],
        ),
        (
            Scheme::ECDSA_P256,
            &["ec", "ec -outform DER", "ec -no_public", "pkcs8 -topk8 -nocrypt -outform DER"],
        ),
        (Scheme::ECDSA_P384, &["ec", "ec -conv_form compressed"]),
        (Scheme::ED25519, &["pkey -outform DER"]),
    ] {
        let saved = identity(scheme);
        let files = Files::of(&saved);
        run(&mut openssl(&files, "x509 -in cert.pem -outform DER -out cert.der")).ok();
        for conversion in conversions {
            run(&mut openssl(&files, &format!("{conversion} -in key.pem -out other"))).ok();
            let loaded = load(&files, "cert.der", "other")
                .unwrap_or_else(|error| panic!("{conversion}: {error}"));
            assert_eq!(loaded.key.public_key(), saved.key.public_key());
        }
    }
    let files = Files::empty();
    run(&mut openssl(&files, "ecparam -genkey -name prime256v1 -out with-parameters.pem")).ok();
    SigningKey::from_der(&read_key(files.path("with-parameters.pem")).unwrap()).unwrap();
}

#[test]
fn an_unusable_key_gets_its_file_cause_and_mend() {
    let files = Files::of(&identity(Scheme::ECDSA_P256));
    let decrypt = ["encrypted", "openssl pkey"];
    for (command, mentions) in [
        ("pkey -in key.pem -aes128 -passout pass:secret", &decrypt[..]),
        ("ec -in key.pem -aes128 -passout pass:secret", &decrypt),
        ("pkcs8 -topk8 -in key.pem -outform DER -passout pass:secret", &decrypt),
        ("pkcs12 -export -in cert.pem -inkey key.pem -passout pass:", &["openssl pkcs12"]),
        ("pkey -in key.pem -pubout", &["no private key", "PUBLIC KEY"]),
        ("x509 -in cert.pem", &["no private key", "CERTIFICATE"]),
        ("x509 -in cert.pem -outform DER", &["no private key", "a certificate"]),
        ("ec -in key.pem -param_enc explicit", &["not supported", "without a name"]),
        (
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521",
            &["1.3.132.0.35", "not supported", "ecdsa-p256"],
        ),
        ("genpkey -algorithm ED448", &["1.3.101.113", "not supported"]),
        ("genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:1024", &["2048"]),
        ("genpkey -algorithm ED25519", &["does not belong", "CN=localhost", "cert.pem"]),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256", &["does not belong"]),
    ] {
        run(&mut openssl(&files, &format!("{command} -out bad.key"))).ok();
        assert_mentions(
            &load(&files, "cert.pem", "bad.key").unwrap_err(),
            &[&["bad.key"], mentions].concat(),
        );
    }
}

#[test]
fn a_damaged_file_gets_its_name_and_cause_and_is_never_quoted() {
    let files = Files::of(&identity(Scheme::RSA_PSS_SHA256));
    let key = files.read("key.pem");
    let secret = key.lines().nth(9).unwrap();
    for (contents, cause) in [
        (String::new(), "empty"),
        ("not a key".into(), "neither DER nor PEM"),
        (key[..key.len() / 2].into(), "no complete END line"),
        (key.replace(secret, &format!("{secret}*")), "base64"),
        (key.replace(secret, ""), "not a PKCS#8"),
        (key.replace(secret, &secret.chars().rev().collect::<String>()), "damaged"),
        (key.replace("END PRIVATE", "END PUBLIC"), "lines differ"),
        (key.replacen("KEY-----", "KEY", 1), "PEM block 1"),
        (key.repeat(2), "2 private keys"),
    ] {
        files.write("bad.key", contents);
        let message = load(&files, "cert.pem", "bad.key").unwrap_err();
        assert_mentions(&message, &["bad.key", cause]);
        assert!(!message.contains(&secret[..12]));
    }
    assert_mentions(
        &load(&files, "cert.pem", "missing.key").unwrap_err(),
        &["missing.key", "No such file"],
    );
    assert_mentions(&load(&files, "cert.pem", ".").unwrap_err(), &["Is a directory"]);
    assert!(!load(&files, "cert.pem", "new\nline").unwrap_err().contains('\n'));
}

#[test]
fn an_unusable_certificate_gets_its_file_cause_and_mend() {
    let files = Files::of(&with_two_intermediates());
    run(&mut openssl(&files, "x509 -in cert.pem -addtrust serverAuth -out trusted.pem")).ok();
    run(&mut openssl(&files, "req -new -key key.pem -subj /CN=x -out request.pem")).ok();
    run(&mut openssl(&files, "ec -in key.pem -conv_form compressed -out short.key")).ok();
    run(&mut openssl(&files, "req -x509 -key short.key -subj /CN=x -out compressed.pem")).ok();
    run(&mut openssl(
        &files,
        "pkcs12 -export -in cert.pem -inkey key.pem -passout pass: -out a.pfx",
    ))
    .ok();
    run(&mut openssl(&files, "crl2pkcs7 -nocrl -certfile cert.pem -out a.p7b")).ok();
    let chain = files.read("cert.pem");
    files.write("cut.pem", &chain[..chain.len() - 60]);
    files.write("relabelled.pem", files.read("key.pem").replace("PRIVATE KEY", "CERTIFICATE"));
    for (name, cause) in [
        ("trusted.pem", "openssl x509 -in"),
        ("request.pem", "only \"CERTIFICATE REQUEST\""),
        ("key.pem", "only \"PRIVATE KEY\""),
        ("compressed.pem", "-conv_form uncompressed"),
        ("a.pfx", "openssl pkcs12"),
        ("a.p7b", "openssl pkcs7"),
        ("cut.pem", "PEM block 3"),
        ("relabelled.pem", "certificate 1 is not valid X.509"),
    ] {
        assert_mentions(&load(&files, name, "key.pem").unwrap_err(), &[name, cause]);
    }
}

#[test]
fn a_chain_out_of_order_is_caught_by_name() {
    let saved = with_two_intermediates();
    let files = Files::of(&saved);
    let load_in_order = |order: &[usize]| {
        files.write(
            "chain.pem",
            order.iter().map(|&at| saved.chain[at].to_pem()).collect::<String>(),
        );
        load(&files, "chain.pem", "key.pem")
    };
    let leaf_last = load_in_order(&[2, 1, 0]).unwrap_err();
    assert_mentions(&leaf_last, &["chain.pem", "out of order", "certificate 3", "CN=localhost"]);
    let swapped = load_in_order(&[0, 2, 1]).unwrap_err();
    assert_mentions(
        &swapped,
        &["chain.pem", "certificate 2, \"CN=Upper\"", "\"CN=Lower\" should come next"],
    );
    load_in_order(&[0, 0, 1, 2]).unwrap();
}

/// RFC 9881, section 6.
#[test]
fn ml_dsa_loads_as_seed_expanded_or_both_and_refuses_a_mixture() {
    use aws_lc_rs::encoding::AsRawBytes;
    use aws_lc_rs::signature::{KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};

    let octets = |bytes: &[u8]| OctetStringRef::new(bytes).unwrap().to_der().unwrap();
    let from_inner = |inner: Vec<u8>| {
        let inner = OctetStringRef::new(&inner).unwrap();
        SigningKey::from_der(
            &pkcs8::PrivateKeyInfoRef::new(Scheme::ML_DSA_44.key_algorithm(), inner)
                .to_der()
                .unwrap(),
        )
    };
    let both = |seed: &[u8], expanded: &[u8]| {
        der::Any::new(der::Tag::Sequence, [octets(seed), octets(expanded)].concat())
            .unwrap()
            .to_der()
            .unwrap()
    };
    let seed = [7; 32];
    let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &seed).unwrap();
    let mut expanded = pair.private_key().as_raw_bytes().unwrap().as_ref().to_vec();

    for inner in [[&[0x80, 32], &seed[..]].concat(), octets(&expanded), both(&seed, &expanded)] {
        assert_eq!(from_inner(inner).unwrap().public_key().as_bytes(), pair.public_key().as_ref());
    }
    assert_mentions(
        &from_inner(both(&[8; 32], &expanded)).unwrap_err().to_string(),
        &["ml-dsa-44", "do not agree"],
    );
    expanded[70] ^= 1;
    from_inner(octets(&expanded)).unwrap_err();
}

#[test]
fn a_key_whose_public_half_is_wrong_is_refused() {
    for scheme in [Scheme::FALCON_512, Scheme::SLH_DSA_SHA2_128F] {
        let (mut der, other) = (key_der(scheme).to_vec(), key_der(scheme));
        let tail = der.len() - 14;
        der[tail..].copy_from_slice(&other[tail..]);
        assert_mentions(
            &SigningKey::from_der(&der).unwrap_err().to_string(),
            &[scheme.name(), "do not match"],
        );
    }
}

#[test]
fn huge_and_endless_files_are_refused_and_large_bundles_are_read() {
    let files = Files::of(&identity(Scheme::ED25519));
    File::create(files.path("huge")).unwrap().set_len(1 << 40).unwrap();
    for path in [files.path("huge"), "/dev/zero".into()] {
        assert_mentions(&read_key(path).unwrap_err().to_string(), &["larger than 16 MiB"]);
    }
    let count = MAX_FILE_LEN / files.read("cert.pem").len();
    let bundle = files.write("bundle.pem", files.read("cert.pem").repeat(count));
    assert_eq!(read_certificates(bundle).unwrap().len(), count);
}

#[test]
fn a_damaged_byte_never_panics_or_yields_a_key_that_cannot_sign() {
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() };
    for scheme in [
        Scheme::ECDSA_P256,
        Scheme::ED25519,
        Scheme::RSA_PSS_SHA256,
        Scheme::ML_DSA_44,
        Scheme::FALCON_512,
    ] {
        let der = key_der(scheme);
        let damage = |(at, flip): (usize, u8)| {
            let mut der = der.to_vec();
            der[at] ^= flip;
            if let Ok(key) = SigningKey::from_der(&der) {
                prop_assert!(
                    key.public_key().verify_plain(b"m", &key.sign_plain(b"m").unwrap()).is_ok()
                );
            }
            Ok(())
        };
        TestRunner::new(config.clone())
            .run(&(prop_oneof![0..40usize, 0..der.len()], 1..=255u8), damage)
            .unwrap();
    }
}
