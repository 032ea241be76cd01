//! ECDSA on P-256 with SHA-256.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::encoding::AsBigEndian;
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use der::Encode;
use der::asn1::UintRef;
use zeroize::Zeroizing;

use crate::{LANES, Lanes, in_lanes, to_words};

/// A private key.
pub struct P256Key {
    scalar: Zeroizing<Vec<u64>>,
    nonces: hmac::Key,
}

impl P256Key {
    /// `None` if it is any other kind of key.
    pub fn from_pkcs8(der: &[u8]) -> Option<Self> {
        let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, der).ok()?;
        let scalar = pair.private_key().as_be_bytes().ok()?;
        let nonces = hmac::Key::new(hmac::HMAC_SHA256, scalar.as_ref());
        Some(Self { scalar: to_words(scalar.as_ref(), 4)?, nonces })
    }

    /// It depends on the key and the message too, so a broken random source does not leak the key.
    fn nonce(&self, random: &[u8; 32], digest: &[u8]) -> Option<Zeroizing<Vec<u64>>> {
        let mut mac = hmac::Context::with_key(&self.nonces);
        mac.update(random);
        mac.update(digest);
        // The group's order starts with 32 ones and then 32 zeros. So all that is kept lies below
        // it, and a share of only 2^-64 of the valid nonces is left out.
        to_words(mac.sign().as_ref(), 4).filter(|nonce| nonce[3] >> 32 != 0xffff_ffff)
    }
}

impl Lanes {
    /// Signs each message with its key, in DER.
    pub fn sign_p256(&self, jobs: &[(&P256Key, &[u8])]) -> [Option<Vec<u8>>; LANES] {
        let mut random = Zeroizing::new([[0; 32]; LANES]);
        let prepared = aws_lc_rs::rand::fill(random.as_flattened_mut()).ok().and_then(|()| {
            let prepare = |(&(key, message), random): (&(&P256Key, &[u8]), _)| {
                let digest = digest(&SHA256, message);
                Some((key.nonce(random, digest.as_ref())?, digest))
            };
            jobs.iter().zip(&*random).map(prepare).collect::<Option<Vec<_>>>()
        });
        let Some(prepared) = prepared else { return Default::default() };

        let mut r_and_s = [[[0; 32]; LANES]; 2];
        let is_good = self.raw_p256_sign(
            in_lanes(&prepared, |(_, digest)| digest.as_ref()),
            in_lanes(&prepared, |(nonce, _)| &nonce[..]),
            in_lanes(jobs, |(key, _)| &key.scalar[..]),
            &mut r_and_s,
        );
        std::array::from_fn(|lane| {
            let [r, s] = r_and_s.each_ref().map(|number| UintRef::new(&number[lane]).ok());
            [r?, s?].to_der().ok().filter(|_| lane < jobs.len() && is_good[lane])
        })
    }
}
