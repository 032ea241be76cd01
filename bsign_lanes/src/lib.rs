//! X25519, ECDSA and RSA eight at a time, on CPUs with AVX-512 IFMA, through Intel's crypto_mb.
//!
//! Each function takes one to [`LANES`] jobs and costs the same for any number. A job that gets
//! `None` must go to the portable library, which then gives the result or the error.

mod ecdsa;
#[allow(unsafe_code)]
mod library;
mod rsa;
mod x25519;

pub use ecdsa::P256Key;
pub use library::Lanes;
pub use rsa::RsaKey;
pub use x25519::Agreement;

/// How many jobs run at once.
pub const LANES: usize = 8;

/// Spare lanes repeat the first job, and their results are dropped.
fn in_lanes<'a, J, T>(jobs: &'a [J], part: impl Fn(&'a J) -> T) -> [T; LANES] {
    assert!((1..=LANES).contains(&jobs.len()));
    std::array::from_fn(|lane| part(jobs.get(lane).unwrap_or(&jobs[0])))
}

/// crypto_mb takes keys as 64-bit words, the least significant first.
fn to_words(big_endian: &[u8], count: usize) -> Option<zeroize::Zeroizing<Vec<u64>>> {
    let word = |bytes: &[u8]| bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let words = big_endian.rchunks(8).map(word).chain(std::iter::repeat(0)).take(count);
    (big_endian.len() <= 8 * count).then(|| Vec::from_iter(words).into())
}
