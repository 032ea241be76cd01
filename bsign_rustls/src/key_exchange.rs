//! Key exchange groups whose server side can run eight at a time.
//!
//! They are rustls's own, except inside a [wrapped handshake](crate::Turn::handshake) on a CPU that
//! has the lanes, when enough handshakes are ready together.

use rustls::crypto::aws_lc_rs::kx_group as stock;
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{Error, NamedGroup, ProtocolVersion};

use crate::gather::Agree;
use crate::suspend;

const ML_KEM_768_KEY_LEN: usize = 1184;

/// X25519.
pub static X25519: &dyn SupportedKxGroup = &InLanes { is_hybrid: false };
/// X25519MLKEM768.
pub static X25519MLKEM768: &dyn SupportedKxGroup = &InLanes { is_hybrid: true };

#[derive(Debug)]
struct InLanes {
    is_hybrid: bool,
}

impl InLanes {
    fn stock(&self) -> &'static dyn SupportedKxGroup {
        if self.is_hybrid { stock::X25519MLKEM768 } else { stock::X25519 }
    }
}

impl SupportedKxGroup for InLanes {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        self.stock().start()
    }

    fn start_and_complete(&self, share: &[u8]) -> Result<CompletedKeyExchange, Error> {
        let post_quantum_len = if self.is_hybrid { ML_KEM_768_KEY_LEN } else { 0 };
        // Anything unusual is left to rustls, which also says what is wrong with it.
        let parts = share.split_last_chunk().filter(|(first, _)| first.len() == post_quantum_len);
        let classical = parts.map_or(Ok(None), |(_, last)| suspend::in_lanes(|| Agree(*last)))?;
        let Some(classical) = classical else { return self.stock().start_and_complete(share) };

        let (group, public_key, secret) =
            (self.name(), &classical.public_key[..], &classical.secret[..]);
        if !self.is_hybrid {
            return Ok(CompletedKeyExchange {
                group,
                pub_key: public_key.into(),
                secret: secret.into(),
            });
        }
        // draft-ietf-tls-ecdhe-mlkem: ML-KEM comes first, in the share and in the secret.
        let first = stock::MLKEM768.start_and_complete(&share[..post_quantum_len])?;
        Ok(CompletedKeyExchange {
            group,
            pub_key: [&first.pub_key, public_key].concat(),
            secret: [first.secret.secret_bytes(), secret].concat().into(),
        })
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.stock().name()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        self.stock().usable_for_version(version)
    }
}
