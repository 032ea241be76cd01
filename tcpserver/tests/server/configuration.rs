//! Mistakes in flags and files.

use std::process::Command;

use bsign_engine::Scheme;
use testkit::{Ca, Files, identity, run};

use crate::pki::{LAPSED, crl};
use crate::server::{LISTENER, ROUTE, Server, tcpserver, to_pool};

fn a_mistake_is_named_at_start_up(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "");
    let issued =
        Ca::new(Scheme::ED25519).intermediate(Scheme::ED25519, "Issuing").issue(Scheme::ED25519);
    let files = Files::of(&issued);
    files.write("reversed.pem", issued.chain[1].to_pem() + &issued.chain[0].to_pem());
    files.write("other.pem", server.files.read("key.pem"));
    let start = |args: &str| {
        run(&mut tcpserver(&files, &format!("--tls {stack} --listen {} {args}", server.address)))
    };

    start("--cert cert.pem --key other.pem")
        .fails(2, &["other.pem", "does not belong", "cert.pem"]);
    start("--cert reversed.pem --key key.pem").fails(2, &["reversed.pem", "out of order"]);
    start("--cert missing.pem --key key.pem").fails(2, &["missing.pem", "No such file"]);
    start("--cert cert.pem --key key.pem --fpemu").fails(2, &["key.pem", "Falcon"]);
    start("--cert cert.pem --key key.pem --tree-size 0").fails(2, &["tree size"]);
    start("--cert cert.pem --key key.pem --signing-cores 999").fails(2, &["core 999"]);
    start("--cert cert.pem --key key.pem --client-ca cert.pem").fails(2, &["needs a rule"]);
    start("--cert cert.pem --key key.pem --cert cert.pem").fails(2, &["one --key for each"]);
    start("--cert cert.pem --key key.pem").fails(1, &[&server.address.to_string(), "in use"]);
}

