//! The C interface, called as C calls it. `make asan` runs this under AddressSanitizer.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering};

use ::bsign_engine::ffi::bsign_status::*;
use ::bsign_engine::ffi::*;
use ::bsign_engine::{Scheme, SigningKey};
use testkit::{Hold, Scripted, assert_mentions, key_der};

fn made<T>(call: impl FnOnce(Option<&mut MaybeUninit<T>>) -> bsign_status) -> T {
    let mut out = MaybeUninit::uninit();
    assert_eq!(call(Some(&mut out)), BSIGN_OK, "{}", last_error());
    unsafe { out.assume_init() }
}

fn last_error() -> String {
    unsafe { CStr::from_ptr(bsign_last_error()) }.to_str().unwrap().into()
}

fn engine() -> Box<bsign_engine> {
    made(|out| bsign_engine_new(0, 0, 0, out))
}

fn submit(engine: &bsign_engine, key: &bsign_key) -> Box<bsign_ticket> {
    made(|out| unsafe { bsign_engine_submit(Some(engine), Some(key), null(), 0, out) })
}

fn verify(code: u16, spki: &[u8], signature: &[u8]) -> bsign_status {
    unsafe {
        bsign_verify(
            code,
            spki.as_ptr(),
            spki.len(),
            null(),
            0,
            signature.as_ptr(),
            signature.len(),
        )
    }
}

unsafe extern "C" fn count(counter: *mut c_void) {
    unsafe { &*counter.cast::<AtomicUsize>() }.fetch_add(1, Ordering::SeqCst);
}

#[test]
fn every_scheme_signs_and_verifies_within_its_stated_sizes() {
    let engine = engine();
    for (index, &scheme) in Scheme::ALL.iter().enumerate() {
        let (row, der) = (bsign_scheme_at(index).unwrap(), key_der(scheme));
        assert_eq!(unsafe { CStr::from_ptr(row.name) }.to_str(), Ok(scheme.name()));
        let original = made(|out| unsafe { bsign_key_from_der(der.as_ptr(), der.len(), out) });
        let key = bsign_key_clone(Some(&original)).unwrap();
        bsign_key_free(Some(original));
        assert_eq!(bsign_key_scheme(Some(&key)).unwrap().index, index);
        let spki = SigningKey::from_der(&der).unwrap().public_key().to_spki().unwrap();

        let mut plain = vec![0; row.max_plain_len];
        let len = made(|len| unsafe {
            bsign_key_sign_plain(Some(&key), null(), 0, plain.as_mut_ptr(), plain.len(), len)
        });
        assert_eq!(verify(row.plain_code, &spki, &plain[..len]), BSIGN_OK);
        assert_eq!(verify(row.batch_code, &spki, &plain[..len]), BSIGN_REJECTED);

        let (ticket, mut batch) = (submit(&engine, &key), vec![0; row.max_batch_len]);
        bsign_key_free(Some(key));
        assert_eq!(bsign_ticket_check(Some(&ticket)), BSIGN_PENDING);
        assert_eq!(bsign_ticket_wait(Some(&ticket)), BSIGN_OK);
        let len = made(|len| unsafe {
            bsign_ticket_collect(Some(&ticket), batch.as_mut_ptr(), batch.len(), len)
        });
        assert_eq!(verify(row.batch_code, &spki, &batch[..len]), BSIGN_OK);
        let other = Scheme::ALL[(index + 1) % Scheme::ALL.len()];
        assert_eq!(verify(other.batch_code(), &spki, &batch[..len]), BSIGN_REJECTED);
        assert_mentions(&last_error(), &[scheme.name(), other.name()]);
        bsign_ticket_free(Some(ticket));
    }
    assert!(bsign_scheme_at(Scheme::ALL.len()).is_none() && bsign_scheme_of_code(0xFFF0).is_none());
    assert_eq!(
        made(|out| bsign_engine_counters(Some(&engine), out)).messages,
        Scheme::ALL.len() as u64
    );
    bsign_engine_free(Some(engine));
}

