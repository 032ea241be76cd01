//! Both ends of the bytes that go through a proxy: TLS clients, and their backend.

use std::cell::Cell;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bsign_rustls::Offer;
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite, kx_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::{JoinSet, LocalSet, spawn_local};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::keys::Keys;

const CHUNK: &[u8] = &[0x5a; 256 << 10];
const MESSAGE: [u8; 64] = [Flow::RoundTrips as u8; 64];

/// A client's first byte tells the backend which it wants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Download,
    Upload,
    RoundTrips,
}

pub type Stream = TlsStream<BufReader<TcpStream>>;

pub struct Traffic {
    backend: TcpListener,
    connector: TlsConnector,
}

/// Both ends, running on the current thread.
pub struct Ends<'a> {
    connector: &'a TlsConnector,
    /// Bytes that have arrived at either end, or round trips.
    pub done: Rc<Cell<u64>>,
    flows: JoinSet<anyhow::Result<()>>,
}

impl Traffic {
    pub fn new(keys: &Keys) -> anyhow::Result<Self> {
        let provider = CryptoProvider {
            cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
            kx_groups: vec![kx_group::X25519],
            ..(*Offer::Batch.provider()).clone()
        };
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(keys.verifier(Offer::Batch)?))
            .with_no_client_auth();
        let backend = TcpListener::bind("127.0.0.1:0")?;
        backend.set_nonblocking(true)?;
        Ok(Self { backend, connector: Arc::new(config).into() })
    }

    pub fn backend(&self) -> io::Result<SocketAddr> {
        self.backend.local_addr()
    }

    /// Every connection closes when `work` is over.
    pub fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Ends<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, async {
            let listener = tokio::net::TcpListener::from_std(self.backend.try_clone()?)?;
            let mut ends =
                Ends { connector: &self.connector, done: Rc::default(), flows: JoinSet::new() };
            let done = ends.done.clone();
            spawn_local(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    spawn_local(serve(socket, done.clone()));
                }
            });
            let outcome = work(&mut ends).await?;
            ends.flows.try_join_next().transpose()?.transpose()?;
            Ok(outcome)
        })
    }
}

async fn serve(mut socket: TcpStream, done: Rc<Cell<u64>>) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut buffer = vec![0; MESSAGE.len() + 1];
    let mut len = socket.read(&mut buffer).await?;
    let is = |flow| buffer[..len].first() == Some(&(flow as u8));
    let (is_download, is_upload) = (is(Flow::Download), is(Flow::Upload));
    if is_upload {
        buffer = CHUNK.into();
    }
    while len > 0 {
        if is_download {
            socket.write_all(CHUNK).await?;
            continue;
        } else if is_upload {
            done.update(|done| done + len as u64);
        } else {
            socket.write_all(&buffer[..len]).await?;
        }
        len = socket.read(&mut buffer).await?;
    }
    Ok(())
}

impl Ends<'_> {
    pub async fn connect(&self, proxy: SocketAddr, read_ahead: usize) -> anyhow::Result<Stream> {
        let socket = TcpSocket::new_v4()?;
        // A reset leaves no port in TIME_WAIT for the next run to miss.
        socket.set_zero_linger()?;
        socket.set_nodelay(true)?;
        let socket = BufReader::with_capacity(read_ahead, socket.connect(proxy).await?);
        let unlimited = |session: &mut rustls::ClientConnection| session.set_buffer_limit(None);
        Ok(self.connector.connect_with("localhost".try_into()?, socket, unlimited).await?)
    }

    /// Returns once the flows are under way. They go on until the end of the run.
    pub async fn start(
        &mut self,
        proxy: SocketAddr,
        flow: Flow,
        connections: usize,
    ) -> anyhow::Result<()> {
        for _ in 0..connections {
            let stream = self.connect(proxy, CHUNK.len()).await?;
            self.flows.spawn_local(keep_flowing(stream, flow, self.done.clone()));
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        Ok(())
    }
}

pub async fn round_trip(stream: &mut Stream) -> anyhow::Result<()> {
    let mut answer = [0; MESSAGE.len()];
    stream.write_all(&MESSAGE).await?;
    stream.read_exact(&mut answer).await?;
    ensure!(answer == MESSAGE, "the echo differs");
    Ok(())
}

async fn keep_flowing(mut stream: Stream, flow: Flow, done: Rc<Cell<u64>>) -> anyhow::Result<()> {
    if flow != Flow::RoundTrips {
        stream.write_all(&[flow as u8]).await?;
    }
    loop {
        match flow {
            Flow::Download => {
                let len = stream.fill_buf().await?.len();
                ensure!(len > 0, "the download ended");
                stream.consume(len);
                done.update(|done| done + len as u64);
            }
            Flow::Upload => {
                stream.write_all(CHUNK).await?;
                stream.flush().await?;
            }
            Flow::RoundTrips => {
                round_trip(&mut stream).await?;
                done.update(|done| done + 1);
            }
        }
    }
}
