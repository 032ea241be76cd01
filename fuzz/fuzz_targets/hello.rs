//! A ClientHello reads the same whether it arrives at once or in two parts, and never panics.

#![no_main]

// As a file, since its crate would bring in a build of OpenSSL.
#[path = "../../tcpserver/src/hello.rs"]
pub mod hello;

use hello::Assembler;

fn read(bytes: &[u8], split: usize) -> Option<String> {
    let mut records = Assembler::default();
    records.feed(&bytes[..split]).and_then(|_| records.feed(bytes)).ok()?;
    let hello = records.hello().ok()?;
    assert!(hello.server_name.is_none_or(|name| name.bytes().all(|it| it.is_ascii_graphic())));
    let codes = hello.suites().chain(hello.groups()).chain(hello.schemes()).count();
    Some(format!("{hello:?} {codes} {}", hello.protocols().count()))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_eq!(read(bytes, 0), read(bytes, bytes.len() / 2));
    // The same bytes as a hello's body, since three lengths that agree are hard to guess.
    let len = bytes.len().min(16_000) as u16;
    let headers = [&[22, 3, 1][..], &(len + 4).to_be_bytes(), &[1, 0], &len.to_be_bytes()];
    read(&[&headers.concat(), bytes].concat(), 0);
});
