//! A key and its self-signed certificate, in a temporary directory.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use bsign_engine::read_certificates;
use bsign_rustls::{Offer, ServerVerifier};
use loadgen::Client;
use tempfile::TempDir;

use crate::server::program;

pub struct Keys {
    /// What `bsign keygen` takes, with " fpemu" behind it for emulated floating point.
    pub label: &'static str,
    directory: TempDir,
}

impl Keys {
    pub fn generate(label: &'static str) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let output = Command::new(program("bsign")?)
            .args([
                "keygen",
                "--name",
                "localhost",
                "--scheme",
                label.trim_end_matches(" fpemu"),
                "--out",
            ])
            .arg(directory.path())
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Self { label, directory })
    }

    pub fn emulates_floats(&self) -> bool {
        self.label.ends_with(" fpemu")
    }

    pub fn verifier(&self, offer: Offer) -> anyhow::Result<ServerVerifier> {
        Ok(ServerVerifier::new(&read_certificates(cert_in(self.directory()))?, offer)?)
    }

    pub fn client(&self, address: SocketAddr, offer: Offer) -> anyhow::Result<Client> {
        Ok(Client::new(address, "localhost".try_into()?, self.verifier(offer)?)?)
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }
}

pub fn cert_in(directory: &Path) -> PathBuf {
    directory.join("cert.pem")
}

pub fn key_in(directory: &Path) -> PathBuf {
    directory.join("key.pem")
}
