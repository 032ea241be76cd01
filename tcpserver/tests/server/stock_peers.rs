//! Clients, backends and proxies that others wrote.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use bsign_engine::Scheme;
use bsign_rustls::Offer;
use testkit::{Ca, Files, NAME, Running, assert_mentions, eventually, openssl, run, unpacked};

use crate::backend::private_host;
use crate::client::{Client, dial};
use crate::server::{LISTENER, ROUTE, Server, to_pool};

const EC: Scheme = Scheme::ECDSA_P256;

/// A stock server, with `ADDRESS` in its configuration filled in.
struct Stock {
    address: SocketAddr,
    _process: Running,
    _files: Files,
}

impl Stock {
    fn start(program: &str, args: &[&str], files: Files, config: &str) -> Self {
        let address: SocketAddr = format!("{}:8080", private_host()).parse().unwrap();
        files.write("config", config.replace("ADDRESS", &address.to_string()));
        let mut process =
            Running::start(Command::new(unpacked(program)).args(args).current_dir(files.path("")));
        eventually("it listens", || {
            assert!(process.child.try_wait().unwrap().is_none(), "{}", process.output());
            TcpStream::connect(address).is_ok()
        });
        Self { address, _process: process, _files: files }
    }

    fn nginx(files: Files, server: &str) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path .;"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} server {{ {server} }} }}",
            temporary.join(" ")
        );
        Self::start("nginx", &["-p", ".", "-e", "stderr", "-c", "config"], files, &config)
    }

    fn haproxy(proxy: &str) -> Self {
        let config = format!(
            "listen it\ntimeout client 1m\ntimeout server 1m\ntimeout connect 1m\n{proxy}\n"
        );
        Self::start("haproxy", &["-db", "-f", "config"], Files::empty(), &config)
    }
}

fn curl(server: &Server, flags: &str) -> String {
    let port = server.address.port();
    let args = format!(
        "-q -sS --noproxy * --cacert cert.pem {flags} --resolve {NAME}:{port}:127.0.0.1 https://{NAME}:{port}/"
    );
    run(Command::new("curl").args(args.split_whitespace()).current_dir(server.files.path(""))).ok()
}

fn stock_openssl_and_curl_reach_nginx_on_the_port_that_batches(stack: &str) {
    let nginx = Stock::nginx(Files::empty(), "listen ADDRESS; return 200 hello;");
    for scheme in [EC, Scheme::RSA_PSS_SHA256] {
        let server = Server::start(stack, scheme, &format!("--backend {}", nginx.address));
        for (flag, version, curl_flags) in
            [("-tls1_3", "TLSv1.3", "--tlsv1.3"), ("-tls1_2", "TLSv1.2", "--tls-max 1.2")]
        {
            let args = format!(
                "s_client -connect {} -CAfile cert.pem -verify_return_error -verify_hostname {NAME} {flag}",
                server.address
            );
            assert_mentions(
                &run(&mut openssl(&server.files, &args)).ok(),
                &[version, "Verification: OK"],
            );
            assert_eq!(curl(&server, curl_flags), "hello");
        }
        let batched = server.load(Offer::Batch, 4).batched;
        assert_mentions(&server.stop().stderr, &[&format!("stopped batched={batched} ")]);
    }
}

fn nginx_and_haproxy_read_our_proxy_headers(stack: &str) {
    let nginx = Stock::nginx(
        Files::empty(),
        "listen ADDRESS proxy_protocol; return 200 $proxy_protocol_addr;",
    );
    let haproxy = Stock::haproxy(
        "mode http\nbind ADDRESS accept-proxy\n\
         http-request return content-type text/plain lf-string %[src]%[fc_pp_authority,regsub(^l,/l)]",
    );
    for (backend, version, expected) in [
        (&nginx, "v1", "127.0.0.9"),
        (&nginx, "v2", "127.0.0.9"),
        (&haproxy, "v1", "127.0.0.9"),
        (&haproxy, "v2", "127.0.0.9/localhost"),
    ] {
        let pool = format!(
            "backends = ['{}']\nsend_proxy = '{version}'\nhealth_interval = '1s'",
            backend.address
        );
        assert_eq!(
            curl(&Server::configured(stack, &to_pool(&pool)), "--interface 127.0.0.9"),
            expected
        );
    }
}

