//! Reads what routing needs from a ClientHello. The TLS stack then reads the same bytes itself,
//! and checks them in full.

/// What rustls allows any handshake message.
const MAX_MESSAGE_LEN: usize = 0xffff;
/// With the record headers, which a client can make as many of as it likes.
const MAX_WIRE_LEN: usize = 128 << 10;

const HANDSHAKE_RECORD: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const TLS_1_3: u16 = 0x0304;

const SERVER_NAME: usize = 0;
const SUPPORTED_GROUPS: usize = 10;
const SIGNATURE_ALGORITHMS: usize = 13;
const ALPN: usize = 16;
const SESSION_TICKET: usize = 35;
const PRE_SHARED_KEY: usize = 41;
const SUPPORTED_VERSIONS: usize = 43;

/// Why the bytes are of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message describes its variant")]
pub enum BadHello {
    #[error("the client does not start with TLS")]
    NotTls,
    #[error("the ClientHello is too long")]
    TooLong,
    #[error("the ClientHello is malformed")]
    Malformed,
}

/// Joins the records that carry a hello.
#[derive(Debug, Default)]
pub struct Assembler {
    message: Vec<u8>,
    consumed: usize,
}

impl Assembler {
    /// Takes all that has arrived so far, and says whether the hello is whole.
    pub fn feed(&mut self, arrived: &[u8]) -> Result<bool, BadHello> {
        while self.body()?.is_none() {
            let mut input = Cursor(&arrived[self.consumed..]);
            if input.0.first().is_some_and(|&kind| kind != HANDSHAKE_RECORD) {
                return Err(BadHello::NotTls);
            }
            let Some(fragment) = input.take(3).and_then(|_| input.vector(2)) else {
                return if arrived.len() < MAX_WIRE_LEN {
                    Ok(false)
                } else {
                    Err(BadHello::TooLong)
                };
            };
            self.message.extend(fragment.0);
            self.consumed = arrived.len() - input.0.len();
        }
        Ok(true)
    }

    /// The hello, once it is whole.
    pub fn hello(&self) -> Result<Hello<'_>, BadHello> {
        self.body()?.and_then(Hello::parse).ok_or(BadHello::Malformed)
    }

    fn body(&self) -> Result<Option<Cursor<'_>>, BadHello> {
        let mut input = Cursor(&self.message);
        match (input.take(1), input.uint(3)) {
            (Some(&[kind]), _) if kind != CLIENT_HELLO => Err(BadHello::NotTls),
            (_, Some(len)) if len > MAX_MESSAGE_LEN => Err(BadHello::TooLong),
            (_, len) => Ok(len.and_then(|len| input.take(len)).map(Cursor)),
        }
    }
}

/// What a client asks for. RFC 8446, section 4.1.2.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hello<'a> {
    /// In printable ASCII.
    pub server_name: Option<&'a str>,
    /// The session that it wants to resume, genuine or not. It may be empty.
    pub ticket: &'a [u8],
    /// Whether it offers TLS 1.3.
    pub has_tls13: bool,
    suites: Cursor<'a>,
    groups: Cursor<'a>,
    schemes: Cursor<'a>,
    protocols: Cursor<'a>,
}

impl<'a> Hello<'a> {
    fn parse(mut input: Cursor<'a>) -> Option<Self> {
        let (_version, _random, _session) = (input.take(2)?, input.take(32)?, input.vector(1)?);
        let mut hello = Self { suites: input.vector(2)?, ..Self::default() };
        let _compression = input.vector(1)?;
        let mut extensions = if input.0.is_empty() { input } else { input.vector(2)? };
        let (mut tls12_ticket, mut first_psk) = Default::default();
        while !extensions.0.is_empty() {
            let (kind, mut body) = (extensions.uint(2)?, extensions.vector(2)?);
            match kind {
                SERVER_NAME => hello.server_name = Some(host_name(body.vector(2)?)?),
                SUPPORTED_GROUPS => hello.groups = body.vector(2)?,
                SIGNATURE_ALGORITHMS => hello.schemes = body.vector(2)?,
                ALPN => hello.protocols = body.vector(2)?,
                SESSION_TICKET => tls12_ticket = body.0,
                PRE_SHARED_KEY => first_psk = body.vector(2)?.vector(2)?.0,
                SUPPORTED_VERSIONS => {
                    hello.has_tls13 = body.vector(1)?.codes().any(|v| v == TLS_1_3)
                }
                _ => {}
            }
        }
        hello.ticket = if hello.has_tls13 { first_psk } else { tls12_ticket };
        Some(hello)
    }

    /// Its cipher suites.
    pub fn suites(&self) -> impl Iterator<Item = u16> {
        self.suites.codes()
    }

    /// Its key exchange groups.
    pub fn groups(&self) -> impl Iterator<Item = u16> {
        self.groups.codes()
    }

    /// The signature schemes that it accepts.
    pub fn schemes(&self) -> impl Iterator<Item = u16> {
        self.schemes.codes()
    }

    /// Its ALPN protocols.
    pub fn protocols(&self) -> impl Iterator<Item = &'a [u8]> {
        let mut list = self.protocols;
        std::iter::from_fn(move || Some(list.vector(1)?.0))
    }
}

/// RFC 6066, section 3. A DNS name has at most 255 bytes.
fn host_name(mut list: Cursor<'_>) -> Option<&str> {
    let (kind, name) = (list.uint(1)?, list.vector(2)?.0);
    let is_legal = kind == 0 && name.len() <= 255 && name.iter().all(u8::is_ascii_graphic);
    str::from_utf8(name).ok().filter(|_| is_legal)
}

#[derive(Clone, Copy, Debug, Default)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn uint(&mut self, len: usize) -> Option<usize> {
        Some(self.take(len)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
    }

    fn vector(&mut self, prefix_len: usize) -> Option<Self> {
        let len = self.uint(prefix_len)?;
        self.take(len).map(Self)
    }

    fn codes(self) -> impl Iterator<Item = u16> {
        self.0.as_chunks().0.iter().map(|&code| u16::from_be_bytes(code))
    }
}
