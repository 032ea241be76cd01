//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bsign_engine::Config;
use clap::{Parser, ValueEnum};

/// Terminates TLS, signing handshakes in batches for clients that offer it. Echoes, or forwards
/// to backends.
#[derive(Parser)]
#[command(version)]
pub struct Args {
    /// Where to listen, as HOST:PORT
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    pub listen: SocketAddr,
    /// The certificate, then its issuers
    #[arg(long, value_name = "CHAIN")]
    pub cert: PathBuf,
    /// The private key
    #[arg(long)]
    pub key: PathBuf,
    /// Forward plain TCP to HOST:PORT; give several to take them in turn [default: echo]
    #[arg(long, value_name = "ADDR", value_parser = resolve)]
    pub backend: Vec<SocketAddr>,
    /// The TLS library
    #[arg(long, value_enum, default_value_t = Tls::Rustls)]
    pub tls: Tls,
    /// Threads that serve connections [default: one for each core]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    pub workers: Option<NonZeroUsize>,
    /// Sign every handshake plainly, on its worker
    #[arg(long)]
    pub no_batch: bool,
    /// Give clients no way to resume a session
    #[arg(long)]
    pub no_resumption: bool,
    /// Drop a handshake that takes longer than this
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_timeout)]
    pub handshake_timeout: Duration,
    /// After SIGTERM, let open connections go on for this long
    #[arg(long, value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    pub drain_timeout: Duration,

    /// The most handshakes in a tree
    #[arg(long, help_heading = "Signing", value_name = "N", default_value_t = Config::default().tree_size)]
    pub tree_size: usize,
    /// Signing threads [default: one for each signing core, or for every eight cores]
    #[arg(long, help_heading = "Signing", value_name = "N")]
    pub signing_threads: Option<usize>,
    /// Reserve these cores for signing, with commas between them
    #[arg(long, help_heading = "Signing", value_name = "LIST", value_delimiter = ',')]
    pub signing_cores: Vec<usize>,
    /// The most handshakes that may wait for a signature; more are refused
    #[arg(long, help_heading = "Signing", value_name = "N", default_value_t = Config::default().queue_limit)]
    pub queue_limit: usize,
    /// Sign with a Falcon key in emulated floating point
    #[arg(long, help_heading = "Signing")]
    pub fpemu: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Tls {
    /// rustls, with post-quantum key exchange
    Rustls,
    /// OpenSSL 1.1.1w with the batch-signing patch
    Openssl,
}

impl Args {
    pub fn engine_config(&self) -> Config {
        let mut config = Config::default();
        config.tree_size = self.tree_size;
        config.queue_limit = self.queue_limit;
        config.cores.clone_from(&self.signing_cores);
        let one_per_core = Some(self.signing_cores.len()).filter(|&cores| cores > 0);
        config.threads = self.signing_threads.or(one_per_core).unwrap_or(config.threads);
        config
    }
}

fn resolve(address: &str) -> anyhow::Result<SocketAddr> {
    let mut found = address
        .to_socket_addrs()
        .map_err(|error| anyhow!("write HOST:PORT, such as 127.0.0.1:8443 ({error})"))?;
    found.next().context("the name has no address")
}

fn parse_timeout(text: &str) -> anyhow::Result<Duration> {
    Some(humantime::parse_duration(text)?)
        .filter(|time| !time.is_zero())
        .context("it must be above 0")
}

fn parse_workers(text: &str) -> anyhow::Result<NonZeroUsize> {
    let workers = NonZeroUsize::new(text.parse()?).filter(|workers| workers.get() <= 1024);
    workers.context("it must be 1 to 1024")
}
