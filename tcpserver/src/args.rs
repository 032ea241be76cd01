//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use bsign_engine::SigningKey;
use clap::{Parser, ValueEnum};
use tcpserver::config::{
    Clients, Config, Endpoint, KeyPair, ListenAddress, PeerRule, Period, Route,
};
use tcpserver::{Options, Tls};

/// A TLS load balancer and mTLS sidecar that signs handshakes in batches for clients that offer it.
///
/// SIGHUP reloads, and SIGTERM drains.
#[derive(Parser)]
#[command(
    version,
    override_usage = "tcpserver --listen ADDR --cert CHAIN --key KEY [OPTIONS]\n       \
                      tcpserver --config FILE [OPTIONS]"
)]
pub struct Args {
    /// Where to listen, as HOST:PORT
    #[arg(long, value_name = "ADDR", required_unless_present = "config")]
    listen: Option<ListenAddress>,
    /// The certificate, then its issuers; repeat it with --key for more kinds of client
    #[arg(long, value_name = "CHAIN", required_unless_present = "config")]
    cert: Vec<PathBuf>,
    /// The private key
    #[arg(long, required_unless_present = "config")]
    key: Vec<PathBuf>,
    /// Forward to HOST:PORT or unix:PATH; give several to take them in turn [default: echo]
    #[arg(long, value_name = "ADDR")]
    backend: Vec<Endpoint>,
    /// Read listeners, routes and pools from this TOML file
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["listen", "cert", "key", "backend", "client_ca", "allow", "crl"])]
    config: Option<PathBuf>,
    /// Read and check every file, and exit
    #[arg(long)]
    pub check: bool,
    /// The TLS library
    #[arg(long, value_enum, default_value_t = Tls::Rustls)]
    tls: Tls,
    /// Threads that serve connections [default: one for each core]
    #[arg(long, value_name = "N", value_parser = parse_workers)]
    workers: Option<NonZeroUsize>,
    /// Sign every handshake plainly, on its worker
    #[arg(long)]
    no_batch: bool,
    /// Give clients no way to resume a session
    #[arg(long)]
    no_resumption: bool,

    /// Require client certificates from the CAs in this file
    #[arg(long, help_heading = "Clients", value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// Allow a DNS name, a SPIFFE ID, *.DOMAIN, spiffe://DOMAIN/PATH/*, or * for anyone
    #[arg(long, help_heading = "Clients", value_name = "NAME", requires = "client_ca")]
    allow: Vec<PeerRule>,
    /// Refuse the certificates on this revocation list
    #[arg(long, help_heading = "Clients", value_name = "FILE", requires = "client_ca")]
    crl: Vec<PathBuf>,

    /// Serve /metrics, /live and /ready here, to anyone who can reach it
    #[arg(long, help_heading = "Operation", value_name = "ADDR")]
    admin: Option<ListenAddress>,
    /// Drop a handshake that takes longer than this [default: 10s]
    #[arg(long, help_heading = "Operation", value_name = "TIME")]
    handshake_timeout: Option<Period>,
    /// Refuse a handshake that would wait longer than this to start [default: 2s]
    #[arg(long, help_heading = "Operation", value_name = "TIME")]
    queue_time: Option<Period>,
    /// After SIGTERM, let open connections go on for this long
    #[arg(long, help_heading = "Operation", value_name = "TIME", default_value = "25s")]
    #[arg(value_parser = humantime::parse_duration)]
    drain_timeout: Duration,
    /// error, warn, info, or debug for a line per connection
    #[arg(long, help_heading = "Operation", value_name = "LEVEL", default_value = "info")]
    pub log_level: tracing::Level,
    /// How log lines are written
    #[arg(long, help_heading = "Operation", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// The most handshakes in a tree
    #[arg(long, help_heading = "Signing", value_name = "N")]
    #[arg(default_value_t = bsign_engine::Config::default().tree_size)]
    tree_size: usize,
    /// Signing threads [default: one for each signing core, or for every eight cores]
    #[arg(long, help_heading = "Signing", value_name = "N")]
    signing_threads: Option<usize>,
    /// Reserve these cores for signing, with commas between them
    #[arg(long, help_heading = "Signing", value_name = "LIST", value_delimiter = ',')]
    #[arg(conflicts_with = "no_batch")]
    pub signing_cores: Vec<usize>,
    /// The most handshakes that may wait for a signature; more are refused
    #[arg(long, help_heading = "Signing", value_name = "N")]
    #[arg(default_value_t = bsign_engine::Config::default().queue_limit)]
    queue_limit: usize,
    /// Sign with a Falcon key in emulated floating point
    #[arg(long, help_heading = "Signing")]
    fpemu: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Args {
    /// Reads the file, if there is one.
    pub fn config(&self) -> anyhow::Result<Config> {
        let mut config = match &self.config {
            Some(path) => Config::read(path)?,
            None => self.config_from_flags()?,
        };
        let limits = &mut config.limits;
        limits.handshake_timeout = self.handshake_timeout.unwrap_or(limits.handshake_timeout);
        limits.queue_time = self.queue_time.unwrap_or(limits.queue_time);
        Ok(config)
    }

    fn config_from_flags(&self) -> anyhow::Result<Config> {
        ensure!(self.cert.len() == self.key.len(), "give one --key for each --cert");
        ensure!(
            self.client_ca.is_none() || !self.allow.is_empty(),
            "--client-ca needs a rule; give --allow NAME, or --allow '*' for all that it certified"
        );
        let pairs = self.cert.iter().cloned().zip(self.key.iter().cloned());
        let clients = |ca| Clients { ca, allow: self.allow.clone(), crls: self.crl.clone() };
        let route = Route {
            certificates: pairs.map(|(cert, key)| KeyPair { cert, key }).collect(),
            clients: self.client_ca.clone().map(clients),
            ..Route::default()
        };
        Ok(Config::single(self.listen.context("give --listen")?, route, self.backend.clone()))
    }

    pub fn options(&self) -> anyhow::Result<Options> {
        let cores = std::thread::available_parallelism()?.get();
        let unreserved = cores.saturating_sub(self.signing_cores.len()).max(1);
        Ok(Options {
            tls: self.tls,
            workers: self.workers.unwrap_or(unreserved.try_into()?),
            batching: (!self.no_batch).then(|| self.engine_config()),
            resumes: !self.no_resumption,
            admin: self.admin.map(|admin| admin.0),
            drain_timeout: self.drain_timeout,
            make_key: Box::new(match self.fpemu {
                true => SigningKey::from_der_with_emulated_floats,
                false => SigningKey::from_der,
            }),
        })
    }

    fn engine_config(&self) -> bsign_engine::Config {
        let mut config = bsign_engine::Config::default();
        config.tree_size = self.tree_size;
        config.queue_limit = self.queue_limit;
        config.cores.clone_from(&self.signing_cores);
        let one_per_core = Some(self.signing_cores.len()).filter(|&cores| cores > 0);
        config.threads = self.signing_threads.or(one_per_core).unwrap_or(config.threads);
        config
    }
}

fn parse_workers(text: &str) -> anyhow::Result<NonZeroUsize> {
    let workers = NonZeroUsize::new(text.parse()?).filter(|workers| workers.get() <= 1024);
    workers.context("it must be 1 to 1024")
}
