//! The `loadgen` command, against stock OpenSSL and against our server.

use std::net::TcpListener;
use std::process::Command;

use bsign_engine::{Config, Identity, Scheme};
use serde_json::Value;
use tcpserver::config::{self, KeyPair, Route};
use tcpserver::{Loaded, Options, Server, Tls};
use testkit::{Ca, Files, Ran, Running, Scripted, assert_mentions, identity, openssl, run};

fn loadgen(files: &Files, args: &str) -> Ran {
    run(Command::new(env!("CARGO_BIN_EXE_loadgen"))
        .args(args.split(' '))
        .current_dir(files.path("")))
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn serve(identity: &Identity, batching: Option<Config>) -> Server {
    let (files, key) = (Files::of(identity), identity.key.clone());
    let make_key = Box::new(move |_: &[u8]| Ok(key.clone()));
    let certificates = vec![KeyPair { cert: files.path("cert.pem"), key: files.path("key.pem") }];
    let route = Route { certificates, ..Route::default() };
    let config = config::Config::single("127.0.0.1:0".parse().unwrap(), route, Vec::new());
    let options = Options { tls: Tls::Openssl, batching, make_key, ..Options::default() };
    Loaded::new(options, config).unwrap().serve().unwrap()
}

fn stock_server(files: &Files, args: &str) -> (Running, String) {
    let args = format!("s_server -accept 127.0.0.1:0 -cert cert.pem -key key.pem {args}");
    let mut server = Running::start(&mut openssl(files, &args));
    let address = server.word_after("ACCEPT ");
    (server, address)
}

#[test]
fn counts_batched_handshakes_and_resumes_only_if_asked() {
    let ca = Ca::new(Scheme::ML_DSA_65);
    let server = serve(&ca.issue_in_batch(Scheme::FALCON_512), Some(Config::default()));
    let args = format!(
        "{} --ca cert.pem --name localhost --concurrency 16 --duration 300ms --json",
        server.address()
    );
    let report = json(&loadgen(&Files::of(&ca.identity), &args).ok());

    // A resumed handshake would be missing from the server's count of signatures.
    let counters = server.engine().unwrap().counters();
    assert_eq!(
        [&report["completed"], &report["batched"], &report["trees"]],
        [counters.signed, counters.signed, counters.trees].each_ref()
    );
    assert_eq!(report["failed"], 0);
    assert!(report["handshakes_per_second"].as_f64().unwrap() > 0.0);
    let [p50, p90, p99] =
        ["p50", "p90", "p99"].map(|name| report["latency_ms"][name].as_f64().unwrap());
    assert!(0.0 < p50 && p50 <= p90 && p90 <= p99);

    let resuming = json(&loadgen(&Files::of(&ca.identity), &format!("{args} --resume")).ok());
    let [completed, batched, resumed] =
        ["completed", "batched", "resumed"].map(|name| resuming[name].as_u64().unwrap());
    assert!(report["resumed"] == 0 && resumed > 0 && batched + resumed == completed);
}

#[test]
fn a_fixed_rate_starts_exactly_its_share_and_no_batch_offers_none() {
    let identity = identity(Scheme::ML_DSA_44);
    let server = serve(&identity, Some(Config::default()));
    let args =
        format!("{} --ca cert.pem --rate 200 --duration 500ms --no-batch --json", server.address());
    let report = json(&loadgen(&Files::of(&identity), &args).ok());
    assert_eq!((&report["completed"], &report["batched"]), (&100.into(), &0.into()));
}

#[test]
fn stock_openssl_is_measured_with_its_own_ca_true_certificate_pinned() {
    let files = Files::empty();
    run(&mut openssl(&files, "req -x509 -nodes -newkey rsa:2048 -subj /CN=x -addext basicConstraints=CA:TRUE -keyout key.pem -out cert.pem")).ok();
    for version in ["-tls1_3", "-tls1_2"] {
        let (_server, address) = stock_server(&files, version);
        let args = format!("{address} --ca cert.pem --concurrency 1 --duration 100ms");
        assert_mentions(&loadgen(&files, &args).ok(), &["batched    0", "failed     0"]);
        loadgen(&files, &format!("{args} --name localhost")).fails(1, &["not valid for name"]);
    }
}

#[test]
fn a_client_certificate_is_presented() {
    let files = Files::of(&identity(Scheme::ECDSA_P256));
    let (server, address) = stock_server(&files, "-Verify 1 -verify_return_error -CAfile cert.pem");
    let args = "--ca cert.pem --cert cert.pem --key key.pem --hybrid --rate 10 --duration 100ms";
    loadgen(&files, &format!("{address} {args}")).ok();
    assert_mentions(&server.output(), &["verify return:1"]);
}

#[test]
fn a_handshake_that_does_not_verify_or_is_refused_is_a_failure_with_its_cause() {
    let mut identity = identity(Scheme::FALCON_512);
    let (trusting, stranger) =
        (Files::of(&identity), Files::of(&testkit::identity(Scheme::ECDSA_P256)));
    let fails = |files: &Files, address: &dyn std::fmt::Display, causes: &[&str]| {
        let ran = loadgen(
            files,
            &format!("{address} --ca cert.pem --rate 10 --duration 200ms --timeout 3s --json"),
        );
        ran.fails(1, causes);
        let report = json(&ran.stdout);
        assert_eq!((&report["completed"], &report["failed"]), (&0.into(), &2.into()));
    };
    fails(&stranger, &serve(&identity, None).address(), &["UnknownIssuer"]);
    identity.key = Scripted::new(&identity.key, |_, signature| Ok(signature[1..].into())).key;
    fails(&trusting, &serve(&identity, None).address(), &["BadSignature", "falcon-512"]);
    fails(&stranger, &stock_server(&stranger, "-Verify 1").1, &["CertificateRequired"]);
    fails(&stranger, &"127.0.0.1:1", &["refused"]);
    fails(
        &stranger,
        &TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(),
        &["timed out"],
    );
}

#[test]
fn bad_usage_is_status_2() {
    let files = Files::of(&identity(Scheme::ED25519));
    for (args, cause) in [
        ("127.0.0.1:1 --ca cert.pem", "--rate"),
        ("127.0.0.1:1 --ca cert.pem --rate 1 --concurrency 1", "cannot be used with"),
        ("127.0.0.1:1 --ca cert.pem --rate NaN", "above 0"),
        ("127.0.0.1:1 --ca cert.pem --rate 1 --duration 5", "unit"),
        ("127.0.0.1:1 --ca key.pem --rate 1", "key.pem: the file holds no certificate"),
        ("127.0.0.1 --ca cert.pem --rate 1", "HOST:PORT"),
    ] {
        loadgen(&files, args).fails(2, &[cause]);
    }
}
