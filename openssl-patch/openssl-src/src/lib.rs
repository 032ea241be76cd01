//! Stands in for the `openssl-src` crate, so that `openssl-sys` links OpenSSL 1.1.1w with the
//! batch-signing patches. The names here are the ones that `openssl-sys` calls.
//!
//! The libraries leave `bsign_*` undefined. The program's own copy of `bsign_engine` supplies them.

use std::env;
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

// Embedded, so that Cargo builds OpenSSL again when one of them changes.
const ENGINE_HEADER: &str = include_str!("../../../bsign_engine/include/bsign.h");
const SERIES: [&str; 3] = [
    include_str!("../../1.1.1/0001-post-quantum-keys-and-batch-certificates.patch"),
    include_str!("../../1.1.1/0002-post-quantum-signature-schemes.patch"),
    include_str!("../../1.1.1/0003-batch-certificate-verify.patch"),
];

const OPTIONS: [&str; 7] = [
    "no-shared",
    "no-dso",
    "no-tests",
    "no-comp",
    "no-ssl3",
    "no-weak-ssl-ciphers",
    "--libdir=lib",
];

/// A build of the patched OpenSSL, inside a build script.
pub struct Build {
    openssl_dir: PathBuf,
}

/// Where a finished build was installed.
pub struct Artifacts {
    lib_dir: PathBuf,
    include_dir: PathBuf,
}

impl Default for Build {
    fn default() -> Self {
        // A directory of its own. Another installation's openssl.cnf cannot name our schemes, so
        // any signature list in it would turn them all off.
        Self { openssl_dir: "/etc/bsign/ssl".into() }
    }
}

impl Build {
    /// A build that looks for `openssl.cnf` in `/etc/bsign/ssl`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the directory in which the library looks for `openssl.cnf`.
    pub fn openssl_dir(&mut self, path: PathBuf) -> &mut Self {
        self.openssl_dir = path;
        self
    }

    /// Copies upstream's source, patches it, and installs the static libraries under `OUT_DIR`.
    ///
    /// # Panics
    ///
    /// If a step fails, which is how a build script reports it.
    pub fn build(&mut self) -> Artifacts {
        self.try_build().unwrap_or_else(|error| panic!("cannot build patched OpenSSL: {error}"))
    }

    fn try_build(&self) -> Result<Artifacts, Box<dyn Error>> {
        let out = PathBuf::from(env::var("OUT_DIR")?).join("patched");
        let (source, prefix) = (out.join("openssl"), out.join("install"));
        fs_extra::dir::create_all(&out, true)?;
        fs_extra::dir::copy(upstream::source_dir(), &out, &Default::default())?;

        let patch_file = out.join("next.patch");
        for patch in SERIES {
            fs::write(&patch_file, patch)?;
            run(&source, Command::new("patch").args(["-p1", "-N", "-F0", "-i"]).arg(&patch_file))?;
        }
        fs::write(source.join("include/openssl/bsign.h"), ENGINE_HEADER)?;

        let mut configure = Command::new("perl");
        configure.arg("Configure").arg(platform()?).args(OPTIONS);
        configure.arg(format!("--prefix={}", prefix.display()));
        configure.arg(format!("--openssldir={}", self.openssl_dir.display()));
        run(&source, &mut configure)?;
        for target in ["build_libs", "install_dev"] {
            let jobserver = env::var_os("CARGO_MAKEFLAGS").unwrap_or_default();
            run(&source, Command::new("make").args(["-s", target]).env("MAKEFLAGS", jobserver))?;
        }
        fs::remove_dir_all(&source)?;
        Ok(Artifacts { lib_dir: prefix.join("lib"), include_dir: prefix.join("include") })
    }
}

impl Artifacts {
    /// Holds `libssl.a` and `libcrypto.a`.
    pub fn lib_dir(&self) -> &Path {
        &self.lib_dir
    }

    /// Holds `openssl/*.h`.
    pub fn include_dir(&self) -> &Path {
        &self.include_dir
    }
}

fn platform() -> Result<&'static str, Box<dyn Error>> {
    match env::var("TARGET")?.as_str() {
        "x86_64-unknown-linux-gnu" => Ok("linux-x86_64"),
        "aarch64-unknown-linux-gnu" => Ok("linux-aarch64"),
        other => Err(format!("{other} is not supported; use Linux on x86-64 or AArch64").into()),
    }
}

fn run(directory: &Path, command: &mut Command) -> Result<(), Box<dyn Error>> {
    match command.current_dir(directory).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} ended with {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}
