//! Reloads, the drain, the admin port and the log.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fs, thread};

use bsign_engine::{Identity, Scheme};
use bsign_rustls::Offer;
use nix::sys::signal::Signal;
use testkit::{Ca, Files, Running, assert_mentions, eventually, identity};

use crate::backend::{echoing, named};
use crate::client::{Client, assert_echoes, dial, greeting, half_close};
use crate::server::{LISTENER, ROUTE, Server, tcpserver, to_pool};

fn presents(server: &Server, identity: &Identity) -> bool {
    let mut stream = Client::trusting(&server.trusted).build().connect(server.address);
    assert_echoes(&mut stream);
    stream.conn.peer_certificates().unwrap()[0][..] == *identity.chain[0].as_der()
}

/// The key is slow, so most reloads land while signatures are pending.
fn a_hundred_reloads_under_load_fail_no_handshake_and_drop_no_byte(stack: &str) {
    let ca = Ca::new(Scheme::ED25519);
    let identities = [(); 2].map(|()| ca.issue(Scheme::FALCON_512));
    let args = format!(
        "--listen 127.0.0.1:0 --cert cert.pem --key key.pem --fpemu --backend {}",
        echoing()
    );
    let server = Server::run(stack, Files::of(&identities[0]), &args, &ca.identity.chain);
    let is_over = AtomicBool::new(false);
    let until_over = || (0u64..).take_while(|_| !is_over.load(SeqCst));
    thread::scope(|scope| {
        scope.spawn(|| {
            until_over().for_each(|_| {
                let report = server.load(Offer::Batch, 16);
                assert_eq!(report.batched, report.completed);
            })
        });
        scope.spawn(|| {
            let (mut stream, mut echoed) = (server.connect(), [0; 8000]);
            for sent in until_over().map(|number| number.to_be_bytes().repeat(1000)) {
                stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
                assert!(echoed[..] == sent);
            }
            assert_eq!(half_close(stream), b"");
        });
        let reloads = scope.spawn(|| {
            for identity in identities.iter().cycle().skip(1).take(100) {
                server.files.write_pair("cert.pem", "key.pem", identity);
                server.reloads("applied", || server.process.signal(Signal::SIGHUP));
                eventually("the new certificate is served", || presents(&server, identity));
            }
        });
        let outcome = reloads.join();
        is_over.store(true, SeqCst);
        outcome.unwrap();
    });
}

fn the_old_pair_serves_until_both_new_files_are_there(stack: &str) {
    let ca = Ca::new(Scheme::ED25519);
    let [old, new] = [(); 2].map(|()| ca.issue(Scheme::ML_DSA_44));
    let config = format!("{LISTENER}{ROUTE}");
    let mut server = Server::configured_in(stack, Files::of(&old), &config, &ca.identity.chain);
    // A change of certificates must not pick up a configuration that is still being edited.
    server.files.write("config.toml", "[[listen");

    server.reloads("failed", || server.files.write_pair("unused.pem", "key.pem", &new));
    server.process.word_after("key.pem: the key does not belong");
    assert!(presents(&server, &old));
    assert_eq!(server.metric("last_reload_failed"), 1.0);
    server.reloads("applied", || server.files.write_pair("cert.pem", "unused.key", &new));
    assert!(presents(&server, &new));
}

fn every_swap_of_a_linked_directory_is_noticed(stack: &str) {
    let (ca, files) = (Ca::new(Scheme::ED25519), Files::empty());
    let publish = |files: &Files, version: usize| {
        let identity = ca.issue(Scheme::ED25519);
        fs::create_dir(files.path(&format!("..{version}"))).unwrap();
        files.write_pair(
            &format!("..{version}/cert.pem"),
            &format!("..{version}/key.pem"),
            &identity,
        );
        symlink(format!("..{version}"), files.path("..data_tmp")).unwrap();
        fs::rename(files.path("..data_tmp"), files.path("..data")).unwrap();
        let _ = fs::remove_dir_all(files.path(&format!("..{}", version - 1)));
        identity
    };
    publish(&files, 1);
    for name in ["cert.pem", "key.pem"] {
        symlink(format!("..data/{name}"), files.path(name)).unwrap();
    }
    let server =
        Server::configured_in(stack, files, &format!("{LISTENER}{ROUTE}"), &ca.identity.chain);
    for version in 2..5 {
        let identity = publish(&server.files, version);
        eventually("the new certificate is served", || presents(&server, &identity));
    }
}

