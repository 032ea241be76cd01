//! Limits and overload.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use bsign_engine::Scheme;
use bsign_rustls::Offer;
use rustls::HandshakeKind;
use testkit::{Files, eventually, identity};

use crate::client::{Client, assert_closed, assert_echoes, dial, echo};
use crate::server::{LISTENER, ROUTE, Server};

fn limited(stack: &str, limits: &str) -> Server {
    Server::configured(stack, &format!("{LISTENER}{ROUTE}[limits]\n{limits}"))
}

fn connections_and_handshakes_past_their_limits_are_refused(stack: &str) {
    let server = limited(stack, "connections = 3\nhandshakes = 2\nhandshake_timeout = '1h'");
    let mut established = server.connect();
    assert_echoes(&mut established);
    let mut waiting = [(); 2].map(|()| server.connect());
    server.await_metric("handshakes_in_flight", 2);
    assert_closed(&mut dial(server.address));
    server.await_metric(r#"refused_total{reason="connections"}"#, 1);

    drop(established);
    server.await_metric("connections ", 2);
    assert_closed(&mut dial(server.address));
    server.await_metric(r#"refused_total{reason="handshakes"}"#, 1);
    waiting.iter_mut().for_each(assert_echoes);
    assert_echoes(&mut server.connect());
}

fn a_silent_client_is_dropped_after_the_handshake_timeout(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "--handshake-timeout 100ms");
    assert_eq!(server.connect().sock.read(&mut [0]).unwrap(), 0);
}

fn an_idle_connection_and_an_old_one_are_closed(stack: &str) {
    let server = limited(stack, "idle_timeout = '100ms'");
    assert_closed(&mut server.connect());
    assert_eq!(server.metric(r#"handshakes_total{outcome="batch""#), 1.0);

    let server = limited(stack, "lifetime = '300ms'");
    let mut stream = server.connect();
    eventually("a busy connection is closed", || echo(&mut stream).is_err());
}

fn a_client_that_never_reads_holds_little_memory(stack: &str) {
    let server = limited(stack, "buffer_size = 16384");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    stream.sock.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let (before, megabyte) = (server.process.resident_kib(), vec![0; 1 << 20]);
    let sent = (0..200).take_while(|_| stream.write_all(&megabyte).is_ok()).count();
    let grown = server.process.resident_kib().saturating_sub(before);
    assert!(sent < 200 && grown < 8000, "it took {sent} MiB, and grew by {grown} KiB");
}

fn out_of_descriptors_it_neither_spins_nor_stops(stack: &str) {
    let identity = identity(Scheme::ED25519);
    let files = Files::of(&identity);
    files.write(
        "c.toml",
        format!("{LISTENER}{ROUTE}[limits]\nconnections = 1000\nhandshake_timeout = '1h'"),
    );
    let mut command = Command::new("prlimit");
    command.args([
        "--nofile=40",
        env!("CARGO_BIN_EXE_tcpserver"),
        "--config=c.toml",
        "--workers=1",
    ]);
    command.current_dir(files.path(""));
    let mut server = Server::run_as(command, stack, files, &identity.chain);
    let mut established = server.connect();
    assert_echoes(&mut established);

    let crowd: Vec<_> = (0..60).map(|_| dial(server.address)).collect();
    server.process.word_after("cannot accept a connection");
    let before = server.process.cpu_time();
    thread::sleep(Duration::from_secs(1));
    assert!(server.process.cpu_time() - before < Duration::from_millis(200), "it spins");
    assert_echoes(&mut established);
    drop(crowd);
    assert_echoes(&mut server.connect());
}

/// Sends `hello` on many connections at once, until `is_over`.
fn flood(server: &Server, hello: &[u8], is_over: &AtomicBool) {
    while !is_over.load(SeqCst) {
        let mut sockets: Vec<_> = (0..200).map(|_| dial(server.address)).collect();
        sockets.iter_mut().for_each(|socket| drop(socket.write_all(hello)));
        sockets.iter_mut().for_each(|socket| drop(socket.read(&mut [0])));
    }
}

fn a_plain_flood_is_shed_while_batched_resumed_and_open_connections_go_on(stack: &str) {
    shed_floods(stack, 2);
}

fn so_is_a_flood_with_false_tickets(stack: &str) {
    shed_floods(stack, 3);
}

/// With no ticket, a stale one and a false one, or the first `kinds` of those.
fn shed_floods(stack: &str, kinds: usize) {
    let identity = identity(Scheme::FALCON_1024);
    let files = Files::of(&identity);
    let args = "--listen 127.0.0.1:0 --cert cert.pem --key key.pem --fpemu --workers 1 \
                --queue-time 500ms --handshake-timeout 1h";
    let server = Server::run(stack, files, args, &identity.chain);
    let plain = || Client { offer: Offer::Plain, ..Client::trusting(&server.trusted) }.build();

    let with_ticket = || {
        let client = plain();
        assert_echoes(&mut client.connect(server.address));
        client.hello()
    };
    let stale_ticket = with_ticket();
    server.reloads("applied", || server.process.signal(nix::sys::signal::SIGHUP));
    // This one gets into the light lane, which earns it nothing.
    let mut false_ticket = with_ticket();
    *false_ticket.iter_mut().nth_back(80).unwrap() ^= 1;

    let queued = r#"refused_total{reason="plain_queue"}"#;
    let unannounced = r#"handshakes_total{outcome="overloaded""#;
    let floods =
        [(&plain().hello(), queued), (&stale_ticket, queued), (&false_ticket, unannounced)];
    for (hello, refusal) in floods.into_iter().take(kinds) {
        assert_eq!(server.metric(unannounced), 0.0, "an honest client was not allowed to wait");
        let refused_before = server.metric(refusal);
        let (resuming, is_over) = (plain(), AtomicBool::new(false));
        let mut established = resuming.connect(server.address);
        assert_echoes(&mut established);
        thread::scope(|scope| {
            scope.spawn(|| flood(&server, hello, &is_over));
            let others = scope.spawn(|| {
                eventually("the flood is shed", || server.metric(refusal) > refused_before + 100.0);
                for _ in 0..5 {
                    let mut resumed = resuming.connect(server.address);
                    assert_echoes(&mut resumed);
                    assert_eq!(resumed.conn.handshake_kind(), Some(HandshakeKind::Resumed));
                    assert_echoes(&mut established);
                    server.load(Offer::Batch, 4);
                }
            });
            let outcome = others.join();
            is_over.store(true, SeqCst);
            outcome.unwrap();
        });
    }
}

fn thousands_of_clients_that_hang_up_leave_nothing_behind(stack: &str) {
    let server = Server::start(stack, Scheme::FALCON_512, "--fpemu --workers 1");
    server.load(Offer::Batch, 4);
    let hello = server.client.hello();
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

on_both_stacks! {
    connections_and_handshakes_past_their_limits_are_refused,
    a_silent_client_is_dropped_after_the_handshake_timeout,
    an_idle_connection_and_an_old_one_are_closed,
    a_client_that_never_reads_holds_little_memory,
    out_of_descriptors_it_neither_spins_nor_stops,
    a_plain_flood_is_shed_while_batched_resumed_and_open_connections_go_on,
    #[ignore = "it needs most of a core: `make test-all` runs it"]
    so_is_a_flood_with_false_tickets,
    thousands_of_clients_that_hang_up_leave_nothing_behind,
}
