//! Which backend a connection gets.

use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{fs, thread};

use bsign_engine::Scheme;
use testkit::{Ca, Files, assert_mentions, eventually, identity, unpacked};

use crate::backend::{Backend, greet_and_echo, named, private_host};
use crate::client::{assert_closed, assert_echoes, echo, greeting};
use crate::server::{LISTENER, ROUTE, Server, tcpserver, to_pool};

fn letters(server: &Server, count: usize) -> String {
    (0..count).map(|_| greeting(&mut server.connect()).unwrap()).collect()
}

fn backends_take_turns_and_one_that_refuses_is_passed_over(stack: &str) {
    // Nothing listens on port 1.
    let args = format!("--backend {} --backend 127.0.0.1:1 --backend {}", named('a'), named('b'));
    let server = Server::start(stack, Scheme::ED25519, &args);
    assert_eq!(letters(&server, 8), "abababab");
    assert_eq!(server.metric(r#"backend_up{backend="127.0.0.1:1""#), 0.0);
    assert_eq!(server.metric("backend_up"), 2.0);
}

fn least_connections_counts_across_reloads(stack: &str) {
    let (a, b) = (named('a'), named('b'));
    let server = Server::configured(stack, &to_pool(&format!("backends = ['{a}']")));
    let open = |count| {
        let mut streams: Vec<_> = (0..count).map(|_| server.connect()).collect();
        (streams.iter_mut().map(|each| greeting(each).unwrap()).collect::<String>(), streams)
    };
    let on_a = open(3);
    let both = format!("backends = ['{a}', '{b}']\nbalance = 'least-connections'");
    server.reconfigure("applied", &to_pool(&both));
    let on_b = open(3);
    assert_eq!(on_b.0, "bbb");
    drop(on_a);
    server.await_metric("backend_connections", 3);
    assert_eq!(open(3).0, "aaa");
}

fn health_checks_take_a_backend_out_and_put_it_back_with_no_client(stack: &str) {
    let address = format!("{}:8000", private_host());
    let start = || Backend::at(&address, |socket| greet_and_echo('a', socket));
    let backend = start();
    let pool = format!("backends = ['{address}']\nhealth_interval = '20ms'");
    let server = Server::configured(stack, &to_pool(&pool));
    assert_mentions(&server.get("/ready"), &["200 OK"]);

    backend.kill();
    server.await_metric("backend_up", 0);
    assert_mentions(&server.get("/ready"), &["503", "no backend is up"]);
    assert_closed(&mut server.connect());
    server.await_metric(r#"refused_total{reason="no_backend"}"#, 1);

    let _backend = start();
    server.await_metric("backend_up", 1);
    assert_eq!(letters(&server, 1), "a");
}

fn a_backend_killed_under_load_costs_only_its_own_connections(stack: &str) {
    let doomed = Backend::at((private_host(), 0), |socket| greet_and_echo('d', socket));
    let pool = format!("backends = ['{}', '{}']", named('a'), doomed.address);
    let server = Server::configured(stack, &to_pool(&pool));
    let (served, lost, is_over) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    let mut held =
        [(); 2].map(|()| server.connect()).map(|mut it| (greeting(&mut it).unwrap(), it));

    let clients = 8;
    let client = || {
        while !is_over.load(SeqCst) {
            let mut stream = server.connect();
            match greeting(&mut stream) {
                Ok('a') => assert_echoes(&mut stream),
                greeted if greeted.is_ok() && echo(&mut stream).is_ok() => {}
                _ => drop(lost.fetch_add(1, SeqCst)),
            }
            served.fetch_add(1, SeqCst);
        }
    };
    thread::scope(|scope| {
        (0..clients).for_each(|_| drop(scope.spawn(client)));
        eventually("the load is on", || served.load(SeqCst) > 100);
        doomed.kill();
        let at_death = served.load(SeqCst);
        eventually("it has gone on", || served.load(SeqCst) > at_death + 300);
        is_over.store(true, SeqCst);
    });
    // Each client had at most one connection to it.
    assert!(lost.into_inner() <= clients);
    for (letter, stream) in &mut held {
        assert_eq!(echo(stream).is_ok(), *letter == 'a');
    }
}

fn a_name_is_looked_up_again_and_keeps_its_addresses_when_that_fails(stack: &str) {
    let hosts = [private_host(), private_host()];
    for (host, letter) in hosts.iter().zip(['a', 'b']) {
        Backend::at((&**host, 8000), move |socket| greet_and_echo(letter, socket));
    }
    let identity = identity(Scheme::ED25519);
    let files = Files::of(&identity);
    files.write("config.toml", to_pool("backends = ['web.test:8000']\nresolve_interval = '20ms'"));
    // The library that stands in for DNS compares times in whole seconds.
    let (hosts_file, mut time) = (files.path("hosts"), std::time::UNIX_EPOCH);
    let mut publish = |lines: String| {
        let new = hosts_file.with_extension("new");
        time += std::time::Duration::from_secs(10);
        fs::write(&new, lines).and_then(|()| fs::File::open(&new)?.set_modified(time)).unwrap();
        fs::rename(new, &hosts_file).unwrap();
    };
    publish(format!("{} web.test\n", hosts[0]));
    let mut command = tcpserver(&files, "--config config.toml");
    command.env("LD_PRELOAD", unpacked("libnss_wrapper.so")).env("NSS_WRAPPER_HOSTS", &hosts_file);
    let mut server = Server::run_as(command, stack, files, &identity.chain);
    assert_eq!(letters(&server, 2), "aa");

    publish(format!("{} web.test\n{} web.test\n", hosts[0], hosts[1]));
    server.await_metric("backend_up", 2);
    assert!(["ab", "ba"].contains(&&*letters(&server, 2)));
    publish(format!("{} web.test\n", hosts[1]));
    server.await_metric("backend_up", 1);
    assert_eq!(letters(&server, 2), "bb");

    publish(format!("{} other.test\n", hosts[0]));
    server.process.word_after("cannot look a backend up");
    assert_eq!(letters(&server, 1), "b");
}

fn a_backend_may_be_a_unix_socket(stack: &str) {
    let server = Server::configured(stack, &to_pool("backends = ['unix:app.sock']"));
    let listener = UnixListener::bind(server.files.path("app.sock")).unwrap();
    thread::spawn(move || greet_and_echo('u', &listener.accept().unwrap().0));
    assert_eq!(letters(&server, 1), "u");
}

fn tls_to_a_backend_carries_the_name_and_the_protocol(stack: &str) {
    let ca = Ca::new(Scheme::ML_DSA_44);
    let inner = format!(
        "{LISTENER}{ROUTE}names = ['inner.test']\nalpn = ['http/1.1']\necho = true\n\
         {ROUTE}names = ['inner.test']\nalpn = ['h2']\npool = 'p'\n[pool.p]\nbackends = ['{}']",
        named('h')
    );
    let files = Files::of(&ca.issue_to(Scheme::FALCON_512, &["inner.test"]));
    let inner = Server::configured_in(stack, files, &inner, &ca.identity.chain);

    let identity = identity(Scheme::ED25519);
    let files = Files::of(&identity);
    files.write("ca.pem", ca.certificate().to_pem());
    let outer = format!(
        "{LISTENER}{ROUTE}alpn = ['h2']\npool = 'p'\n[pool.p]\nbackends = ['{}']\n\
         tls = {{ ca = 'ca.pem', name = 'inner.test' }}",
        inner.address
    );
    let outer = Server::configured_in(stack, files, &outer, &identity.chain);
    let mut stream = outer.client.asking_for("outer.test", &["h2"]).connect(outer.address);
    assert_eq!(greeting(&mut stream).unwrap(), 'h');
    assert_echoes(&mut stream);
    assert_eq!(inner.metric(r#"handshakes_total{outcome="batch""#), 1.0);
}

on_both_stacks! {
    backends_take_turns_and_one_that_refuses_is_passed_over,
    least_connections_counts_across_reloads,
    health_checks_take_a_backend_out_and_put_it_back_with_no_client,
    a_backend_killed_under_load_costs_only_its_own_connections,
    a_name_is_looked_up_again_and_keeps_its_addresses_when_that_fails,
    a_backend_may_be_a_unix_socket,
    tls_to_a_backend_carries_the_name_and_the_protocol,
}
