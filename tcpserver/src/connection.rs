//! Carries an established connection's bytes.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

/// The most that one TLS record holds.
const BUFFER_LEN: usize = 16 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) async fn echo(stream: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    let (reader, writer) = tokio::io::split(stream);
    pump(reader, writer).await
}

pub(crate) async fn connect(backend: SocketAddr) -> io::Result<TcpStream> {
    let socket = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(backend)).await??;
    socket.set_nodelay(true)?;
    Ok(socket)
}

/// Each direction ends by itself, so one side may close while the other still sends.
pub(crate) async fn forward(
    client: impl AsyncRead + AsyncWrite,
    mut backend: TcpStream,
) -> io::Result<()> {
    let ((from_client, to_client), (from_backend, to_backend)) =
        (tokio::io::split(client), backend.split());
    tokio::try_join!(pump(from_client, to_backend), pump(from_backend, to_client)).map(drop)
}

async fn pump(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_LEN];
    loop {
        match reader.read(&mut buffer).await {
            Ok(0) => break,
            Ok(len) => {
                writer.write_all(&buffer[..len]).await?;
                // rustls keeps what the socket would not take, until it is told to send it.
                writer.flush().await?;
            }
            // Many clients close their half without close_notify, and still want the answer.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => return Err(error),
        }
    }
    writer.shutdown().await
}
