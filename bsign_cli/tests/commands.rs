//! The `bsign` command, as a user runs it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bsign_engine::{Scheme, Signature};
use testkit::{Files, Ran, assert_mentions, identity, openssl, run};

const BSIGN: &str = env!("CARGO_BIN_EXE_bsign");

fn bsign(files: &Files, args: &str) -> Ran {
    run(Command::new(BSIGN).args(args.split(' ')).current_dir(files.path("")))
}

fn bsign_in_64_mib(files: &Files, args: &str) -> Ran {
    let mut command = Command::new("prlimit");
    command.args(["--data=67108864", BSIGN]).args(args.split(' ')).current_dir(files.path(""));
    run(command.env("RAYON_NUM_THREADS", "2"))
}

/// A key, its certificate, and the files a, b and c with their signatures.
fn signed() -> Files {
    let files = Files::of(&identity(Scheme::ML_DSA_44));
    ["a", "b", "c"].into_iter().for_each(|name| drop(files.write(name, name)));
    bsign(&files, "sign --key key.pem a b c").ok();
    files
}

#[test]
fn every_key_type_signs_files_as_one_tree() {
    let rsa = ["rsa-2048", "RSA-3072", "rsa-4096"].map(|name| (name, Scheme::RSA_PSS_SHA256));
    for (name, scheme) in Scheme::ALL.iter().map(|&scheme| (scheme.name(), scheme)).chain(rsa) {
        let files = Files::empty();
        files.write("full.txt", "contents");
        files.write("empty", "");
        bsign(&files, &format!("keygen --scheme {name} --name localhost --out new/keys")).ok();
        bsign(&files, "sign --key new/keys/key.pem full.txt empty").ok();
        assert_eq!(
            bsign(&files, "verify --cert new/keys/cert.pem full.txt empty").ok(),
            "verified 2 of 2\n"
        );

        let bsigs = ["full.txt.bsig", "empty.bsig"].map(|name| fs::read(files.path(name)).unwrap());
        assert_eq!(bsigs[0][..2], scheme.batch_code().to_be_bytes());
        let [first, second] =
            bsigs.each_ref().map(|bsig| Signature::parse(scheme, &bsig[2..]).unwrap());
        assert_eq!(first.root_signature(), second.root_signature());
        if let Some(bits) = name
            .split_once('-')
            .filter(|_| scheme == Scheme::RSA_PSS_SHA256)
            .map(|(_, bits)| bits)
            .and_then(|bits| bits.parse::<usize>().ok())
        {
            assert_eq!(first.root_signature().len() * 8, bits);
        }
    }
}

#[test]
fn a_file_signature_is_over_the_documented_message() {
    let files = signed();
    run(&mut openssl(&files, "dgst -sha512 -binary -out digest b")).ok();
    let message =
        [&[b' '; 64], &b"bsign file v1\0"[..], &fs::read(files.path("digest")).unwrap()].concat();
    let certificates = bsign_engine::read_certificates(files.path("cert.pem")).unwrap();
    let signature = &fs::read(files.path("b.bsig")).unwrap()[2..];
    bsign_engine::Verifier::shared()
        .verify(certificates[0].public_key().unwrap(), &message, signature)
        .unwrap();
}

#[test]
fn keygen_writes_a_private_key_and_an_end_entity_certificate() {
    let files = Files::empty();
    bsign(&files, "keygen --scheme ecdsa-p256 --name *.example.org --name ::1 --out .").ok();
    assert_eq!(fs::metadata(files.path("key.pem")).unwrap().permissions().mode() & 0o777, 0o600);
    let text = run(&mut openssl(&files, "x509 -in cert.pem -noout -text")).ok();
    assert_mentions(&text, &["CA:FALSE", "DNS:*.example.org", "IP Address:0:0:0:0:0:0:0:1"]);
}

#[test]
fn keygen_never_overwrites_and_leaves_nothing_when_it_refuses() {
    for existing in ["key.pem", "cert.pem"] {
        let files = Files::empty();
        files.write(existing, "precious");
        bsign(&files, "keygen --scheme ed25519 --name localhost --out .")
            .fails(2, &[existing, "already exists"]);
        assert_eq!(
            (files.read(existing).as_str(), fs::read_dir(files.path("")).unwrap().count()),
            ("precious", 1)
        );
    }
    let files = Files::empty();
    bsign(&files, "keygen --scheme dilithium2 --name a --out out")
        .fails(2, &["dilithium2", "ml-dsa-44", "rsa-2048"]);
    bsign(&files, "keygen --scheme ed25519 --name a,O=b --out out")
        .fails(2, &["a,O=b", "not a DNS name"]);
    bsign(&files, "keygen --scheme ed25519 --name a --days 4000000 --out out")
        .fails(2, &["too long"]);
    assert!(!files.path("out").exists());
}

