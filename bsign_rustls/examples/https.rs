//! An HTTPS server on hyper and a multi-threaded runtime, with batch signing.
//!
//!     cargo run --release --example https -- 127.0.0.1:8443 keys/cert.pem keys/key.pem

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bsign_engine::{Config, Engine, Identity};
use bsign_rustls::{HandshakeThreads, Identities, Offer};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

type AnyError = Box<dyn Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), AnyError> {
    let [_, address, chain, key] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: https ADDR CHAIN KEY".into());
    };
    serve(TcpListener::bind(address).await?, Identity::load(chain, key)?).await
}

/// Answers every request with how many handshakes have been batched.
pub async fn serve(listener: TcpListener, identity: Identity) -> Result<(), AnyError> {
    let config = rustls::ServerConfig::builder_with_provider(Offer::Batch.provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(Identities::new(&[identity], Offer::Batch)?));
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let engine = Engine::new(Config::default())?;
    let threads = HandshakeThreads::new(&engine, std::thread::available_parallelism()?)?;

    loop {
        let handshake = acceptor.accept(listener.accept().await?.0);
        let (threads, engine) = (threads.clone(), engine.clone());
        tokio::spawn(async move {
            let stream =
                tokio::time::timeout(Duration::from_secs(10), threads.handshake(handshake))
                    .await??;
            let answer = service_fn(|_| {
                let body = format!("{} handshakes were batched\n", engine.counters().signed);
                async { Ok::<_, Infallible>(hyper::Response::new(body)) }
            });
            Ok::<_, AnyError>(
                http1::Builder::new().serve_connection(TokioIo::new(stream), answer).await?,
            )
        });
    }
}
