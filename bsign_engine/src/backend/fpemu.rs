//! Falcon with emulated floating point. liboqs holds this code as its fallback for CPUs without
//! AVX2, and has no switch that selects it, so it is called by name.

use std::ffi::c_int;

use oqs::sig::{Algorithm, Sig};

use crate::SignerFault;

unsafe extern "C" {
    fn PQCLEAN_FALCON512_CLEAN_crypto_sign_signature(
        signature: *mut u8,
        signature_len: *mut usize,
        message: *const u8,
        message_len: usize,
        secret_key: *const u8,
    ) -> c_int;

    fn PQCLEAN_FALCON1024_CLEAN_crypto_sign_signature(
        signature: *mut u8,
        signature_len: *mut usize,
        message: *const u8,
        message_len: usize,
        secret_key: *const u8,
    ) -> c_int;
}

pub(super) fn sign(sig: &Sig, secret_key: &[u8], message: &[u8]) -> Result<Vec<u8>, SignerFault> {
    let sign = match sig.algorithm() {
        Algorithm::Falcon512 => PQCLEAN_FALCON512_CLEAN_crypto_sign_signature,
        Algorithm::Falcon1024 => PQCLEAN_FALCON1024_CLEAN_crypto_sign_signature,
        other => return Err(format!("{other} has no emulated form").into()),
    };
    assert_eq!(secret_key.len(), sig.length_secret_key());
    let (mut signature, mut len) = (vec![0; sig.length_signature()], 0);
    // SAFETY: the key and the output have the lengths that liboqs gives for this algorithm, and
    // the message comes with its own.
    let status = unsafe {
        sign(signature.as_mut_ptr(), &mut len, message.as_ptr(), message.len(), secret_key.as_ptr())
    };
    signature.truncate(len);
    if status == 0 { Ok(signature) } else { Err("liboqs refused to sign".into()) }
}
