//! Host names, and the rules that say which peers are allowed.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use rustls::pki_types::{DnsName, ServerName};
use serde_with::DeserializeFromStr;

/// A DNS name in lower case. It may start with `*.`, which stands for one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, DeserializeFromStr)]
pub enum HostPattern {
    Exactly(String),
    Below(String),
}

impl HostPattern {
    /// The patterns that match `host`, the closer one first.
    pub(crate) fn matching(host: &str) -> impl Iterator<Item = Self> {
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let parent = host.split_once('.').map(|(_, parent)| Self::Below(parent.into()));
        [Self::Exactly(host)].into_iter().chain(parent)
    }
}

impl FromStr for HostPattern {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parent = text.strip_prefix("*.");
        let host = parent.unwrap_or(text);
        ensure!(
            DnsName::try_from(host).is_ok(),
            "{text:?} is not a DNS name such as example.org, *.example.org or xn--caf-dma.fr"
        );
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        Ok(if parent.is_some() { Self::Below(host) } else { Self::Exactly(host) })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(host) => write!(f, "{host}"),
            Self::Below(parent) => write!(f, "*.{parent}"),
        }
    }
}

/// The name that a backend's certificate must hold.
#[derive(Clone, Debug, DeserializeFromStr)]
pub struct TlsName(pub ServerName<'static>);

impl FromStr for TlsName {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        ServerName::try_from(text.to_owned()).map(Self).ok().with_context(|| {
            format!("{text:?} is not a DNS name or an IP address; a SPIFFE ID goes in `allow`")
        })
    }
}

/// Allows peers by a subject alternative name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, DeserializeFromStr)]
pub enum PeerRule {
    Anyone,
    Dns(HostPattern),
    Spiffe(String),
    SpiffeBelow(String),
}

impl PeerRule {
    /// The rules that allow a DNS name. A wildcard in a certificate is no peer's own name.
    pub(crate) fn for_dns_name(name: &str) -> impl Iterator<Item = Self> {
        HostPattern::matching(name).filter(|_| !name.contains('*')).map(Self::Dns)
    }

    /// The rules that allow a URI.
    pub(crate) fn for_uri(uri: &str) -> impl Iterator<Item = Self> {
        Some(uri).filter(|uri| is_spiffe_id(uri)).into_iter().flat_map(|id| {
            let parents = id.match_indices('/').map(|(end, _)| Self::SpiffeBelow(id[..end].into()));
            parents.chain([Self::Spiffe(id.into())])
        })
    }
}

/// The SPIFFE ID standard, section 2. Without dot segments and escapes, an ID has one spelling.
fn is_spiffe_id(uri: &str) -> bool {
    let is_segment = |part: &str| {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        !matches!(part, "" | "." | "..") && part.bytes().all(is_legal)
    };
    uri.strip_prefix("spiffe://").is_some_and(|rest| {
        let mut trust_domain = rest.bytes().take_while(|&byte| byte != b'/');
        uri.len() <= 2048
            && rest.split('/').all(is_segment)
            && !trust_domain.any(|byte| byte.is_ascii_uppercase())
    })
}

impl FromStr for PeerRule {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        if text == "*" {
            return Ok(Self::Anyone);
        }
        ensure!(
            !text.contains('='),
            "a rule is a DNS name or a SPIFFE ID; the subject is never matched"
        );
        if !text.contains('/') {
            return text.parse().map(Self::Dns);
        }
        let parent = text.strip_suffix("/*");
        ensure!(
            is_spiffe_id(parent.unwrap_or(text)),
            "{text:?} is not a SPIFFE ID such as spiffe://example.org/api or spiffe://example.org/ns/*"
        );
        Ok(parent.map_or_else(|| Self::Spiffe(text.into()), |id| Self::SpiffeBelow(id.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_allows_its_own_names_and_no_lookalike() {
        for (rule, name, is_allowed) in [
            ("API.example.", "api.EXAMPLE", true),
            ("api.example", "xapi.example", false),
            ("api.example", "*.example", false),
            ("*.example", "api.example", true),
            ("*.example", "*.example", false),
            ("*.example", "example", false),
            ("*.example", "a.b.example", false),
            ("spiffe://d/a", "spiffe://d/a", true),
            ("spiffe://d/a", "spiffe://d/A", false),
            ("spiffe://d/a", "spiffe://d/a/b", false),
            ("spiffe://d/a/*", "spiffe://d/a/b/c", true),
            ("spiffe://d/a/*", "spiffe://d/a", false),
            ("spiffe://d/a/*", "spiffe://d/ab/c", false),
            ("spiffe://d/a/*", "spiffe://d/a/../b", false),
            ("spiffe://d/a/*", "spiffe://d/a/%2e%2e/b", false),
            ("spiffe://d/*", "spiffe://d.other/a", false),
        ] {
            let rule: PeerRule = rule.parse().unwrap();
            let mut rules = PeerRule::for_uri(name).chain(PeerRule::for_dns_name(name));
            assert_eq!(rules.any(|each| each == rule), is_allowed, "{rule:?} and {name}");
        }
    }
}
