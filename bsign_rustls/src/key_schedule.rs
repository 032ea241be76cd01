//! A quicker transcript hash and key schedule for the TLS 1.3 suites with SHA-256.
//!
//! AWS-LC allocates for each look at the transcript, and sets its HKDF key up again for each of a
//! handshake's two dozen derivations. The `sha2` and `hkdf` crates do neither.

use std::sync::LazyLock;

use hmac::{Hmac, KeyInit, Mac};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::crypto::hmac::Tag;
use rustls::crypto::tls13::{Hkdf, HkdfExpander, OkmBlock, OutputLengthError};
use rustls::{SupportedCipherSuite, Tls13CipherSuite};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

const HASH_LEN: usize = 32;

/// Leaks, because rustls wants static suites. The provider is built once.
pub(crate) fn quicken(suite: SupportedCipherSuite) -> SupportedCipherSuite {
    match suite.tls13() {
        Some(stock)
            if stock.common.hash_provider.algorithm() == HashAlgorithm::SHA256
                && has_sha_instructions() =>
        {
            let common = CipherSuiteCommon { hash_provider: &OnSha256, ..stock.common };
            let suite = Tls13CipherSuite { common, hkdf_provider: &OnSha256, ..*stock };
            SupportedCipherSuite::Tls13(Box::leak(suite.into()))
        }
        _ => suite,
    }
}

/// Without them, AWS-LC's vector code is well ahead of `sha2`'s.
fn has_sha_instructions() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("sha");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

struct OnSha256;

#[derive(Clone)]
struct Transcript(Sha256);

#[derive(Clone)]
struct Expander(hkdf::Hkdf<Sha256>);

impl Hash for OnSha256 {
    fn start(&self) -> Box<dyn Context> {
        Box::new(Transcript(Sha256::new()))
    }

    fn hash(&self, data: &[u8]) -> Output {
        Output::new(&Sha256::digest(data))
    }

    fn output_len(&self) -> usize {
        HASH_LEN
    }

    fn algorithm(&self) -> HashAlgorithm {
        HashAlgorithm::SHA256
    }
}

impl Context for Transcript {
    fn fork_finish(&self) -> Output {
        Output::new(&self.0.clone().finalize())
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(self.clone())
    }

    fn finish(self: Box<Self>) -> Output {
        Output::new(&self.0.finalize())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

impl Hkdf for OnSha256 {
    fn extract_from_zero_ikm(&self, salt: Option<&[u8]>) -> Box<dyn HkdfExpander> {
        // Every handshake without a session starts from this one, which holds no secret.
        static UNSALTED: LazyLock<Expander> =
            LazyLock::new(|| Expander(hkdf::Hkdf::new(None, &[0; HASH_LEN])));
        match salt {
            Some(_) => self.extract_from_secret(salt, &[0; HASH_LEN]),
            None => Box::new(UNSALTED.clone()),
        }
    }

    fn extract_from_secret(&self, salt: Option<&[u8]>, secret: &[u8]) -> Box<dyn HkdfExpander> {
        Box::new(Expander(hkdf::Hkdf::new(salt, secret)))
    }

    fn expander_for_okm(&self, okm: &OkmBlock) -> Box<dyn HkdfExpander> {
        Box::new(Expander(
            hkdf::Hkdf::from_prk(okm.as_ref()).expect("a block is as long as the hash"),
        ))
    }

    fn hmac_sign(&self, key: &OkmBlock, message: &[u8]) -> Tag {
        let mac =
            Hmac::<Sha256>::new_from_slice(key.as_ref()).expect("HMAC takes a key of any length");
        Tag::new(mac.chain_update(message).finalize().as_bytes())
    }
}

impl HkdfExpander for Expander {
    fn expand_slice(&self, info: &[&[u8]], output: &mut [u8]) -> Result<(), OutputLengthError> {
        self.0.expand_multi_info(info, output).or(Err(OutputLengthError))
    }

    fn expand_block(&self, info: &[&[u8]]) -> OkmBlock {
        let mut block = Zeroizing::new([0; HASH_LEN]);
        self.expand_slice(info, &mut *block).expect("one block is never too long");
        OkmBlock::new(&*block)
    }

    fn hash_len(&self) -> usize {
        HASH_LEN
    }
}
