//! Routes by SNI and ALPN.

use std::io::Write;

use bsign_engine::Scheme;
use proptest::prelude::*;
use tcpserver::hello::{Assembler, BadHello};
use testkit::{Files, assert_mentions, identity};

use crate::backend::named;
use crate::client::{Client, assert_closed, assert_echoes, dial, echo, greeting};
use crate::server::{LISTENER, ROUTE, Server};

fn routes(routes: &[(char, &str)]) -> String {
    let route = |(letter, keys): &(char, &str)| {
        format!(
            "{ROUTE}pool = '{letter}'\n{keys}\n[pool.{letter}]\nbackends = ['{}']\n",
            named(*letter)
        )
    };
    LISTENER.to_owned() + &routes.iter().map(route).collect::<String>()
}

fn the_closest_name_wins_and_then_the_first_protocol_in_common(stack: &str) {
    let with_default = routes(&[
        ('d', ""),
        ('w', "names = ['*.example.org']"),
        ('a', "names = ['example.org', 'API.example.org']"),
        ('h', "names = ['api.example.org']\nalpn = ['h2', 'http/1.1']"),
    ]);
    let strict = routes(&[('g', "names = ['grpc.example.org']\nalpn = ['h2']")]);
    let server = Server::configured(stack, &(with_default + &strict));
    let addresses = server.addresses();

    for (listener, name, offered, expected) in [
        (0, "example.org", &[][..], Ok(('a', None))),
        (0, "Api.Example.Org", &["imap"], Ok(('a', None))),
        (0, "api.example.org", &["http/1.1", "h2"], Ok(('h', Some("h2")))),
        (0, "api.example.org", &["http/1.1"], Ok(('h', Some("http/1.1")))),
        (0, "www.example.org", &["h2"], Ok(('w', None))),
        (0, "a.www.example.org", &[], Ok(('d', None))),
        (0, "127.0.0.1", &[], Ok(('d', None))),
        (1, "grpc.example.org", &[], Ok(('g', None))),
        (1, "grpc.example.org", &["imap"], Err("NoApplicationProtocol")),
        (1, "example.org", &["h2"], Err("UnrecognisedName")),
    ] {
        let mut stream = server.client.asking_for(name, offered).connect(addresses[listener]);
        match (greeting(&mut stream), expected) {
            (Ok(letter), Ok((route, protocol))) => {
                assert_eq!(
                    (letter, stream.conn.alpn_protocol()),
                    (route, protocol.map(str::as_bytes))
                );
            }
            (Err(error), Err(alert)) => assert_mentions(&error.to_string(), &[alert]),
            (outcome, _) => panic!("{name} with {offered:?}: {outcome:?}"),
        }
    }
}

fn each_name_has_its_own_certificate(stack: &str) {
    let [usual, other] = [Scheme::ED25519, Scheme::ML_DSA_44].map(identity);
    let files = Files::of(&usual);
    files.write_identity("other", &other);
    let config = format!(
        "{LISTENER}{ROUTE}[[listener.route]]\nnames = ['other']\n\
         certificates = [{{ cert = 'other.pem', key = 'other.key' }}]"
    );
    let server = Server::configured_in(stack, files, &config, &usual.chain);
    let client = Client::trusting(&other.chain).build();
    assert_echoes(&mut client.asking_for("other", &[]).connect(server.address));
    echo(&mut client.connect(server.address)).unwrap_err();
}

fn in_records_of(len: usize, hello: &[u8]) -> Vec<u8> {
    let record = |part: &[u8]| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    hello[5..].chunks(len).flat_map(record).collect()
}

fn a_hello_in_many_records_and_segments_is_routed(stack: &str) {
    let server = Server::configured(stack, &routes(&[('d', ""), ('a', "names = ['example.org']")]));
    for record_len in [1, 100, 16_384] {
        let client = Client::trusting(&server.trusted).build().asking_for("example.org", &[]);
        let (mut stream, mut hello) = (client.connect(server.address), Vec::new());
        stream.conn.write_tls(&mut hello).unwrap();
        assert!(hello.len() > 1200, "it has no post-quantum key share");
        for segment in in_records_of(record_len, &hello).chunks(333) {
            stream.sock.write_all(segment).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert_eq!(greeting(&mut stream).unwrap(), 'a');
    }
}

fn what_is_no_hello_is_refused_without_waiting_for_more(stack: &str) {
    let mut server = Server::start(stack, Scheme::ED25519, "--handshake-timeout 1h");
    let endless_empty_records = [22, 3, 1, 0, 0].repeat(40_000);
    for bytes in [b"GET /", &[22, 3, 1, 0, 4, 1, 1, 0, 0][..], &endless_empty_records] {
        let mut socket = dial(server.address);
        let _ = socket.write_all(bytes);
        assert_closed(&mut socket);
    }
    server.process.word_after("the client does not start with");
    server.await_metric(r#"handshakes_total{outcome="failed""#, 3);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn a_hello_reads_the_same_however_it_is_split(
        name in "[a-z]{1,40}\\.example",
        protocols in prop::collection::vec("[a-z0-9/.]{1,20}", 0..4),
        record_len in 1..2000usize,
        segment_len in 1..2000usize,
        damage in any::<(prop::sample::Index, u8)>(),
    ) {
        let protocols: Vec<_> = protocols.iter().map(String::as_str).collect();
        let client = Client::trusting(&[]).build().asking_for(&name, &protocols);
        let (mut bytes, mut records) = (in_records_of(record_len, &client.hello()), Assembler::default());
        for end in (0..bytes.len()).step_by(segment_len) {
            prop_assert_eq!(records.feed(&bytes[..end]), Ok(false));
            prop_assert_eq!(records.hello().err(), Some(BadHello::Malformed));
        }
        prop_assert_eq!(records.feed(&bytes), Ok(true));
        let hello = records.hello().unwrap();
        prop_assert_eq!((hello.server_name, hello.has_tls13, hello.ticket.len()), (Some(&*name), true, 0));
        prop_assert!(hello.protocols().eq(protocols.iter().map(|each| each.as_bytes())));
        prop_assert!(hello.schemes().any(|code| code == Scheme::FALCON_512.batch_code()));

        *damage.0.get_mut(&mut bytes) = damage.1;
        let mut records = Assembler::default();
        let name = records.feed(&bytes).and_then(|_| records.hello()).ok().and_then(|it| it.server_name);
        prop_assert!(name.is_none_or(|name| name.bytes().all(|byte| byte.is_ascii_graphic())));
    }
}

on_both_stacks! {
    the_closest_name_wins_and_then_the_first_protocol_in_common,
    each_name_has_its_own_certificate,
    a_hello_in_many_records_and_segments_is_routed,
    what_is_no_hello_is_refused_without_waiting_for_more,
}
