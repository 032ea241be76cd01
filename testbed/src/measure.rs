//! One run of one client against one server.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use loadgen::{Load, Report};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::Serialize;

use crate::cores::Cores;
use crate::keys::{Keys, cert_in};
use crate::server::{Server, Signing, program};

pub const CONNECTIONS: usize = 128;
const WARM_UP: Duration = Duration::from_millis(100);

/// A row of a raw results file.
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub scheme: &'static str,
    pub signing: Signing,
    pub load: String,
    pub busy_loop: bool,
    pub completed: u64,
    pub per_second: f64,
    pub server_us: f64,
    pub client_us: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub mean_tree_size: Option<f64>,
}

/// A warm server, and the client that goes with it.
pub struct Contender<'a> {
    keys: &'a Keys,
    signing: Signing,
    cores: Cores,
    server: Server,
}

impl<'a> Contender<'a> {
    pub fn start(keys: &'a Keys, signing: Signing, cores: Cores) -> anyhow::Result<Self> {
        let server = Server::on_openssl(keys, signing, cores.server)?;
        let contender = Self { keys, signing, cores, server };
        contender.run(Load::Concurrency(8), WARM_UP)?;
        Ok(contender)
    }

    /// Saturates the server, for the measure of its CPU time.
    pub fn saturate(&self, duration: Duration) -> anyhow::Result<Sample> {
        let sample = self
            .cores
            .server
            .keep_busy(1, || self.run(Load::Concurrency(CONNECTIONS), duration))?;
        Ok(Sample { busy_loop: true, ..sample })
    }

    /// Fails unless every handshake completed, and was batched or plain as it should be.
    pub fn run(&self, load: Load, duration: Duration) -> anyhow::Result<Sample> {
        let mut client = self.client(load, duration)?;
        let (server_before, client_before) = (self.server.cpu_time()?, children_cpu_us()?);
        let output = self.cores.client.run(|| Ok(client.output()?))?;
        let server_us = (self.server.cpu_time()? - server_before).as_secs_f64() * 1e6;
        let client_us = children_cpu_us()? - client_before;

        let (scheme, signing) = (self.keys.label, self.signing);
        let report: Report = serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let Report { completed, batched, failures, latency_ms, .. } = &report;
        ensure!(failures.is_empty() && *completed > 0, "{scheme}, {signing:?}: {failures:?}");
        let expected = if signing == Signing::Batch { *completed } else { 0 };
        ensure!(
            *batched == expected,
            "{scheme}, {signing:?}: {batched} of {completed} were batched"
        );
        Ok(Sample {
            scheme,
            signing,
            load: describe(load),
            busy_loop: false,
            completed: *completed,
            per_second: report.handshakes_per_second,
            server_us: server_us / *completed as f64,
            client_us: client_us / *completed as f64,
            p50_ms: latency_ms.p50,
            p99_ms: latency_ms.p99,
            mean_tree_size: report.mean_tree_size,
        })
    }

    fn client(&self, load: Load, duration: Duration) -> anyhow::Result<Command> {
        let (address, millis) = (self.server.address.to_string(), duration.as_millis());
        if let (Signing::Floor, Load::Concurrency(connections)) = (self.signing, load) {
            let mut command = Command::new(env::current_exe()?);
            command.args(["floor-client", &address]).arg(self.keys.directory());
            command.args([connections.to_string(), millis.to_string()]);
            return Ok(command);
        }
        let mut command = Command::new(program("loadgen")?);
        command.args([&address, "--json", "--name", "localhost", "--timeout=60s"]);
        command.arg("--ca").arg(cert_in(self.keys.directory()));
        command.args([describe(load), format!("--duration={millis}ms")]);
        Ok(command)
    }
}

/// As `loadgen`'s flag.
fn describe(load: Load) -> String {
    match load {
        Load::Concurrency(connections) => format!("--concurrency={connections}"),
        Load::Rate(per_second) => format!("--rate={per_second:.0}"),
    }
}

/// Of the children that have ended, which a running server has not.
fn children_cpu_us() -> anyhow::Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64)
}
