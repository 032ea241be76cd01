//! The `tcpserver` command, against our client and against stock ones.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use bsign_engine::{Identity, Scheme};
use bsign_rustls::{Offer, ServerVerifier};
use loadgen::{Client, Load, Report};
use nix::sys::signal::Signal;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::kx_group;
use rustls::{
    ClientConfig, ClientConnection, HandshakeKind, NamedGroup, StreamOwned,
    SupportedProtocolVersion,
};
use testkit::{
    Ca, Files, NAME, PATIENCE, Ran, Running, assert_mentions, eventually, identity, openssl, run,
};

type Stream = StreamOwned<ClientConnection, TcpStream>;

fn tcpserver(files: &Files, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tcpserver"));
    command.args(args.split_whitespace()).current_dir(files.path(""));
    command
}

fn client_config(
    server: &Identity,
    provider: CryptoProvider,
    versions: &[&'static SupportedProtocolVersion],
) -> Arc<ClientConfig> {
    let verifier = Arc::new(ServerVerifier::new(&server.chain, Offer::Batch).unwrap());
    let config =
        ClientConfig::builder_with_provider(provider.into()).with_protocol_versions(versions);
    config
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth()
        .into()
}

struct Server {
    process: Running,
    address: SocketAddr,
    identity: Identity,
    files: Files,
    config: Arc<ClientConfig>,
}

impl Server {
    fn start(stack: &str, scheme: Scheme, args: &str) -> Self {
        let identity = identity(scheme);
        let files = Files::of(&identity);
        let tls = if stack.is_empty() { String::new() } else { format!("--tls {stack}") };
        let args = format!("--listen 127.0.0.1:0 --cert cert.pem --key key.pem {tls} {args}");
        let mut process = Running::start(&mut tcpserver(&files, &args));
        let address = process.word_after("address=").parse().unwrap();
        let config =
            client_config(&identity, (*Offer::Batch.provider()).clone(), rustls::DEFAULT_VERSIONS);
        Self { process, address, identity, files, config }
    }

    fn load(&self, offer: Offer, connections: usize) -> Report {
        let verifier = ServerVerifier::new(&self.identity.chain, offer).unwrap();
        let mut client = Client::new(self.address, NAME.try_into().unwrap(), verifier).unwrap();
        client.timeout = PATIENCE;
        let report =
            loadgen::run(client, Load::Concurrency(connections), Duration::from_millis(200))
                .unwrap();
        assert!(report.failed == 0 && report.completed > 0, "{report:?}");
        report
    }

    fn connect(&self) -> Stream {
        let socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        StreamOwned::new(
            ClientConnection::new(self.config.clone(), NAME.try_into().unwrap()).unwrap(),
            socket,
        )
    }

    fn stop(self) -> Ran {
        self.process.signal(Signal::SIGTERM);
        self.process.finish()
    }
}

fn assert_echoes(stream: &mut Stream) {
    let mut answer = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut answer)).unwrap();
    assert_eq!(&answer, b"ping");
}

/// Says that it has no more to send, and returns all that the server still sends.
fn half_close(mut stream: Stream) -> Vec<u8> {
    let mut rest = Vec::new();
    stream.conn.send_close_notify();
    stream.flush().and_then(|()| stream.read_to_end(&mut rest)).unwrap();
    rest
}

fn backend(serve: impl Fn(TcpStream) + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || listener.incoming().for_each(|socket| serve(socket.unwrap())));
    address
}

fn every_scheme_is_batched_for_those_who_offer_and_plain_for_the_rest(stack: &str) {
    let emulated = [Scheme::FALCON_512, Scheme::FALCON_1024].map(|scheme| (scheme, "--fpemu"));
    for (scheme, args) in Scheme::ALL.iter().map(|&scheme| (scheme, "")).chain(emulated) {
        let server = Server::start(stack, scheme, &format!("--workers 2 {args}"));
        let (batch, plain) = (server.load(Offer::Batch, 32), server.load(Offer::Plain, 2));
        assert_eq!((batch.batched, plain.batched), (batch.completed, 0), "{scheme}");
        assert!(batch.trees < batch.batched, "{scheme}: every tree had one leaf");
        // The server's own counters agree with what the client saw.
        let counters =
            format!("stopped batched={} trees={} signer_failed=0", batch.batched, batch.trees);
        assert_mentions(&server.stop().stderr, &[&counters]);
    }
}

fn no_batch_and_the_tree_size_are_obeyed(stack: &str) {
    assert_eq!(
        Server::start(stack, Scheme::ML_DSA_44, "--no-batch").load(Offer::Batch, 8).batched,
        0
    );
    let report = Server::start(stack, Scheme::ML_DSA_44, "--tree-size 2 --signing-threads 2")
        .load(Offer::Batch, 64);
    assert!(report.batched == report.completed && report.mean_tree_size <= Some(2.0), "{report:?}");
}

