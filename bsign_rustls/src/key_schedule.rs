//! A quicker key schedule for the TLS 1.3 suites with SHA-256.
//!
//! AWS-LC's HKDF sets its key up again for each of a handshake's two dozen derivations. rustls's own
//! HKDF over the `hmac` crate does that once for each secret.

use hmac::{KeyInit, Mac};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::hash::HashAlgorithm;
use rustls::crypto::hmac::{Hmac, Key, Tag};
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::{SupportedCipherSuite, Tls13CipherSuite};
use sha2::Sha256;

/// Leaks, because rustls wants static suites. Each provider is built once.
pub(crate) fn quicken(suite: SupportedCipherSuite) -> SupportedCipherSuite {
    match suite.tls13() {
        Some(stock) if stock.common.hash_provider.algorithm() == HashAlgorithm::SHA256 => {
            let (common, hkdf_provider) =
                (CipherSuiteCommon { ..stock.common }, &HkdfUsingHmac(&HmacSha256));
            SupportedCipherSuite::Tls13(Box::leak(
                Tls13CipherSuite { common, hkdf_provider, ..*stock }.into(),
            ))
        }
        _ => suite,
    }
}

struct HmacSha256;

struct Keyed(hmac::Hmac<Sha256>);

impl Hmac for HmacSha256 {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(Keyed(hmac::Hmac::new_from_slice(key).expect("HMAC takes a key of any length")))
    }

    fn hash_output_len(&self) -> usize {
        32
    }
}

impl Key for Keyed {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let mut mac = self.0.clone();
        [first].iter().chain(middle).chain(&[last]).for_each(|part| mac.update(part));
        Tag::new(mac.finalize().as_bytes())
    }

    fn tag_len(&self) -> usize {
        HmacSha256.hash_output_len()
    }
}
