//! Handshakes of the patched OpenSSL, in memory, against itself and against rustls.

mod batching;
mod certificates;
mod faults;
mod negotiation;
mod peers;
mod wrong_signatures;

#[test]
fn the_patched_version_is_the_one_that_is_linked() {
    assert!(openssl::version::version().starts_with("OpenSSL 1.1.1w"));
}