fn a_small_queue_refuses_nothing_while_the_signer_keeps_up(stack: &str) {
    let report = Server::start(stack, Scheme::ECDSA_P256, "--workers 1 --queue-limit 8")
        .load(Offer::Batch, 128);
    assert_eq!(report.batched, report.completed);
}

fn stock_openssl_and_curl_get_plain_tls_on_the_same_port(stack: &str) {
    let http = backend(|mut socket| {
        let is_blank = |line: std::io::Result<String>| line.unwrap().is_empty();
        if BufReader::new(&socket).lines().any(is_blank) {
            socket.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello").unwrap();
        }
    });
    for scheme in [Scheme::ECDSA_P256, Scheme::RSA_PSS_SHA256] {
        let server = Server::start(stack, scheme, &format!("--backend {http}"));
        let (address, port) = (server.address, server.address.port());
        for (flag, version, curl_flags) in
            [("-tls1_3", "TLSv1.3", "--tlsv1.3"), ("-tls1_2", "TLSv1.2", "--tls-max 1.2")]
        {
            let args = format!(
                "s_client -connect {address} -CAfile cert.pem -verify_return_error -verify_hostname {NAME} {flag}"
            );
            assert_mentions(
                &run(&mut openssl(&server.files, &args)).ok(),
                &[version, "Verification: OK"],
            );

            let args = format!(
                "-q -sS --noproxy * --cacert cert.pem {curl_flags} --resolve {NAME}:{port}:127.0.0.1 https://{NAME}:{port}/"
            );
            assert_eq!(
                run(Command::new("curl").args(args.split(' ')).current_dir(server.files.path("")))
                    .ok(),
                "hello"
            );
        }
        let batched = server.load(Offer::Batch, 4).batched;
        assert_mentions(&server.stop().stderr, &[&format!("stopped batched={batched} ")]);
    }
}

fn a_tls12_client_that_lists_batch_codes_gets_a_plain_signature(stack: &str) {
    let mut server = Server::start(stack, Scheme::ECDSA_P256, "");
    let provider = (*Offer::Batch.provider()).clone();
    server.config = client_config(&server.identity, provider, &[&rustls::version::TLS12]);
    assert_echoes(&mut server.connect());
    assert_mentions(&server.stop().stderr, &["stopped batched=0 "]);
}

fn a_client_gets_the_group_that_it_leads_with_and_needs_no_second_hello(stack: &str) {
    let mut server = Server::start(stack, Scheme::ED25519, "");
    let mut kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    for _ in 0..3 {
        let provider =
            CryptoProvider { kx_groups: kx_groups.clone(), ..(*Offer::Batch.provider()).clone() };
        server.config = client_config(&server.identity, provider, rustls::DEFAULT_VERSIONS);
        let mut stream = server.connect();
        assert_echoes(&mut stream);
        assert_eq!(
            stream.conn.negotiated_key_exchange_group().unwrap().name(),
            kx_groups[0].name()
        );
        assert_eq!(stream.conn.handshake_kind(), Some(HandshakeKind::Full));
        kx_groups.rotate_left(1);
    }
}

fn a_client_that_lacks_the_scheme_is_logged_with_its_name(stack: &str) {
    let mut server = Server::start(stack, Scheme::FALCON_512, "");
    let ran = run(&mut openssl(&server.files, &format!("s_client -connect {}", server.address)));
    ran.fails(1, &["handshake failure"]);
    let cause = if stack == "openssl" {
        "no suitable signature"
    } else {
        "peer is incompatible: NoSignatureSchemesInCommon"
    };
    server.process.word_after(&format!("scheme=falcon-512 cause=\"{cause}"));
}

fn a_large_echo_arrives_whole_under_back_pressure(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "");
    let (mut stream, mut received) = (server.connect(), Vec::new());
    let sent: Vec<u8> = (0..20_000_000u32).map(|at| (at % 251) as u8).collect();
    assert_echoes(&mut stream);
    stream.sock.set_nonblocking(true).unwrap();
    stream.conn.set_buffer_limit(None);
    stream.conn.writer().write_all(&sent).unwrap();
    stream.conn.send_close_notify();
    // Reads only when it cannot write, so the server's own writes back up.
    eventually("all has come back", || {
        while stream.conn.wants_write() && stream.conn.write_tls(&mut stream.sock).is_ok() {}
        let mut is_closed = false;
        while !is_closed && stream.conn.read_tls(&mut stream.sock).is_ok() {
            stream.conn.process_new_packets().unwrap();
            is_closed = stream.conn.reader().read_to_end(&mut received).is_ok();
        }
        is_closed
    });
    assert!(received == sent);
}

