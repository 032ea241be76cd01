//! The `loadgen` command.

use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use bsign_rustls::{Offer, ServerVerifier};
use clap::{ArgGroup, Parser};
use loadgen::{Client, Load};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustls::pki_types::ServerName;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MAX_RATE: f64 = 1e6;
const MAX_DURATION: Duration = Duration::from_secs(7 * 86_400);

/// Makes full TLS handshakes, verifies every certificate and signature, and counts those that
/// were batched. Exits with 1 if any failed.
#[derive(Parser)]
#[command(version, group(ArgGroup::new("load").required(true)))]
struct Args {
    /// The server, as HOST:PORT
    #[arg(value_name = "ADDR")]
    address: String,
    /// A CA's certificate, or the server's own to pin it
    #[arg(long, value_name = "FILE")]
    ca: PathBuf,
    /// Start this many handshakes a second
    #[arg(long, group = "load", value_name = "PER_SECOND", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Keep this many connections going
    #[arg(long, group = "load", value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// How long to start handshakes for, such as 5s or 2m
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// The name to send as SNI and to check [default: the host of ADDR, unchecked when pinned]
    #[arg(long, value_name = "HOST")]
    name: Option<String>,
    /// Offer no batch scheme
    #[arg(long)]
    no_batch: bool,
    /// Lead with X25519MLKEM768 instead of X25519
    #[arg(long)]
    hybrid: bool,
    /// Present this client certificate, then its issuers
    #[arg(long, value_name = "CHAIN", requires = "key")]
    cert: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, requires = "cert")]
    key: Option<PathBuf>,
    /// Resume a session whenever there is a ticket
    #[arg(long)]
    resume: bool,
    /// Fail a handshake that takes longer than this
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    timeout: Duration,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn parse_rate(text: &str) -> anyhow::Result<f64> {
    let rate: f64 = text.parse()?;
    anyhow::ensure!(rate > 0.0 && rate <= MAX_RATE, "it must be above 0 and at most {MAX_RATE}");
    Ok(rate)
}

fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    anyhow::ensure!(
        !duration.is_zero() && duration <= MAX_DURATION,
        "it must be above 0 and at most 7 days"
    );
    Ok(duration)
}

impl Args {
    fn client(&self) -> anyhow::Result<Client> {
        let address = self.address.to_socket_addrs().map(|mut found| found.next());
        let address = address
            .with_context(|| {
                format!("cannot use {:?} as HOST:PORT, such as 127.0.0.1:8443", self.address)
            })?
            .with_context(|| format!("{:?} has no address", self.address))?;
        let host =
            self.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']));
        let name = self.name.as_deref().unwrap_or(host);
        let name = ServerName::try_from(name.to_owned())
            .with_context(|| format!("{name:?} is not a DNS name or an IP address"))?;

        let offer = if self.no_batch { Offer::Plain } else { Offer::Batch };
        let verifier = ServerVerifier::new(&bsign_engine::read_certificates(&self.ca)?, offer)
            .with_context(|| format!("{}: cannot be trusted", self.ca.display()))?;
        let verifier = if self.name.is_some() { verifier } else { verifier.without_pinned_names() };
        let mut client = Client::new(address, name, verifier)?;
        client.timeout = self.timeout;
        if self.hybrid {
            client = client.hybrid()?;
        }
        if let Some((cert, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            client = client.presenting(&bsign_engine::Identity::load(cert, key)?, offer)?;
        }
        Ok(if self.resume { client.resuming() } else { client })
    }

    /// Returns whether every handshake completed.
    fn run(&self, client: Client) -> anyhow::Result<bool> {
        let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
        let concurrency = self.concurrency.map(|count| Load::Concurrency(count.into()));
        let load = concurrency.or(self.rate.map(Load::Rate)).context("no load was given")?;

        let report = loadgen::run(client, load, self.duration)?;
        let text =
            if self.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
        writeln!(io::stdout(), "{text}")?;
        for (cause, count) in &report.failures {
            eprintln!("loadgen: {count} failed: {}", cause.replace(char::is_control, " "));
        }
        if report.failures.keys().any(|cause| cause.contains("UnknownIssuer")) {
            eprintln!(
                "loadgen: hint: {:?} holds neither the server's certificate nor its CA's",
                self.ca
            );
        }
        Ok(report.failed == 0 && report.completed > 0)
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = args.client().map_err(|error| (error, 2));
    match outcome.and_then(|client| args.run(client).map_err(|error| (error, 1))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err((error, status)) => {
            eprintln!("loadgen: error: {error:#}");
            status.into()
        }
    }
}
