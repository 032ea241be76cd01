//! Values that are checked as they are read, from the file and from flags alike.

use std::fmt;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ipnet::IpNet;
use rustls::pki_types::DnsName;
use serde::Deserialize;
use serde_with::DeserializeFromStr;

/// `HOST:PORT`, with a name looked up once.
#[derive(Clone, Copy, Debug, DeserializeFromStr)]
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut found = text.to_socket_addrs().map_err(|error| {
            anyhow!("write HOST:PORT, such as 127.0.0.1:8443, or 0.0.0.0:8443 for all ({error})")
        })?;
        found.next().map(Self).context("the name has no address")
    }
}

/// Where a backend is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, DeserializeFromStr)]
pub enum Endpoint {
    Address(SocketAddr),
    Name(DnsName<'static>, u16),
    Unix(PathBuf),
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let named = || {
            let (host, port) = text.rsplit_once(':')?;
            Some(Self::Name(DnsName::try_from(host).ok()?.to_lowercase_owned(), port.parse().ok()?))
        };
        let unix = text.strip_prefix("unix:").filter(|path| !path.is_empty());
        let found = unix.map(|path| Self::Unix(path.into()));
        let found = found.or_else(|| text.parse().ok().map(Self::Address)).or_else(named);
        found.with_context(|| format!("{text:?} is not HOST:PORT or unix:PATH"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => write!(f, "{address}"),
            Self::Name(host, port) => write!(f, "{}:{port}", host.as_ref()),
            Self::Unix(path) => write!(f, "unix:{}", bsign_engine::printable(path)),
        }
    }
}

/// One address, or a block of them.
#[derive(Clone, Copy, Debug, DeserializeFromStr)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let block = text.parse().ok().or_else(|| Some(text.parse::<IpAddr>().ok()?.into()));
        block.map(Self).with_context(|| format!("{text:?} is not like 10.0.0.1 or 10.0.0.0/8"))
    }
}

/// A time above zero, and short enough to add to any clock.
#[derive(Clone, Copy, Debug, DeserializeFromStr)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let time = humantime::parse_duration(text)?;
        // In humantime, "5M" is five months.
        ensure!(!text.contains('M'), "write minutes as m, and longer times in h or d");
        ensure!(time >= Duration::from_millis(1), "it must be at least 1ms");
        ensure!(time.as_secs() <= 366 * 86_400, "it must be at most 366d");
        Ok(Self(time))
    }
}

/// An ALPN protocol.
#[derive(Clone, Debug, PartialEq, Eq, Hash, DeserializeFromStr)]
pub struct Protocol(pub String);

impl FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ensure!((1..=255).contains(&text.len()), "an ALPN protocol has 1 to 255 bytes");
        ensure!(!text.contains(','), r#"write protocols as a list, such as ["h2", "http/1.1"]"#);
        Ok(Self(text.into()))
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "usize")]
pub struct BufferSize(pub usize);

impl TryFrom<usize> for BufferSize {
    type Error = anyhow::Error;

    fn try_from(len: usize) -> anyhow::Result<Self> {
        ensure!((1 << 10..=1 << 20).contains(&len), "it must be 1024 to 1048576 bytes");
        Ok(Self(len))
    }
}
