//! What to serve: the contents of the configuration file. `docs/configuration.md` explains each key.

#![allow(missing_docs, reason = "the manual describes the keys")]

mod check;
mod names;
mod values;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bsign_engine::printable;
use serde::Deserialize;
use toml::Spanned;

pub use self::names::{HostPattern, PeerRule, TlsName};
pub use self::values::{BufferSize, Endpoint, ListenAddress, Network, Period, Protocol};

/// Enough for some 50,000 routes.
const MAX_FILE_LEN: u64 = 16 << 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "listener")]
    pub listeners: Vec<Spanned<Listener>>,
    #[serde(rename = "pool")]
    pub pools: BTreeMap<String, Spanned<Pool>>,
    pub limits: Limits,
    /// Relative paths start here.
    #[serde(skip)]
    pub directory: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub address: ListenAddress,
    #[serde(default)]
    pub proxy_from: Vec<Network>,
    #[serde(default, rename = "route")]
    pub routes: Vec<Spanned<Route>>,
    pub plaintext_to: Option<Spanned<String>>,
    #[serde(default)]
    pub allow_remote_plaintext: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub names: Vec<HostPattern>,
    pub alpn: Vec<Protocol>,
    pub certificates: Vec<KeyPair>,
    pub clients: Option<Clients>,
    pub pool: Option<Spanned<String>>,
    pub echo: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clients {
    pub ca: PathBuf,
    #[serde(default)]
    pub allow: Vec<PeerRule>,
    #[serde(default)]
    pub crls: Vec<PathBuf>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    pub backends: Vec<Endpoint>,
    pub balance: Balance,
    pub connect_timeout: Period,
    pub health_interval: Option<Period>,
    pub resolve_interval: Period,
    pub send_proxy: Option<ProxyVersion>,
    pub tls: Option<BackendTls>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Balance {
    RoundRobin,
    LeastConnections,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProxyVersion {
    V1,
    V2,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackendTls {
    pub ca: PathBuf,
    pub name: Option<TlsName>,
    #[serde(default)]
    pub allow: Vec<PeerRule>,
    #[serde(default)]
    pub crls: Vec<PathBuf>,
    pub certificate: Option<KeyPair>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: Option<NonZeroUsize>,
    pub handshakes: NonZeroUsize,
    pub rate_per_source: Option<NonZeroU32>,
    pub handshake_timeout: Period,
    pub queue_time: Period,
    pub idle_timeout: Period,
    pub lifetime: Option<Period>,
    pub buffer_size: BufferSize,
}

impl Default for Pool {
    fn default() -> Self {
        Self {
            backends: Vec::new(),
            balance: Balance::RoundRobin,
            connect_timeout: Period(Duration::from_secs(5)),
            health_interval: None,
            resolve_interval: Period(Duration::from_secs(5)),
            send_proxy: None,
            tls: None,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: None,
            handshakes: const { NonZeroUsize::new(16_384).unwrap() },
            rate_per_source: None,
            handshake_timeout: Period(Duration::from_secs(10)),
            queue_time: Period(Duration::from_secs(2)),
            idle_timeout: Period(Duration::from_secs(3600)),
            lifetime: None,
            buffer_size: BufferSize(64 << 10),
        }
    }
}

impl Config {
    /// One listener with one route. With no backends it echoes.
    pub fn single(address: ListenAddress, route: Route, backends: Vec<Endpoint>) -> Self {
        fn no_line<T>(value: T) -> Spanned<T> {
            Spanned::new(0..0, value)
        }

        let name = (!backends.is_empty()).then(|| "default".to_owned());
        let listener = Listener {
            address,
            proxy_from: Vec::new(),
            routes: vec![no_line(Route { pool: name.clone().map(no_line), ..route })],
            plaintext_to: None,
            allow_remote_plaintext: false,
        };
        let pool = name.map(|name| (name, no_line(Pool { backends, ..Pool::default() })));
        let (listeners, pools) = (vec![no_line(listener)], pool.into_iter().collect());
        Self { listeners, pools, ..Self::default() }
    }

    /// Reads and checks the file itself, and none of those that it names.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (file, mut bytes) = (printable(path), Vec::new());
        let read =
            File::open(path).and_then(|it| it.take(MAX_FILE_LEN + 1).read_to_end(&mut bytes));
        let len = read.with_context(|| file.clone())? as u64;
        ensure!(len <= MAX_FILE_LEN, "{file}: it is larger than {} MiB", MAX_FILE_LEN >> 20);
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);

        // The library's own report would quote the line, and the file may be a key by mistake.
        let blame = |at: usize, message: &str| {
            let line = text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
            anyhow!("{file}:{line}: {}", printable(message.as_ref()))
        };
        let config: Self = toml::from_str(&text).map_err(|error| {
            blame(error.span().unwrap_or_default().start, &with_hint(error.message()))
        })?;
        config.check().map_err(|mistake| blame(mistake.span().start, mistake.get_ref()))?;
        Ok(Self { directory: path.parent().unwrap_or(path).into(), ..config })
    }
}

/// For the mistakes that the library describes only by their types.
fn with_hint(message: &str) -> String {
    let hint = match message.split_once(", expected ") {
        Some(("invalid type: map", "a sequence")) => {
            "; write [[listener]] and [[listener.route]], but [pool.NAME]"
        }
        Some((found, "a string")) if found.contains("integer") => {
            r#", such as "600s" or "127.0.0.1:8443""#
        }
        None if message == "wanted string or table" => r#"; write a name in quotes, such as "v2""#,
        _ => "",
    };
    format!("{message}{hint}")
}