#[test]
fn verify_names_each_bad_file_and_its_cause() {
    let files = signed();
    let good = fs::read(files.path("a.bsig")).unwrap();
    for (bsig, status, cause) in [
        (fs::read(files.path("b.bsig")).unwrap(), 1, "does not verify"),
        (good[..20].into(), 1, "ends early"),
        (Vec::new(), 1, "ends early"),
        ([&[0xFF, 0xD7], &good[2..]].concat(), 1, "is falcon-512 but the key is ml-dsa-44"),
        (b"-----BEGIN".into(), 1, "0x2D2D, is unknown"),
        (vec![0; 70_000], 2, "longer than"),
    ] {
        files.write("a.bsig", bsig);
        let ran = bsign(&files, "verify --cert cert.pem a b");
        ran.fails(status, &["a.bsig", cause]);
        assert_eq!(ran.stdout, "verified 1 of 2\n");
    }
    bsign(&files, "verify --cert cert.pem b.bsig").fails(2, &["not its .bsig"]);
    files.write("b", "changed");
    bsign(&files, "verify --cert cert.pem b c").fails(1, &["b.bsig", "b has changed"]);
    fs::remove_file(files.path("c.bsig")).unwrap();
    bsign(&files, "verify --cert cert.pem b c").fails(2, &["b.bsig", "c.bsig", "No such file"]);
}

#[test]
fn a_wrong_key_or_certificate_is_named() {
    let files = signed();
    files.write("other.pem", identity(Scheme::ML_DSA_44).chain[0].to_pem());
    bsign(&files, "verify --cert other.pem a")
        .fails(1, &["a.bsig", "other.pem is not the signer's"]);
    bsign(&files, "verify --cert key.pem a").fails(2, &["key.pem", "no certificate"]);
    bsign(&files, "sign --key cert.pem a").fails(2, &["cert.pem", "no private key"]);
    bsign(&files, "sign --key missing.pem a").fails(2, &["missing.pem", "No such file"]);
}

#[test]
fn sign_changes_nothing_if_an_input_is_unusable() {
    let files = signed();
    let before = fs::read(files.path("a.bsig")).unwrap();
    bsign(&files, "sign --key key.pem a missing .")
        .fails(2, &["missing: No such file", "Is a directory"]);
    bsign(&files, "sign --key key.pem a a.bsig").fails(2, &["a.bsig", "replaced"]);
    bsign(&files, "sign --key key.pem a evil\n\x1b[2J").fails(2, &["evil\\n\\u{1b}[2J"]);
    assert_eq!(fs::read(files.path("a.bsig")).unwrap(), before);
}

#[test]
fn a_list_may_be_saved_untidily() {
    let files = signed();
    files.write("two words é", "text");
    let utf16 = "\u{feff}a\r\ntwo words é\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for list in ["a\ntwo words é".into(), "\u{feff}a\r\n\r\n  \r\ntwo words é\r\n".into(), utf16]
    {
        files.write("list", Vec::<u8>::into_boxed_slice(list));
        assert_mentions(
            &bsign(&files, "sign --key key.pem --from list b").ok(),
            &["signed 3 files"],
        );
        assert_eq!(bsign(&files, "verify --cert cert.pem --from list").ok(), "verified 2 of 2\n");
    }
    let key_by_mistake = bsign(&files, "sign --key key.pem --from key.pem");
    assert_eq!(
        key_by_mistake.stderr,
        "bsign: error: key.pem: it is not a list of paths in UTF-8\n"
    );
    files.write("list", "\n");
    bsign(&files, "verify --cert cert.pem --from list").fails(2, &["list", "names no file"]);
    files.write("list", " a \n");
    bsign(&files, "verify --cert cert.pem --from list").ok();
    files.write(" a ", "a file of exactly that name");
    bsign(&files, "verify --cert cert.pem --from list").fails(2, &[" a .bsig"]);
}

#[test]
fn a_10_gb_file_is_signed_in_constant_memory() {
    let files = Files::of(&identity(Scheme::ED25519));
    File::create(files.path("large")).unwrap().set_len(10_000_000_000).unwrap();
    bsign_in_64_mib(&files, "sign --key key.pem large").ok();
    assert_eq!(fs::metadata(files.path("large.bsig")).unwrap().len(), 2 + 33 + 64);
}

#[test]
fn endless_keys_and_signatures_are_refused_in_bounded_memory() {
    let files = signed();
    bsign_in_64_mib(&files, "sign --key /dev/zero a").fails(2, &["/dev/zero", "larger than"]);
    fs::remove_file(files.path("a.bsig")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", files.path("a.bsig")).unwrap();
    bsign_in_64_mib(&files, "verify --cert cert.pem a").fails(2, &["a.bsig", "longer than"]);
}