fn backends_take_turns_and_may_answer_after_the_client_has_closed(stack: &str) {
    let answer_at_end = |name: &'static str| {
        backend(move |mut socket| {
            let mut request = String::new();
            socket
                .read_to_string(&mut request)
                .and_then(|_| write!(socket, "{name} got {request}"))
                .unwrap();
        })
    };
    // Nothing listens on port 1.
    let args = format!(
        "--workers 1 --backend {} --backend 127.0.0.1:1 --backend {}",
        answer_at_end("a"),
        answer_at_end("b")
    );
    let server = Server::start(stack, Scheme::ED25519, &args);
    for expected in ["a got this", "b got this", "b got this"] {
        let mut stream = server.connect();
        stream.write_all(b"this").unwrap();
        assert_eq!(half_close(stream), expected.as_bytes());
    }
    let (mut stream, mut answer) = (server.connect(), String::new());
    stream.write_all(b"no close_notify").and_then(|()| stream.flush()).unwrap();
    stream
        .sock
        .shutdown(Shutdown::Write)
        .and_then(|()| stream.read_to_string(&mut answer))
        .unwrap();
    assert_eq!(answer, "a got no close_notify");
}

fn sessions_resume_unless_that_is_turned_off(stack: &str) {
    for (args, expected) in [("", HandshakeKind::Resumed), ("--no-resumption", HandshakeKind::Full)]
    {
        let server = Server::start(stack, Scheme::ML_DSA_44, args);
        let [_first, second] = [(); 2].map(|()| {
            let mut stream = server.connect();
            assert_echoes(&mut stream);
            stream
        });
        assert_eq!(second.conn.handshake_kind(), Some(expected));
    }
}

fn thousands_of_clients_that_hang_up_leave_nothing_behind(stack: &str) {
    let server = Server::start(stack, Scheme::FALCON_512, "--fpemu --workers 1");
    server.load(Offer::Batch, 4);
    let mut hello = Vec::new();
    ClientConnection::new(server.config.clone(), NAME.try_into().unwrap())
        .unwrap()
        .write_tls(&mut hello)
        .unwrap();
    assert_echoes(&mut server.connect());
    let sockets = || server.process.open_descriptors();
    let mut fewest = sockets();

    let mut hang_up = |waves: usize| {
        for _ in 0..waves {
            for number in 0..100 {
                // Half leave in the middle of their hello, and half while their root is unsigned.
                let len = if number % 2 == 0 { hello.len() } else { 100 };
                TcpStream::connect(server.address).unwrap().write_all(&hello[..len]).unwrap();
            }
            assert_echoes(&mut server.connect());
            eventually("the descriptors are back", || sockets() <= fewest);
            fewest = fewest.min(sockets());
        }
        server.process.resident_kib()
    };
    let (warm, later) = (hang_up(20), hang_up(100));
    // Keeping even 400 bytes for each of the 10,000 would exceed this.
    assert!(later < warm + 4000, "{warm} KiB grew to {later} KiB");
    // While rustls waits for a signature, it holds the socket, so nobody can watch it.
    let has_abandoned = !server.stop().stderr.contains(" abandoned=0");
    assert!(has_abandoned || stack == "rustls", "none left while its root was unsigned");
}

fn a_silent_client_is_dropped_after_the_handshake_timeout(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "--handshake-timeout 100ms");
    assert_eq!(server.connect().sock.read(&mut [0]).unwrap(), 0);
}

fn sigterm_stops_accepting_and_lets_open_connections_finish(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    server.process.signal(Signal::SIGTERM);
    eventually("the port is closed", || TcpStream::connect(server.address).is_err());
    server.process.signal(Signal::SIGTERM);
    assert_echoes(&mut stream);
    assert_eq!(half_close(stream), b"");
    server.process.finish().ok();
}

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
    start("--cert cert.pem --key key.pem").fails(1, &[&server.address.to_string(), "in use"]);
}

#[test]
fn the_default_stack_has_post_quantum_key_exchange() {
    let server = Server::start("", Scheme::ML_DSA_44, "");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    assert_eq!(
        stream.conn.negotiated_key_exchange_group().unwrap().name(),
        NamedGroup::X25519MLKEM768
    );
}

macro_rules! on_both_stacks {
    ($($test:ident,)*) => {
        mod on_rustls {
            $(#[test] fn $test() { super::$test("rustls") })*
        }
        mod on_openssl {
            $(#[test] fn $test() { super::$test("openssl") })*
        }
    };
}

on_both_stacks! {
    every_scheme_is_batched_for_those_who_offer_and_plain_for_the_rest,
    no_batch_and_the_tree_size_are_obeyed,
    a_small_queue_refuses_nothing_while_the_signer_keeps_up,
    stock_openssl_and_curl_get_plain_tls_on_the_same_port,
    a_tls12_client_that_lists_batch_codes_gets_a_plain_signature,
    a_client_gets_the_group_that_it_leads_with_and_needs_no_second_hello,
    a_client_that_lacks_the_scheme_is_logged_with_its_name,
    a_large_echo_arrives_whole_under_back_pressure,
    backends_take_turns_and_may_answer_after_the_client_has_closed,
    sessions_resume_unless_that_is_turned_off,
    thousands_of_clients_that_hang_up_leave_nothing_behind,
    a_silent_client_is_dropped_after_the_handshake_timeout,
    sigterm_stops_accepting_and_lets_open_connections_finish,
    a_mistake_is_named_at_start_up,
}
