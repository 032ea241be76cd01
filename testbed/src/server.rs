//! A server under test, as a child process.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, ensure};
use nix::time::ClockId;
use nix::unistd::Pid;
use serde::Serialize;

use crate::cores::Core;
use crate::keys::{Keys, cert_in, key_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Signing {
    Plain,
    Batch,
    /// A signature of the plain size that costs nothing.
    Floor,
}

/// Killed when dropped.
struct Process(Child);

pub struct Server {
    process: Process,
    pub address: SocketAddr,
}

pub fn program(name: &str) -> anyhow::Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    ensure!(path.exists(), "{} is missing; run `make build`", path.display());
    Ok(path)
}

impl Server {
    pub fn start(keys: &Keys, signing: Signing, core: Core) -> anyhow::Result<Self> {
        let mut command = command(keys, signing)?;
        let mut process = Process(core.run(|| Ok(command.stderr(Stdio::piped()).spawn()?))?);

        let mut log = BufReader::new(process.0.stderr.take().context("no pipe")?).lines();
        let first_line = log.next().context("the server said nothing")??;
        let address = first_line.split(' ').find_map(|field| field.strip_prefix("address="));
        let address =
            address.with_context(|| format!("the server did not start: {first_line}"))?.parse()?;
        thread::spawn(|| {
            log.map_while(Result::ok)
                .filter(|line| !line.contains(" INFO "))
                .for_each(|line| eprintln!("server: {line}"))
        });
        Ok(Self { process, address })
    }

    /// Of all its threads, in the kernel too.
    pub fn cpu_time(&self) -> anyhow::Result<Duration> {
        let pid = Pid::from_raw(self.process.0.id().try_into()?);
        Ok(ClockId::pid_cpu_clock_id(pid)?.now()?.into())
    }
}

fn command(keys: &Keys, signing: Signing) -> anyhow::Result<Command> {
    if signing == Signing::Floor {
        let mut command = Command::new(env::current_exe()?);
        command.arg("floor-server").arg(keys.directory());
        return Ok(command);
    }
    let mut command = Command::new(program("tcpserver")?);
    command.args([
        "--listen",
        "127.0.0.1:0",
        "--tls",
        "openssl",
        "--workers",
        "1",
        "--no-resumption",
    ]);
    command.arg("--cert").arg(cert_in(keys.directory())).arg("--key").arg(key_in(keys.directory()));
    command.args((signing == Signing::Plain).then_some("--no-batch"));
    command.args(keys.emulates_floats().then_some("--fpemu"));
    Ok(command)
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
