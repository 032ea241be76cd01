//! The bytes of an established connection.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;
use std::time::Duration;

use bsign_engine::Scheme;
use testkit::{Files, NAME, eventually, identity};

use crate::backend::{backend, echoing, named, resetting};
use crate::client::{assert_echoes, dial, greeting, half_close};
use crate::server::{LISTENER, Server, to_pool};

fn a_large_echo_arrives_whole_under_back_pressure(stack: &str) {
    for args in [String::new(), format!("--backend {}", echoing())] {
        echo_twenty_megabytes(&Server::start(stack, Scheme::ED25519, &args));
    }
}

fn echo_twenty_megabytes(server: &Server) {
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

fn a_backend_may_answer_after_the_client_has_closed(stack: &str) {
    let answers_at_end = backend(|mut socket| {
        let mut request = String::new();
        socket.read_to_string(&mut request).and_then(|_| write!(socket, "got {request}"))
    });
    let server = Server::start(stack, Scheme::ED25519, &format!("--backend {answers_at_end}"));
    let mut stream = server.connect();
    stream.write_all(b"this").unwrap();
    assert_eq!(half_close(stream), b"got this");

    let (mut stream, mut answer) = (server.connect(), String::new());
    stream.write_all(b"no close_notify").and_then(|()| stream.flush()).unwrap();
    stream
        .sock
        .shutdown(Shutdown::Write)
        .and_then(|()| stream.read_to_string(&mut answer))
        .unwrap();
    assert_eq!(answer, "got no close_notify");
}

/// The near hop takes TLS from the client, or plain TCP, and dials TLS to the far one.
fn a_stream_that_is_cut_short_does_not_look_whole_after_two_hops(stack: &str) {
    let identity = identity(Scheme::ED25519);
    let resets = resetting(b"partial");
    let far = to_pool(&format!("backends = ['{resets}']"));
    let far = Server::configured_in(stack, Files::of(&identity), &far, &identity.chain);
    let tls_pool =
        |to| format!("backends = ['{to}']\ntls = {{ ca = 'cert.pem', name = '{NAME}' }}");
    let near = format!("{}{LISTENER}plaintext_to = 'p'", to_pool(&tls_pool(far.address)));
    let near = Server::configured_in(stack, Files::of(&identity), &near, &identity.chain);
    let assert_cut_short = |stream: &mut dyn Duplex| {
        let mut arrived = [0; 7];
        stream.read_exact(&mut arrived).and_then(|()| stream.write_all(b"!")).unwrap();
        assert_eq!(stream.read(&mut arrived).unwrap_err().kind(), ErrorKind::ConnectionReset);
    };
    assert_cut_short(&mut near.connect());
    assert_cut_short(&mut dial(near.addresses()[1]));

    // An echo, too, answers a close without close_notify in kind.
    let server = Server::start(stack, Scheme::ED25519, "");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    stream.sock.shutdown(Shutdown::Write).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::UnexpectedEof);
}

/// Held still, the server finds the reset and the client's next bytes together.
fn a_reset_that_a_write_sees_first_is_no_clean_end(stack: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let args = format!("--backend {}", listener.local_addr().unwrap());
    let server = Server::start(stack, Scheme::ED25519, &args);
    let mut stream = server.connect();
    stream.write_all(b"unread").unwrap();
    let (backend, _) = listener.accept().unwrap();
    backend.peek(&mut [0]).unwrap();

    server.process.hold_still(|| {
        drop(backend);
        stream.write_all(b"more").unwrap();
    });
    stream.read(&mut [0]).unwrap_err();
}

fn an_idle_timeout_that_drops_bytes_resets(stack: &str) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pool =
        format!("backends = ['{}']\n[limits]\nidle_timeout = '1s'", listener.local_addr().unwrap());
    let server = Server::configured(stack, &to_pool(&pool));
    std::io::copy(&mut std::io::repeat(0), &mut server.connect()).unwrap_err();
    let outcome = listener.accept().unwrap().0.read_to_end(&mut Vec::new());
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

fn an_answer_survives_what_the_client_sends_after_the_backend_has_gone(stack: &str) {
    let (closed, has_closed) = std::sync::mpsc::channel();
    let answers = backend(move |mut socket| {
        socket.write_all(&[0; 200_000]).and_then(|()| socket.shutdown(Shutdown::Both))?;
        closed.send(()).map_err(std::io::Error::other)
    });
    let server = Server::start(stack, Scheme::ED25519, &format!("--backend {answers}"));
    let mut stream = server.connect();
    stream.flush().unwrap();
    has_closed.recv().unwrap();
    let mut late = stream.sock.try_clone().unwrap();
    for _ in 0..5 {
        thread::sleep(Duration::from_millis(200));
        stream
            .conn
            .writer()
            .write_all(b"x")
            .and_then(|()| stream.conn.write_tls(&mut late))
            .unwrap();
    }
    assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), 200_000);
}