#[test]
fn check_gives_the_line_and_the_cause() {
    let (ca, files) = (Ca::new(Scheme::ECDSA_P256), Files::of(&identity(Scheme::ED25519)));
    files.write("crl.pem", crl(&ca, &[], "-crldays 1"));
    files.write("namesake.pem", Ca::new(Scheme::ECDSA_P256).certificate().to_pem());
    files.write("issuing.pem", ca.intermediate(Scheme::ED25519, "Issuing").certificate().to_pem());
    let good = format!("{LISTENER}{ROUTE}");
    let pool = |keys: &str| to_pool(&format!("backends = ['a:1']\n{keys}"));
    let clients = |keys: &str| format!("{good}clients = {{ ca = 'cert.pem', {keys} }}");
    let open_to_all = "[[listener]]\naddress = '0.0.0.0:1'\nplaintext_to = 'p'\n[pool.p]\nbackends = ['a:1']\n\
        tls = { ca = 'cert.pem', certificate = { cert = 'cert.pem', key = 'key.pem' } }";
    for (config, expected) in [
        (format!("{good}\nnmes = []"), "c.toml:6: unknown field `nmes`, expected one of `names`"),
        (String::new(), "c.toml:1: there is no [[listener]]"),
        (LISTENER.into(), "c.toml:1: a listener needs either"),
        (format!("{good}{ROUTE}"), "c.toml:5: there is already a route for every other name"),
        (good.replace(":0", ":1").repeat(2), "c.toml:5: an earlier listener has 127.0.0.1:1"),
        (format!("{good}pool = 'web'"), "c.toml:5: there is no [pool.web]"),
        (format!("{good}names = ['a.*.org']"), "c.toml:5: \"a.*.org\" is not a DNS name"),
        (format!("{good}[limits]\nidle_timeout = '0s'"), "c.toml:6: it must be at least 1ms"),
        (format!("{good}[limits]\nidle_timeout = '5M'"), "c.toml:6: write minutes as m"),
        (to_pool(""), "c.toml:6: a pool needs `backends`"),
        (to_pool("backends = ['http://a']"), "c.toml:7: \"http://a\" is not HOST:PORT"),
        (pool("balance = 'random'"), "c.toml:8: unknown variant `random`"),
        (pool("tls = { ca = 'none.pem' }"), "none.pem: No such file"),
        (clients("crls = []"), "c.toml:3: `clients` has a CA but no rule"),
        (clients("allow = ['spiffe://a/b*']"), "c.toml:5: \"spiffe://a/b*\" is not a SPIFFE ID"),
        (clients("allow = ['*'], crls = ['key.pem']"), "key.pem: the file holds no CRL"),
        (clients("allow = ['*'], crls = ['crl.pem', 'crl.pem']"), "crl.pem: this is a second CRL"),
        (
            clients("allow = ['*'], crls = ['crl.pem']").replace("ca = 'cert", "ca = 'namesake"),
            "crl.pem: the CRL names",
        ),
        (
            pool("").replace("pool = 'p'", ""),
            "c.toml:3: a route needs either `pool` or `echo = true`",
        ),
        (
            pool(&format!(
                "{ROUTE}alpn = ['h2']\npool = 'p'\nclients = {{ ca = 'ca.pem', allow = ['*'] }}"
            )),
            "c.toml:8: one route to this pool has `clients` and another has not",
        ),
        (clients("allow = ['*'], crls = ['crl.pem']"), "cert.pem: none of the CRLs is from a root"),
        (
            "[listener]".into(),
            "c.toml:1: invalid type: map, expected a sequence; write [[listener]]",
        ),
        (format!("{good}[limits]\nidle_timeout = 600"), r#"expected a string, such as "600s""#),
        (pool("send_proxy = true"), "write a name in quotes"),
        (
            clients("allow = ['*'], crls = ['crl.pem']").replace("ca = 'cert", "ca = 'issuing"),
            "would go unread",
        ),
        (open_to_all.into(), "c.toml:1: whoever reaches this address"),
    ] {
        files.write("c.toml", config);
        run(&mut tcpserver(&files, "--config c.toml --check")).fails(2, &[expected]);
    }
    files.write("ca.pem", ca.certificate().to_pem());
    files.write("crl.pem", crl(&ca, &[], LAPSED));
    files.write(
        "c.toml",
        clients("allow = ['*'], crls = ['crl.pem']").replace("ca = 'cert", "ca = 'ca"),
    );
    run(&mut tcpserver(&files, "--config c.toml --check")).fails(1, &["crl.pem", "2020-01-02"]);

    let ran = run(&mut tcpserver(&files, "--config key.pem --check"));
    ran.fails(2, &["key.pem:1: "]);
    assert!(!ran.stderr.contains(files.read("key.pem").lines().nth(1).unwrap()));
}

#[test]
fn a_file_from_another_system_is_read_alike_and_from_any_directory() {
    let files = Files::of(&identity(Scheme::ED25519));
    let config = format!("\u{feff}# A title\n\n{LISTENER}{ROUTE}names = ['EXAMPLE.org.']\n");
    let path = files.write("c.toml", config.replace('\n', "\r\n"));
    run(tcpserver(&Files::empty(), "--check --config").arg(path)).ok();
}

#[test]
fn a_file_past_the_limits_is_refused_in_little_memory() {
    let files = Files::empty();
    files.write("deep.toml", format!("a = {}", "[".repeat(1 << 20)));
    for (file, cause) in [("/dev/zero", "larger than 16 MiB"), ("deep.toml", "deep.toml:1: ")] {
        let mut command = Command::new("prlimit");
        command.args(["--data=400000000", "--cpu=20", env!("CARGO_BIN_EXE_tcpserver")]);
        run(command.args(["--check", "--config", file]).current_dir(files.path("")))
            .fails(2, &[cause]);
    }
}

on_both_stacks! {
    a_mistake_is_named_at_start_up,
}
