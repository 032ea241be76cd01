//! The server to beat: one thread, a bare epoll loop, stock rustls on AWS-LC, and liboqs for Falcon.
//!
//! It echoes. It has no timeouts, limits or metrics, and never resumes a session. It is frozen, so
//! that ratios stay comparable: change it only to make it faster.

#![forbid(unsafe_code)]

mod keys;

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig, ServerConnection};
use slab::Slab;
use socket2::{Domain, Socket, Type};

const LISTENER: Token = Token(usize::MAX);

#[derive(Parser)]
struct Args {
    /// Directories with a cert.pem and a key.pem. With several, SNI picks one by its common name.
    #[arg(required = true)]
    keys: Vec<PathBuf>,
    /// Require client certificates from this CA
    #[arg(long)]
    client_ca: Option<PathBuf>,
}

fn config(args: &Args) -> anyhow::Result<ServerConfig> {
    // With P-384 in the list, rustls would choose it, and be three times slower.
    let kx_groups = vec![kx_group::X25519MLKEM768, kx_group::X25519, kx_group::SECP256R1];
    let provider = Arc::new(CryptoProvider { kx_groups, ..default_provider() });
    let verifier = match &args.client_ca {
        Some(file) => {
            let mut roots = RootCertStore::empty();
            roots.add(bsign_engine::read_certificates(file)?[0].as_der().into())?;
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(keys::resolver(&args.keys)?);
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn listen() -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    socket.listen(65_535)?;
    Ok(TcpListener::from_std(socket.into()))
}

fn main() -> anyhow::Result<()> {
    let config = Arc::new(config(&Args::parse())?);
    let (mut poll, mut listener) = (Poll::new()?, listen()?);
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    eprintln!("address={}", listener.local_addr()?);

    let (mut events, mut connections) = (Events::with_capacity(1024), Slab::new());
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut socket, _)) = listener.accept() {
                    let token = Token(connections.vacant_key());
                    poll.registry().register(
                        &mut socket,
                        token,
                        Interest::READABLE | Interest::WRITABLE,
                    )?;
                    connections.insert((socket, ServerConnection::new(config.clone())?));
                }
            } else if let Some((socket, session)) = connections.get_mut(event.token().0) {
                let is_open = advance(socket, session, event.is_readable());
                if !is_open.unwrap_or(false) || event.is_read_closed() {
                    connections.remove(event.token().0);
                }
            }
        }
    }
}

/// Returns whether the connection goes on.
fn advance(
    socket: &mut TcpStream,
    session: &mut ServerConnection,
    is_readable: bool,
) -> anyhow::Result<bool> {
    let (mut source, mut is_open) = (UntilShortRead { socket, has_more: is_readable }, true);
    while source.has_more && is_open {
        match session.read_tls(&mut source) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            len => is_open = len? > 0,
        }
        is_open &= !session.process_new_packets()?.peer_has_closed();
        while let Ok(chunk @ [_, ..]) = session.reader().fill_buf() {
            let chunk = chunk.to_vec();
            session.reader().consume(chunk.len());
            session.writer().write_all(&chunk)?;
        }
    }
    if !is_open {
        session.send_close_notify();
    }
    while session.wants_write() {
        match session.write_tls(source.socket) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => break,
            len => drop(len?),
        }
    }
    Ok(is_open)
}

/// A short read has emptied the socket, which saves the read that would fail.
struct UntilShortRead<'a> {
    socket: &'a mut TcpStream,
    has_more: bool,
}

impl Read for UntilShortRead<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer).inspect(|&len| self.has_more = len == buffer.len())
    }
}
