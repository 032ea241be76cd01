//! Keys, plain signatures and verification, for C.

use std::mem::MaybeUninit;

use super::boundary::{free, guard, input, output, required};
use super::{bsign_scheme, bsign_scheme_of_code, bsign_status};
use crate::{PublicKey, Rejected, Scheme, SigningKey, Verifier};

/// A private key. Any number of threads may use it at once.
pub struct bsign_key(pub(super) SigningKey);

impl From<SigningKey> for bsign_key {
    fn from(key: SigningKey) -> Self {
        Self(key)
    }
}

/// Loads a DER private key: PKCS#8, PKCS#1 or SEC1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_key_from_der(
    der: *const u8,
    der_len: usize,
    out: Option<&mut MaybeUninit<Box<bsign_key>>>,
) -> bsign_status {
    guard(|| {
        // SAFETY: the caller passes a buffer with its length.
        let (der, out) = (unsafe { input(der, der_len) }?, required(out)?);
        out.write(Box::new(SigningKey::from_der(der)?.into()));
        Ok(())
    })
}

/// Another handle to the same key, to be freed separately. NULL only if `key` is.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_key_clone(key: Option<&bsign_key>) -> Option<Box<bsign_key>> {
    Some(Box::new(key?.0.clone().into()))
}

/// Frees a handle. Messages that wait for the key are still signed.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_key_free(key: Option<Box<bsign_key>>) {
    free(key);
}

/// The scheme that `key` signs with. NULL only if `key` is.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_key_scheme(key: Option<&bsign_key>) -> Option<&'static bsign_scheme> {
    bsign_scheme_of_code(key?.0.scheme().batch_code())
}

/// Points `out` at the contents of X.509's subjectPublicKey, which last as long as `key`.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_key_public(
    key: Option<&bsign_key>,
    out: Option<&mut MaybeUninit<*const u8>>,
    out_len: Option<&mut MaybeUninit<usize>>,
) -> bsign_status {
    guard(|| {
        let (key, out, out_len) = (required(key)?, required(out)?, required(out_len)?);
        let bytes = key.0.public_key().as_bytes();
        out.write(bytes.as_ptr());
        out_len.write(bytes.len());
        Ok(())
    })
}

/// Makes a plain signature on the calling thread. `max_plain_len` bytes are always room enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_key_sign_plain(
    key: Option<&bsign_key>,
    message: *const u8,
    message_len: usize,
    out: *mut u8,
    out_cap: usize,
    out_len: Option<&mut MaybeUninit<usize>>,
) -> bsign_status {
    guard(|| {
        // SAFETY: the caller passes a buffer with its length.
        let signature = required(key)?.0.sign_plain(unsafe { input(message, message_len) }?)?;
        // SAFETY: the caller passes a buffer with its capacity.
        unsafe { output(&signature, out, out_cap, out_len) }
    })
}

/// Checks a plain or a batch signature, as `code` says, under a DER SubjectPublicKeyInfo. The key
/// must be of that code's scheme. The process shares one cache of checked roots.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bsign_verify(
    code: u16,
    spki: *const u8,
    spki_len: usize,
    message: *const u8,
    message_len: usize,
    signature: *const u8,
    signature_len: usize,
) -> bsign_status {
    guard(|| {
        // SAFETY: the caller passes each buffer with its length.
        let (spki, message, signature) = unsafe {
            (input(spki, spki_len)?, input(message, message_len)?, input(signature, signature_len)?)
        };
        let key = PublicKey::from_spki(spki)?;
        match (Scheme::from_batch_code(code), Scheme::from_plain_code(code)) {
            (Some(scheme), _) => {
                Verifier::shared().verify(key.expect_scheme(scheme)?, message, signature)
            }
            (_, Some(scheme)) => key.expect_scheme(scheme)?.verify_plain(message, signature),
            _ => Err(Rejected::UnknownScheme(format!("{code:#06X}"))),
        }?;
        Ok(())
    })
}
