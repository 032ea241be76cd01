use std::marker::PhantomData;

use slh_dsa::{ParameterSet, Sha2_128f, Sha2_128s, Signature, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use super::{Backend, DAMAGED, Loaded};
use crate::{PrivateKeyDer, RootSigner, Scheme, SignerFault};

pub(crate) struct SlhDsa<P>(PhantomData<fn() -> P>);

pub(crate) static SHA2_128S: SlhDsa<Sha2_128s> = SlhDsa(PhantomData);
pub(crate) static SHA2_128F: SlhDsa<Sha2_128f> = SlhDsa(PhantomData);

/// FIPS 205, table 2: `n` for both parameter sets.
const RANDOMIZER_LEN: usize = 16;

impl<P: ParameterSet + 'static> Backend for SlhDsa<P> {
    fn generate(&self, scheme: Scheme) -> Result<PrivateKeyDer, SignerFault> {
        let key = SigningKey::<P>::new(&mut getrandom::rand_core::UnwrapErr(getrandom::SysRng));
        Ok(PrivateKeyDer::wrap(scheme.key_algorithm(), &Zeroizing::new(key.to_vec()))?)
    }

    fn load(&self, _: &[u8], private_key: &[u8]) -> Result<Loaded, SignerFault> {
        let key = SigningKey::<P>::try_from(private_key).map_err(|_| DAMAGED)?;
        Ok(Loaded { public_key: key.as_ref().to_vec(), signer: Box::new(Signer(key)) })
    }

    fn verify(&self, public_key: &[u8], message: &[u8], signature: &[u8]) -> bool {
        match (VerifyingKey::<P>::try_from(public_key), Signature::try_from(signature)) {
            (Ok(key), Ok(signature)) => {
                key.try_verify_with_context(message, &[], &signature).is_ok()
            }
            _ => false,
        }
    }
}

struct Signer<P: ParameterSet>(SigningKey<P>);

impl<P: ParameterSet> RootSigner for Signer<P> {
    // The hedged variant, which FIPS 205, section 9.2, makes the default.
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        let mut randomizer = [0; RANDOMIZER_LEN];
        getrandom::fill(&mut randomizer)?;
        Ok(self.0.try_sign_with_context(message, &[], Some(&randomizer))?.to_vec())
    }
}