#[test]
fn a_freed_ticket_never_touches_its_freed_argument() {
    let (engine, key) =
        (engine(), bsign_key::from(Scripted::counting(&testkit::key(Scheme::ED25519)).key));
    let mut outcomes = [0; 2];
    for round in 0..2000 {
        let (ticket, calls) = (submit(&engine, &key), Box::new(AtomicUsize::new(0)));
        let status =
            unsafe { bsign_ticket_on_ready(Some(&ticket), Some(count), calls.as_ptr().cast()) };
        assert_eq!((status, bsign_engine_flush(Some(&engine))), (BSIGN_OK, BSIGN_OK));
        // Frees before, during and after the signing thread's work.
        std::thread::sleep(std::time::Duration::from_micros([0, 20, 100, 1000][round % 4]));
        bsign_ticket_free(Some(ticket));
        outcomes[calls.load(Ordering::SeqCst)] += 1;
    }
    assert!(outcomes[1] > 0, "no callback ever ran");
}

#[test]
fn misuse_is_a_status_and_leaves_outputs_untouched() {
    let held = Hold::engine(8, 1);
    let hold = Hold::new(&held);
    let (engine, key) = (
        bsign_engine::from(held),
        bsign_key::from(Scripted::counting(&testkit::key(Scheme::ED25519)).key),
    );
    let (ticket, mut small, mut len) = (submit(&engine, &key), [9; 96], MaybeUninit::new(9));
    let (buffer, mut no_ticket) = (small.as_mut_ptr(), MaybeUninit::uninit());
    unsafe {
        assert_eq!(bsign_ticket_collect(Some(&ticket), buffer, 96, Some(&mut len)), BSIGN_PENDING);
        let refused =
            bsign_engine_submit(Some(&engine), Some(&key), null(), 0, Some(&mut no_ticket));
        assert_eq!(refused, BSIGN_OVERLOADED);
        hold.release();
        assert_eq!(bsign_ticket_wait(Some(&ticket)), BSIGN_OK);
        let misuses = [
            bsign_ticket_collect(Some(&ticket), buffer, 96, Some(&mut len)),
            bsign_ticket_collect(Some(&ticket), null_mut(), 999, Some(&mut len)),
            bsign_ticket_collect(None, buffer, 96, Some(&mut len)),
            bsign_ticket_on_ready(Some(&ticket), None, null_mut()),
            bsign_ticket_check(None),
            bsign_ticket_wait(None),
            bsign_key_sign_plain(Some(&key), null(), 0, buffer, 63, Some(&mut len)),
            bsign_key_sign_plain(Some(&key), null(), 0, buffer, 96, None),
            bsign_key_from_der(null(), 5, Some(&mut MaybeUninit::uninit())),
            bsign_key_public(Some(&key), None, Some(&mut len)),
            bsign_engine_submit(Some(&engine), None, null(), 0, Some(&mut no_ticket)),
            bsign_engine_submit(Some(&engine), Some(&key), null(), 0, None),
            bsign_engine_new(1 << 25, 0, 0, Some(&mut MaybeUninit::uninit())),
            bsign_engine_flush(None),
            bsign_engine_counters(Some(&engine), None),
            bsign_verify(0xFFD2, null(), 1, null(), 0, null(), 0),
        ];
        assert_eq!(misuses, [BSIGN_MISUSE; 16]);
        assert_eq!((small, len.assume_init()), ([9; 96], 9));
        assert_eq!(
            bsign_key_from_der(b"junk".as_ptr(), 4, Some(&mut MaybeUninit::uninit())),
            BSIGN_BAD_KEY
        );
    }
    assert!(
        bsign_key_clone(None).is_none()
            && bsign_engine_clone(None).is_none()
            && bsign_key_scheme(None).is_none()
    );
    bsign_key_free(None);
    bsign_ticket_free(None);
    bsign_engine_free(None);
}
