//! PROXY headers, in and out. The `ppp` crate is the other side.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;

use ppp::v2::{Builder, Command, Header, Protocol, Type, Version};

use crate::backend::echoing;
use crate::client::{assert_echoes, echo};
use crate::server::{ROUTE, Server};

/// Reads the version 2 header that an echoing backend sends back.
pub fn read_v2(stream: &mut impl Read) -> Header<'static> {
    let mut bytes = vec![0; 16];
    stream.read_exact(&mut bytes).unwrap();
    let len = u16::from_be_bytes([bytes[14], bytes[15]]);
    stream.take(len.into()).read_to_end(&mut bytes).unwrap();
    Header::try_from(&bytes[..]).unwrap().to_owned()
}

pub fn field(header: &Header<'_>, kind: impl Into<u8>) -> Option<String> {
    let kind = kind.into();
    let found = header.tlvs().map(Result::unwrap).find(|field| field.kind == kind)?;
    Some(String::from_utf8_lossy(&found.value).into())
}

fn behind_a_proxy(stack: &str, proxy_from: &str, rest: &str) -> Server {
    let config = format!(
        "[[listener]]\naddress = '127.0.0.1:0'\nproxy_from = [{proxy_from}]\n\
         {ROUTE}alpn = ['h2']\npool = 'p'\n[pool.p]\nbackends = ['{}']\n{rest}",
        echoing()
    );
    Server::configured(stack, &config)
}

fn v2(command: Command, source: &str, destination: &str) -> Vec<u8> {
    let addresses: (SocketAddr, SocketAddr) =
        (source.parse().unwrap(), destination.parse().unwrap());
    let builder = Builder::with_addresses(Version::Two | command, Protocol::Stream, addresses);
    builder.write_tlv(0xe0, b"spiffe://forged/name").unwrap().build().unwrap()
}

fn a_trusted_source_says_who_the_client_is(stack: &str) {
    let server = behind_a_proxy(stack, "'10.0.0.1', '127.0.0.0/8'", "send_proxy = 'v1'");
    let v1 = "PROXY TCP4 192.0.2.1 192.0.2.2 1111 443\r\n";
    for (header, expected) in [
        (v1.into(), Some(v1)),
        (v2(Command::Proxy, "192.0.2.1:1111", "192.0.2.2:443"), Some(v1)),
        (
            v2(Command::Proxy, "[2001:db8::1]:1111", "[2001:db8::2]:443"),
            Some("PROXY TCP6 2001:db8::1 2001:db8::2 1111 443\r\n"),
        ),
        (b"PROXY UNKNOWN\r\n".into(), None),
        // A LOCAL header's body is skipped, and its addresses mean nothing.
        (v2(Command::Local, "192.0.2.1:1111", "192.0.2.2:443"), None),
    ] {
        let (mut stream, mut line) = (server.connect(), String::new());
        header.chunks(7).for_each(|part| stream.sock.write_all(part).unwrap());
        let ports = (stream.sock.local_addr().unwrap().port(), server.address.port());
        let own = format!("PROXY TCP4 127.0.0.1 127.0.0.1 {} {}\r\n", ports.0, ports.1);
        BufReader::new(&mut stream).read_line(&mut line).unwrap();
        assert_eq!(line, expected.unwrap_or(&own));
        assert_echoes(&mut stream);
    }
    echo(&mut server.connect()).expect_err("a trusted source got in without a header");
}

fn a_header_from_any_other_source_is_refused(stack: &str) {
    let server = behind_a_proxy(stack, "'10.0.0.0/8'", "");
    let mut stream = server.connect();
    stream.sock.write_all(&v2(Command::Proxy, "192.0.2.1:1", "192.0.2.2:2")).unwrap();
    echo(&mut stream).unwrap_err();
    assert_echoes(&mut server.connect());
}

fn version_2_adds_our_own_fields_and_drops_those_that_came_in(stack: &str) {
    let server = behind_a_proxy(stack, "'127.0.0.1'", "send_proxy = 'v2'");
    let mut stream = server.client.asking_for("example.org", &["h2"]).connect(server.address);
    let sent = v2(Command::Proxy, "192.0.2.1:1111", "192.0.2.2:443");
    stream.sock.write_all(&sent).unwrap();
    let header = read_v2(&mut stream);
    assert_eq!(header.addresses, Header::try_from(&sent[..]).unwrap().addresses);
    assert_eq!(field(&header, Type::ALPN).unwrap(), "h2");
    assert_eq!(field(&header, Type::Authority).unwrap(), "example.org");
    assert_eq!(field(&header, Type::SSL).unwrap(), "\x01\0\0\0\0\x21\0\x07TLSv1.3");
    assert_eq!(field(&header, 0xe0), None);
}

fn the_rate_per_source_follows_the_header(stack: &str) {
    let server = behind_a_proxy(stack, "'127.0.0.1'", "[limits]\nrate_per_source = 1");
    let is_served = |source: &str| {
        let mut stream = server.connect();
        stream.sock.write_all(&v2(Command::Proxy, source, "192.0.2.2:443")).unwrap();
        echo(&mut stream).is_ok()
    };
    testkit::eventually("the source is refused", || !is_served("192.0.2.1:1"));
    assert!(is_served("192.0.2.3:1") || is_served("192.0.2.4:1"));
    assert!(server.metric(r#"refused_total{reason="source_rate"}"#) >= 1.0);
}

on_both_stacks! {
    a_trusted_source_says_who_the_client_is,
    a_header_from_any_other_source_is_refused,
    version_2_adds_our_own_fields_and_drops_those_that_came_in,
    the_rate_per_source_follows_the_header,
}
