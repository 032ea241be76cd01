//! Chooses among one endpoint's certificates.

use std::sync::Arc;

use bsign_engine::{Certificate, Identity, Scheme};
use rustls::client::ResolvesClientCert;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::{CertifiedKey, SigningKey};
use rustls::{Error, InconsistentKeys, SignatureScheme};

use crate::Offer;
use crate::key::Key;

/// The certificates and keys of a server or a client, as a resolver for either.
///
/// With a post-quantum and a classical identity, a peer that knows the post-quantum one gets it,
/// and browsers and TLS 1.2 peers get the other. A batch-signed certificate goes to a peer that
/// cannot verify it only if nothing else would do.
///
/// rustls does not tell a resolver the version, so TLS 1.3 is assumed if both sides have its cipher
/// suites. To restrict either side to TLS 1.2, take those out of its provider as well.
#[derive(Debug)]
pub struct Identities(Vec<Candidate>);

#[derive(Debug)]
struct Candidate {
    certified: Arc<CertifiedKey>,
    key: Arc<Key>,
    is_post_quantum: bool,
    /// The batch schemes that signed the chain.
    needs: Vec<Scheme>,
}

impl Identities {
    /// With [`Offer::Plain`] every handshake is signed plainly. Among equals, the first one wins.
    pub fn new(identities: &[Identity], offer: Offer) -> Result<Self, Error> {
        let candidate = |identity: &Identity| {
            let leaf = identity.chain.first().ok_or(Error::NoCertificatesPresented)?;
            if leaf.public_key() != Ok(identity.key.public_key()) {
                return Err(InconsistentKeys::KeyMismatch.into());
            }
            let key = Arc::new(Key::new(identity, offer)?);
            let chain = identity.chain.iter().map(|each| each.as_der().to_vec().into());
            Ok(Candidate {
                certified: CertifiedKey::new(chain.collect(), key.clone()).into(),
                key,
                is_post_quantum: identity.key.scheme().is_post_quantum(),
                needs: identity.chain.iter().filter_map(Certificate::batch_scheme).collect(),
            })
        };
        identities.iter().map(candidate).collect::<Result<_, Error>>().map(Self)
    }

    /// For a server that reads the hello itself: the index of the best identity for a peer that
    /// accepts `offered`, and how it would sign.
    pub fn best_for(&self, offered: &[SignatureScheme]) -> Option<(usize, Offer)> {
        let usable =
            self.0.iter().enumerate().filter(|(_, each)| each.key.choose_scheme(offered).is_some());
        let drawbacks = |(_, each): &(usize, &Candidate)| {
            let can_verify =
                each.needs.iter().all(|scheme| offered.contains(&scheme.batch_code().into()));
            (!can_verify, !each.key.batches_for(offered), !each.is_post_quantum)
        };
        let (index, best) = usable.min_by_key(drawbacks)?;
        Some((index, if best.key.batches_for(offered) { Offer::Batch } else { Offer::Plain }))
    }

    /// Each identity as rustls takes it, in the order given.
    pub fn certified_keys(&self) -> impl Iterator<Item = &Arc<CertifiedKey>> {
        self.0.iter().map(|each| &each.certified)
    }

    fn choose(&self, offered: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.best_for(offered).map(|(index, _)| self.0[index].certified.clone())
    }
}

impl ResolvesServerCert for Identities {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        // With none usable, rustls then sends the right alert and names the cause.
        self.choose(hello.signature_schemes()).or_else(|| Some(self.0.first()?.certified.clone()))
    }
}

impl ResolvesClientCert for Identities {
    fn resolve(
        &self,
        _issuers: &[&[u8]],
        offered: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        self.choose(offered)
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}