fn we_read_haproxys_headers(stack: &str) {
    let pool = format!("backends = ['{}']\nsend_proxy = 'v1'", crate::backend::echoing());
    let config = to_pool(&pool).replacen('\n', "\nproxy_from = ['127.0.0.0/8']\n", 1);
    let server = Server::configured(stack, &config);
    for option in ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"] {
        let haproxy =
            Stock::haproxy(&format!("bind ADDRESS\nserver us {} {option}", server.address));
        let mut stream = server.client.connect(haproxy.address);
        let (from, to) = (stream.sock.local_addr().unwrap(), haproxy.address);
        let expected =
            format!("PROXY TCP4 {} {} {} {}\r\n", from.ip(), to.ip(), from.port(), to.port());
        let mut line = vec![0; expected.len()];
        stream.read_exact(&mut line).unwrap();
        assert_eq!(line, expected.as_bytes());
    }
}

fn the_client_mode_dials_nginx_with_a_certificate(stack: &str) {
    let ca = Ca::new(EC);
    for version in ["TLSv1.3", "TLSv1.2"] {
        let [theirs, ours] = [NAME, "web.test"].map(|name| Files::of(&ca.issue_to(EC, &[name])));
        [&theirs, &ours].iter().for_each(|it| drop(it.write("ca.pem", ca.certificate().to_pem())));
        let server = format!(
            "listen ADDRESS ssl; ssl_protocols {version}; ssl_certificate cert.pem; ssl_certificate_key key.pem; \
             ssl_client_certificate ca.pem; ssl_verify_client on; return 200 '$ssl_protocol $ssl_client_s_dn';"
        );
        let nginx = Stock::nginx(theirs, &server);
        let config = format!(
            "{LISTENER}plaintext_to = 'p'\n[pool.p]\nbackends = ['{}']\n[pool.p.tls]\nca = 'ca.pem'\n\
             name = '{NAME}'\ncertificate = {{ cert = 'cert.pem', key = 'key.pem' }}",
            nginx.address
        );
        let sidecar = Server::configured_in(stack, ours, &config, &[]);
        let (mut socket, mut response) = (dial(sidecar.address), String::new());
        socket
            .write_all(b"GET / HTTP/1.0\r\n\r\n")
            .and_then(|()| socket.read_to_string(&mut response))
            .unwrap();
        assert_mentions(&response, &["200 OK", &format!("{version} CN=web.test")]);
        assert_eq!(sidecar.metric(r#"handshakes_total{outcome="plain",role="client""#), 1.0);
    }
}

/// Runs a program from `tests/peers` against a route that also has a post-quantum certificate.
fn mutual_tls_from(stack: &str, program: &[&str], source: &str) -> String {
    let ca = Ca::new(EC);
    let files = Files::of(&ca.issue(EC));
    files.write("ca.pem", ca.certificate().to_pem());
    files.write_identity("falcon", &ca.issue(Scheme::FALCON_512));
    let client = ca.issue_to(EC, &["spiffe://mesh.test/web"]);
    files.write_identity("client", &client);
    let route = ROUTE.replace("[{", "[{ cert = 'falcon.pem', key = 'falcon.key' }, {");
    let config = format!(
        "{LISTENER}{route}alpn = ['echo']\nclients = {{ ca = 'ca.pem', allow = ['spiffe://mesh.test/*'] }}"
    );
    let server = Server::configured_in(stack, files, &config, &ca.identity.chain);
    let ours = Client::trusting(&server.trusted).presenting(&client).build();
    crate::client::assert_echoes(&mut ours.connect(server.address));
    assert_eq!(
        server.metric(r#"handshakes_total{outcome="batch",role="server",scheme="falcon-512""#),
        1.0
    );

    let mut command = Command::new(program[0]);
    command.args(&program[1..]).arg(format!("{}/tests/peers/{source}", env!("CARGO_MANIFEST_DIR")));
    run(command.arg(server.address.port().to_string()).current_dir(server.files.path(""))).ok()
}

fn python_connects_and_resumes(stack: &str) {
    let output = mutual_tls_from(stack, &["python3"], "client.py");
    assert_eq!(output, "ping TLSv1.3 echo False\nping TLSv1.3 echo True\n");
}

fn go_connects_and_resumes(stack: &str) {
    let output = mutual_tls_from(stack, &["go", "run"], "client.go");
    assert_eq!(
        output,
        "ping 304 echo false\nping 304 echo true\nping 303 echo false\nping 303 echo true\n"
    );
}

on_both_stacks! {
    stock_openssl_and_curl_reach_nginx_on_the_port_that_batches,
    nginx_and_haproxy_read_our_proxy_headers,
    we_read_haproxys_headers,
    the_client_mode_dials_nginx_with_a_certificate,
    python_connects_and_resumes,
    #[ignore = "it needs Go: `make test-all` runs it"]
    go_connects_and_resumes,
}