fn a_reload_adds_and_removes_listeners_whole_or_not_at_all(stack: &str) {
    let [a, b] = ['a', 'b'].map(|letter| to_pool(&format!("backends = ['{}']", named(letter))));
    let server = Server::configured(stack, &a);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listener_at =
        |address| format!("[[listener]]\naddress = '{address}'\n{ROUTE}echo = true\n");
    for mistake in [listener_at(taken.local_addr().unwrap()), "colour = 1".into()] {
        server.reconfigure("failed", &format!("{b}{mistake}"));
        assert_eq!(greeting(&mut server.connect()).unwrap(), 'a');
    }

    let added = format!("{}:8443", crate::backend::private_host()).parse().unwrap();
    server.reconfigure("applied", &(b.clone() + &listener_at(added)));
    assert_eq!(greeting(&mut server.connect()).unwrap(), 'b');
    let mut stream = server.client.connect(added);
    assert_echoes(&mut stream);
    server.reconfigure("applied", &b);
    eventually("the port is closed", || TcpStream::connect(added).is_err());
    assert_echoes(&mut stream);
}

fn sigterm_stops_accepting_and_lets_open_connections_finish(stack: &str) {
    let server = Server::start(stack, Scheme::ED25519, "");
    let mut stream = server.connect();
    assert_echoes(&mut stream);
    server.process.signal(Signal::SIGTERM);
    eventually("the port is closed", || TcpStream::connect(server.address).is_err());
    assert_mentions(&server.get("/ready"), &["503", "draining"]);
    assert_mentions(&server.get("/live"), &["200 OK"]);
    server.process.signal(Signal::SIGTERM);
    assert_echoes(&mut stream);
    assert_eq!(half_close(stream), b"");
    server.process.finish().ok();
}

fn the_metrics_agree_with_what_the_clients_saw(stack: &str) {
    let server = Server::start(stack, Scheme::ML_DSA_44, "");
    let (batch, plain) = (server.load(Offer::Batch, 16), server.load(Offer::Plain, 2));
    (0..3).for_each(|_| assert_echoes(&mut server.connect()));
    for (outcome, count) in
        [("batch", batch.completed + 1), ("plain", plain.completed), ("resumed", 2)]
    {
        let series =
            format!(r#"handshakes_total{{outcome="{outcome}",role="server",scheme="ml-dsa-44"}}"#);
        server.await_metric(&series, count as usize);
    }
    assert_eq!(server.metric("tree_size_sum"), batch.batched as f64 + 1.0);
    for histogram in ["tree_size", "signing_seconds", "queue_seconds"] {
        assert_eq!(server.metric(&format!("{histogram}_count")), batch.trees as f64 + 1.0);
        assert!(server.metric(&format!("{histogram}_sum")) > 0.0);
    }
    let expiry = server.trusted[0].validity().end().duration_since(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(server.metric("certificate_expiry_timestamp_seconds"), expiry.as_secs() as f64);
    server.await_metric("connections ", 0);

    let _silent: Vec<_> = (0..50).map(|_| dial(server.admin)).collect();
    assert_mentions(&server.get("/live"), &["200 OK"]);
    assert_mentions(&server.get("/other"), &["404"]);
}

#[test]
fn odd_text_stays_text_in_json_logs_and_metrics() {
    let (identity, odd) = (identity(Scheme::ED25519), "a\"b\\c\nd.pem");
    let files = Files::of(&identity);
    fs::rename(files.path("cert.pem"), files.path(odd)).unwrap();
    let start = |args: &str| {
        let mut command = tcpserver(&files, &format!("--listen 127.0.0.1:0 --key key.pem {args}"));
        command.arg("--cert").arg(odd);
        command
    };
    let mut process = Running::start(&mut start("--log-format json --log-level debug"));
    let address = process.word_after(r#""address":""#);
    let address = address.split('"').next().unwrap().parse().unwrap();
    let mut stream = Client::trusting(&identity.chain).build().connect(address);
    assert_echoes(&mut stream);
    half_close(stream);
    process.word_after("closed");
    let lines = process.output();
    let lines: Vec<serde_json::Value> = lines.lines().map(|line| line.parse().unwrap()).collect();
    let closed = lines.last().unwrap();
    assert_eq!((&closed["server_name"], &closed["from_client"]), (&"localhost".into(), &4.into()));
    assert!(!process.output().contains("admin"), "the admin port is on by default");

    let server = Server::run_as(start(""), "", files, &identity.chain);
    assert_mentions(&server.get("/metrics"), &[r#"{file="a\"b\\c\\nd.pem"}"#]);
}

on_both_stacks! {
    a_hundred_reloads_under_load_fail_no_handshake_and_drop_no_byte,
    the_old_pair_serves_until_both_new_files_are_there,
    every_swap_of_a_linked_directory_is_noticed,
    a_reload_adds_and_removes_listeners_whole_or_not_at_all,
    sigterm_stops_accepting_and_lets_open_connections_finish,
    the_metrics_agree_with_what_the_clients_saw,
}