fn a_slow_reader_is_not_idle(stack: &str) {
    let endless =
        backend(|mut socket| std::io::copy(&mut std::io::repeat(0), &mut socket).map(drop));
    let config = to_pool(&format!("backends = ['{endless}']\n[limits]\nidle_timeout = '3s'"));
    let server = Server::configured(stack, &config);
    let mut stream = server.connect();
    for _ in 0..100 {
        stream.read_exact(&mut [0; 16_000]).unwrap();
        thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(server.metric("connections "), 1.0);
}

fn trickle(sink: &mut impl Write, seconds: usize) -> std::io::Result<()> {
    (0..seconds * 10).try_for_each(|_| {
        thread::sleep(Duration::from_millis(100));
        sink.write_all(b"x")
    })
}

/// For several times the idle timeout.
fn either_side_may_send_on_after_the_other_has_closed(stack: &str, seconds: usize) {
    let limits = "[limits]\nidle_timeout = '3s'";
    let to = |backend| {
        Server::configured(stack, &to_pool(&format!("backends = ['{backend}']\n{limits}")))
    };
    let (counted, count) = std::sync::mpsc::channel();
    let sending = to(backend(move |mut socket| trickle(&mut socket, seconds)));
    let receiving = to(backend(move |mut socket| {
        socket.shutdown(Shutdown::Write)?;
        counted.send(socket.read_to_end(&mut Vec::new())?).map_err(std::io::Error::other)
    }));
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(half_close(sending.connect()).len(), seconds * 10));
        let mut stream = receiving.connect();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        trickle(&mut stream, seconds).unwrap();
        half_close(stream);
        assert_eq!(count.recv().unwrap(), seconds * 10);
    });
}

fn a_half_closed_connection_goes_on_for_seconds(stack: &str) {
    either_side_may_send_on_after_the_other_has_closed(stack, 7);
}

fn a_half_closed_connection_goes_on_for_minutes(stack: &str) {
    either_side_may_send_on_after_the_other_has_closed(stack, 130);
}

/// Timing a delayed ACK would fail on a slow machine, so this asks the server's own sockets.
fn nagle_is_off_toward_the_client_and_the_backend(stack: &str) {
    let backend = named('a');
    let server = Server::start(stack, Scheme::ED25519, &format!("--backend {backend}"));
    let mut stream = server.connect();
    greeting(&mut stream).unwrap();

    let sockets = server.process.copy_sockets();
    for peer in [stream.sock.local_addr().unwrap(), backend] {
        let socket = sockets.iter().find(|socket| socket.peer_addr().ok() == Some(peer));
        assert!(socket.unwrap().nodelay().unwrap(), "Nagle is on toward {peer}");
    }
}

/// With no tickets to send, nothing would carry the ACK of its `Finished`.
fn a_client_with_nagle_does_not_wait_for_a_delayed_ack(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "--no-resumption");
    let first_answer = |_| {
        let mut stream = server.connect();
        stream.sock.set_nodelay(false).and_then(|()| stream.flush()).unwrap();
        let start = std::time::Instant::now();
        assert_echoes(&mut stream);
        start.elapsed()
    };
    assert!((0..50).map(first_answer).min().unwrap() < Duration::from_millis(20));
}

on_both_stacks! {
    a_large_echo_arrives_whole_under_back_pressure,
    a_backend_may_answer_after_the_client_has_closed,
    a_stream_that_is_cut_short_does_not_look_whole_after_two_hops,
    an_answer_survives_what_the_client_sends_after_the_backend_has_gone,
    a_reset_that_a_write_sees_first_is_no_clean_end,
    an_idle_timeout_that_drops_bytes_resets,
    a_slow_reader_is_not_idle,
    a_half_closed_connection_goes_on_for_seconds,
    #[ignore = "slow: `make test-all` runs it"]
    a_half_closed_connection_goes_on_for_minutes,
    nagle_is_off_toward_the_client_and_the_backend,
    #[ignore = "it asserts a time: `make test-all` runs it"]
    a_client_with_nagle_does_not_wait_for_a_delayed_ack,
}
