//! Turns a file into DER: either the whole file, or each of its PEM blocks.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use pem::{EncodeConfig, LineEnding, Pem, PemError};
use zeroize::Zeroizing;

use super::FileProblem;

/// The largest key or certificate file that is read. A system's whole trust store takes 0.25 MiB.
pub const MAX_FILE_LEN: usize = 16 << 20;

const BEGIN: &str = "-----BEGIN ";
const DER_SEQUENCE: u8 = 0x30;

pub(super) enum Contents {
    Der(Zeroizing<Vec<u8>>),
    Pem(Vec<Block>),
}

pub(super) struct Block {
    pub(super) label: String,
    pub(super) der: Zeroizing<Vec<u8>>,
    /// In the manner of RFC 1421. Encrypted PKCS#8 shows in the DER instead.
    pub(super) is_encrypted: bool,
}

pub(super) fn read(path: &Path) -> Result<Contents, FileProblem> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(16 << 10));
    File::open(path)?.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_LEN {
        return Err(FileProblem::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let mut starts: Vec<_> = text.match_indices(BEGIN).map(|(at, _)| at).collect();
    starts.retain(|&at| can_precede_a_block(&text[..at]));
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    let blocks = starts.iter().zip(ends).map(|(&start, end)| &text[start..end]);
    match (!starts.is_empty(), bytes.first()) {
        (true, _) => blocks.zip(1..).map(block).collect::<Result<_, _>>().map(Contents::Pem),
        (false, Some(&DER_SEQUENCE)) => Ok(Contents::Der(bytes)),
        (false, Some(_)) => Err(FileProblem::NeitherPemNorDer),
        (false, None) => Err(FileProblem::Empty),
    }
}

/// A block starts its line or follows another. Anywhere else it is a remark, or commented out.
fn can_precede_a_block(before: &str) -> bool {
    let before = before.trim_end_matches([' ', '\t', '\u{a0}', '\u{feff}']);
    before.is_empty() || before.ends_with(['\r', '\n']) || before.ends_with("-----")
}

/// Each block is parsed alone, because the library passes over one that was cut short.
fn block((text, number): (&str, usize)) -> Result<Block, FileProblem> {
    let before_end = text.split_once("-----END ").map_or(text, |(before, _)| before);
    let is_encrypted = before_end.contains("Proc-Type: 4,ENCRYPTED");
    // The library takes whatever precedes a blank line for headers, so those lines go, and with
    // them the real headers.
    let lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let lines: Vec<_> =
        lines.filter(|line| !line.contains(": ") || line.contains("-----")).collect();
    let text = Zeroizing::new(lines.join("\n"));

    // The library's own messages can quote the file, and so the key.
    let pem = pem::parse(text.as_bytes()).map_err(|error| {
        let cause = match error {
            PemError::InvalidData(_) => "its base64 is damaged",
            PemError::MismatchedTags(..) => "its BEGIN and END lines differ",
            _ => "it has no complete END line",
        };
        FileProblem::BadBlock { number, cause }
    })?;
    Ok(Block { label: pem.tag().into(), der: pem.into_contents().into(), is_encrypted })
}

/// Says what a file holds instead of what was wanted.
pub(super) fn labels(blocks: &[Block]) -> String {
    let mut labels: Vec<_> =
        blocks.iter().map(|block| format!("{:?}", format!("{:.40}", block.label))).collect();
    labels.dedup();
    labels.truncate(4);
    labels.join(" and ")
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(label, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}
