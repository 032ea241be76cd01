//! RSASSA-PSS with SHA-256, as TLS 1.3 uses it.

use aws_lc_rs::digest::{Context, Digest, SHA256, SHA256_OUTPUT_LEN as HASH_LEN};
use aws_lc_rs::signature::{KeyPair, ParsedPublicKey, RSA_PSS_2048_8192_SHA256, RsaKeyPair};
use der::Decode;
use zeroize::Zeroizing;

use crate::{LANES, Lanes, in_lanes, to_words};

pub(crate) const SIZES: [usize; 3] = [2048, 3072, 4096];

/// A private key.
pub struct RsaKey {
    bits: usize,
    parts: [Zeroizing<Vec<u64>>; 5],
    public_key: ParsedPublicKey,
}

impl RsaKey {
    /// `None` unless it has 2048, 3072 or 4096 bits, and two primes of exactly half that.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let checked = RsaKeyPair::from_pkcs8(der).ok()?;
        let public_key =
            ParsedPublicKey::new(&RSA_PSS_2048_8192_SHA256, checked.public_key()).ok()?;
        let info = pkcs8::PrivateKeyInfoRef::from_der(der).ok()?;
        let key = pkcs1::RsaPrivateKeyRef::from_der(info.private_key.as_bytes()).ok()?;

        let fills = |number: &[u8], bits| number.len() * 8 == bits && number[0] >= 0x80;
        let bits = SIZES.into_iter().find(|&bits| fills(key.modulus.as_bytes(), bits))?;
        let is_balanced = [key.prime1, key.prime2].iter().all(|it| fills(it.as_bytes(), bits / 2));
        let [p, q, dp, dq, q_inverse] =
            [key.prime1, key.prime2, key.exponent1, key.exponent2, key.coefficient]
                .map(|part| to_words(part.as_bytes(), bits / 128));
        is_balanced.then_some(Self { bits, parts: [p?, q?, dp?, dq?, q_inverse?], public_key })
    }

    /// The size of its modulus.
    pub fn bits(&self) -> usize {
        self.bits
    }
}

fn sha256(parts: &[&[u8]]) -> Digest {
    let mut hash = Context::new(&SHA256);
    parts.iter().for_each(|part| hash.update(part));
    hash.finish()
}

/// RFC 8017, section 9.1.1, for a modulus of whole bytes and a salt as long as the hash.
fn encode(message: &[u8], salt: &[u8; HASH_LEN], len: usize) -> Vec<u8> {
    let hash = sha256(&[&[0; 8], sha256(&[message]).as_ref(), salt]);
    let mut encoded = vec![0; len - 2 * HASH_LEN - 2];
    encoded.extend([1].iter().chain(salt));
    for (counter, block) in (0u32..).zip(encoded.chunks_mut(HASH_LEN)) {
        let mask = sha256(&[hash.as_ref(), &counter.to_be_bytes()]);
        block.iter_mut().zip(mask.as_ref()).for_each(|(byte, mask)| *byte ^= mask);
    }
    encoded[0] &= 0x7f;
    encoded.extend(hash.as_ref().iter().chain(&[0xbc]));
    encoded
}

impl Lanes {
    /// Signs each message with its key. A wrong signature would give the key away, so AWS-LC
    /// verifies each one.
    ///
    /// # Panics
    ///
    /// If the keys differ in size.
    pub fn sign_rsa(&self, jobs: &[(&RsaKey, &[u8])]) -> [Option<Vec<u8>>; LANES] {
        let (bits, mut salts) = (jobs[0].0.bits, [[0; HASH_LEN]; LANES]);
        if aws_lc_rs::rand::fill(salts.as_flattened_mut()).is_err() {
            return Default::default();
        }
        let encoded: Vec<_> =
            jobs.iter().zip(&salts).map(|(job, salt)| encode(job.1, salt, bits / 8)).collect();
        let mut signatures = std::array::from_fn(|_| vec![0; bits / 8]);
        let parts = std::array::from_fn(|part| in_lanes(jobs, |(key, _)| &key.parts[part][..]));
        let is_good =
            self.raw_rsa_private(bits, in_lanes(&encoded, Vec::as_slice), parts, &mut signatures);
        std::array::from_fn(|lane| {
            let ((key, message), signature) =
                (jobs.get(lane)?, std::mem::take(&mut signatures[lane]));
            (is_good[lane] && key.public_key.verify_sig(message, &signature).is_ok())
                .then_some(signature)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_faulty_signature_is_withheld_and_its_neighbours_are_not() {
        let Some(lanes) = testkit::only_with_lanes(Lanes::detect()) else { return };
        let der = testkit::key_der(bsign_engine::Scheme::RSA_PSS_SHA256);
        let [good, mut faulty] = [(); 2].map(|()| RsaKey::from_pkcs8(&der).unwrap());
        faulty.parts[2][3] ^= 1;
        let signatures = lanes.sign_rsa(&[(&good, b"a"), (&faulty, b"b"), (&good, b"c")]);
        assert_eq!(signatures.map(|it| it.is_some())[..4], [true, false, true, false]);
    }
}
