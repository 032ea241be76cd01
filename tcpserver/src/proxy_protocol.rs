//! The PROXY protocol, which tells the next hop who the client is.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bsign_engine::Certificate;
use proxy_header::{ParseConfig, ProxiedAddress, ProxyHeader, SslInfo, Tlv};

use crate::config::ProxyVersion;
use crate::trust::Peer;
use crate::wire::Wire;

/// `PP2_TYPE_MIN_CUSTOM`. It carries the name that the client was allowed by.
const PEER_NAME: u8 = 0xe0;
/// Four times X.509's own limit of 64 characters.
const MAX_COMMON_NAME_LEN: usize = 256;

/// What a backend is told of a client.
#[derive(Default)]
pub(crate) struct Origin {
    /// The client's address and the one that it dialled. A health check has none.
    pub(crate) addresses: Option<(SocketAddr, SocketAddr)>,
    pub(crate) tls_version: Option<&'static str>,
    pub(crate) server_name: Option<String>,
    pub(crate) protocol: Option<String>,
    pub(crate) peer: Option<Peer>,
    pub(crate) is_resumed: bool,
}

/// Takes a header of either version, and gives its source and destination if it has them. Its other
/// fields are dropped: only we may say who a peer is.
pub(crate) async fn read(wire: &mut Wire) -> io::Result<Option<(SocketAddr, SocketAddr)>> {
    let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
    loop {
        match ProxyHeader::parse(wire.unread(), config) {
            Ok((header, len)) => {
                let addresses = header.proxied_address().map(|it| (it.source, it.destination));
                wire.consume(len);
                return Ok(addresses);
            }
            Err(proxy_header::Error::BufferTooShort) => wire.read_ahead().await?,
            Err(_) => {
                let cause = "this source must start with a valid PROXY header";
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
        }
    }
}

pub(crate) fn header(version: ProxyVersion, origin: &Origin) -> io::Result<Vec<u8>> {
    let mut header = origin.addresses.map_or_else(ProxyHeader::with_local, |(from, to)| {
        ProxyHeader::with_address(ProxiedAddress::stream(from, to))
    });
    let mut bytes = Vec::new();
    match version {
        ProxyVersion::V1 => header.encode_v1(&mut bytes),
        ProxyVersion::V2 => {
            fields(origin).into_iter().flatten().for_each(|field| header.append_tlv(field));
            header.encode_v2(&mut bytes)
        }
    }
    .map_err(io::Error::other)?;
    Ok(bytes)
}

fn fields(origin: &Origin) -> [Option<Tlv<'_>>; 4] {
    let peer = origin.peer.as_ref();
    let tls = origin.tls_version.map(|version| {
        // As HAProxy does, a `verify` of zero stands for no error, also with no certificate.
        let mut tls = SslInfo::new(true, peer.is_some() && !origin.is_resumed, peer.is_some(), 0);
        tls.append_tlv(Tlv::SslVersion(version.into()));
        let common_name = peer.and_then(|it| Certificate::from_der(&*it.leaf).ok()?.common_name());
        let is_text = |name: &String| !name.contains(char::is_control);
        if let Some(name) = common_name.filter(|it| it.len() <= MAX_COMMON_NAME_LEN && is_text(it))
        {
            tls.append_tlv(Tlv::SslCn(name.into()));
        }
        Tlv::Ssl(tls)
    });
    [
        origin.protocol.as_ref().map(|protocol| Tlv::Alpn(protocol.as_bytes().into())),
        origin.server_name.as_ref().map(|name| Tlv::Authority(name.into())),
        tls,
        peer.and_then(|it| it.name.as_ref())
            .map(|name| Tlv::Custom(PEER_NAME, name.as_bytes().into())),
    ]
}
