//! The `tcpserver` command, against our clients and against stock ones.

macro_rules! on_both_stacks {
    ($($(#[$attribute:meta])* $test:ident,)*) => {
        mod on_rustls {
            $(#[test] $(#[$attribute])* fn $test() { super::$test("rustls") })*
        }
        mod on_openssl {
            $(#[test] $(#[$attribute])* fn $test() { super::$test("openssl") })*
        }
    };
}

mod backend;
mod client;
mod pki;
mod server;

mod balancing;
mod configuration;
mod handshakes;
mod limits;
mod manual;
mod operations;
mod proxy_protocol;
mod relaying;
mod routing;
mod sidecar;
mod stock_peers;
