//! The `tcpserver` command.

mod args;

use std::process::ExitCode;
use std::time::SystemTime;
use std::{io, thread};

use anyhow::{Context, anyhow};
use bsign_engine::{Counters, Engine, Identity, SigningKey, printable};
use bsign_rustls::Offer;
use clap::Parser;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use tcpserver::tls::{OpenSsl, Rustls, Stack};
use tcpserver::{Server, Settings};

use crate::args::{Args, Tls};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let args = Args::parse();
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    match run(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err((error, status)) => {
            eprintln!("tcpserver: error: {error:#}");
            status.into()
        }
    }
}

/// The error comes with its exit status.
fn run(args: &Args) -> Result<(), (anyhow::Error, u8)> {
    let (identity, settings) = configure(args).map_err(|error| (error, 2))?;
    let (engine, resumes) = (settings.engine.as_ref(), !args.no_resumption);
    let offer = if engine.is_some() { Offer::Batch } else { Offer::Plain };
    let refused =
        |cause: String| (anyhow!("{}: cannot serve it: {cause}", printable(&args.cert)), 2);
    match args.tls {
        Tls::Rustls => serve(
            Rustls::new(&identity, offer, resumes).map_err(|error| refused(error.to_string()))?,
            &settings,
        ),
        Tls::Openssl => serve(
            OpenSsl::new(&identity, engine, resumes).map_err(|error| refused(error.to_string()))?,
            &settings,
        ),
    }
    .map_err(|error| (error, 1))
}

fn configure(args: &Args) -> anyhow::Result<(Identity, Settings)> {
    let make_key =
        if args.fpemu { SigningKey::from_der_with_emulated_floats } else { SigningKey::from_der };
    let identity = Identity::load_with(&args.cert, &args.key, make_key)?;
    if !identity.chain[0].validity().contains(&SystemTime::now()) {
        tracing::warn!(file = ?args.cert, "the certificate has expired, or is not valid yet");
    }
    let engine = Some(Engine::new(args.engine_config())?).filter(|_| !args.no_batch);
    if let Some(engine) = &engine {
        keep_off(&engine.config().cores)?;
    }
    let settings = Settings {
        listen: args.listen,
        backends: args.backend.clone(),
        workers: args.workers.map_or_else(thread::available_parallelism, Ok)?,
        engine,
        scheme: identity.key.scheme(),
        handshake_timeout: args.handshake_timeout,
        drain_timeout: args.drain_timeout,
    };
    Ok((identity, settings))
}

/// Threads that start later inherit this, so the reserved cores are left to the signers.
fn keep_off(reserved: &[usize]) -> anyhow::Result<()> {
    let this_thread = Pid::from_raw(0);
    let mut cores: CpuSet = sched_getaffinity(this_thread)?;
    reserved.iter().try_for_each(|&core| cores.unset(core))?;
    sched_setaffinity(this_thread, &cores)
        .ok()
        .context("--signing-cores leaves no core for the workers")
}

fn serve(stack: impl Stack, settings: &Settings) -> anyhow::Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    // Blocked before any thread starts, so that only the wait below receives them.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;

    let server = Server::start(stack, settings)
        .with_context(|| format!("cannot serve on {}", settings.listen))?;
    let Settings { scheme, workers, engine, .. } = settings;
    tracing::info!(address = %server.address(), %scheme, workers, batch = engine.is_some(), "listening");

    if scheme.is_post_quantum() {
        tracing::info!("clients that do not know {scheme}, such as browsers, cannot connect");
    }

    let signal = stop_signals.wait()?;
    // Another Ctrl-C ends the process at once. Supervisors repeat SIGTERM without meaning that.
    SigSet::from(Signal::SIGINT).thread_unblock()?;
    tracing::info!(%signal, "draining");
    server.drain()?;
    let Counters { signed, trees, failed, refused, abandoned, .. } =
        engine.as_ref().map(Engine::counters).unwrap_or_default();
    tracing::info!(batched = signed, trees, signer_failed = failed, refused, abandoned, "stopped");
    Ok(())
}
