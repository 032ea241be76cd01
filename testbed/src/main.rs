//! Runs the demo and the benchmarks, on the programs that stand beside it.

#![forbid(unsafe_code)]

mod cores;
mod demo;
mod floor;
mod keys;
mod measure;
mod results;
mod server;
mod stock;
mod suites;
mod traffic;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::suites::{Plan, Suite};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures plain against batch signing over loopback.
#[derive(Parser)]
enum Command {
    /// One short round for a few schemes
    Demo,
    /// Measure the published figures, and rewrite their files
    Bench {
        /// The tables to measure [default: all]
        suites: Vec<Suite>,
        #[command(flatten)]
        plan: Plan,
    },
    /// A server whose signature costs nothing, and is false
    #[command(hide = true)]
    FloorServer { keys: PathBuf },
}

fn main() -> anyhow::Result<()> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    match Command::parse() {
        Command::Demo => demo::run(),
        Command::Bench { suites, plan } => {
            let suites = if suites.is_empty() { Suite::value_variants() } else { &suites };
            suites.iter().try_for_each(|suite| suite.run(&plan))
        }
        Command::FloorServer { keys } => floor::serve(&keys),
    }
}
