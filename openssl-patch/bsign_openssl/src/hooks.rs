//! Callbacks and ticket keys of stock OpenSSL that the `openssl` crate does not wrap.

use std::ffi::{c_int, c_uchar, c_void};
use std::{ptr, slice};

use bsign_engine::Scheme;
use foreign_types::ForeignTypeRef;
use openssl::error::ErrorStack;
use openssl::ssl::{SslContextBuilder, SslRef};
use openssl::stack::StackRef;
use openssl::x509::{X509, X509StoreContextRef, X509VerifyResult};
use openssl_sys::{SSL, SSL_CTX, SSL_SESSION, X509_STORE_CTX, stack_st_X509};
use zeroize::Zeroizing;

use crate::api::check;

const TICKET_SUCCESS: c_int = 5;
const TICKET_SUCCESS_RENEW: c_int = 6;
const RETURN_IGNORE_RENEW: c_int = 2;
const RETURN_USE: c_int = 3;
const RETURN_USE_RENEW: c_int = 4;

type TicketWriter = extern "C" fn(*mut SSL, *mut c_void) -> c_int;
type TicketReader =
    extern "C" fn(*mut SSL, *mut SSL_SESSION, *const c_uchar, usize, c_int, *mut c_void) -> c_int;

unsafe extern "C" {
    fn SSL_CTX_set_cert_verify_callback(
        ctx: *mut SSL_CTX,
        callback: extern "C" fn(*mut X509_STORE_CTX, *mut c_void) -> c_int,
        arg: *mut c_void,
    );
    fn SSL_CTX_set_cert_cb(
        ctx: *mut SSL_CTX,
        callback: extern "C" fn(*mut SSL, *mut c_void) -> c_int,
        arg: *mut c_void,
    );
    fn SSL_CTX_set_session_ticket_cb(
        ctx: *mut SSL_CTX,
        writer: TicketWriter,
        reader: TicketReader,
        arg: *mut c_void,
    ) -> c_int;
    fn SSL_SESSION_set1_ticket_appdata(
        session: *mut SSL_SESSION,
        data: *const u8,
        len: usize,
    ) -> c_int;
    fn SSL_SESSION_get0_ticket_appdata(
        session: *mut SSL_SESSION,
        data: &mut *const u8,
        len: &mut usize,
    ) -> c_int;
    fn X509_STORE_CTX_get0_untrusted(store: *mut X509_STORE_CTX) -> *mut stack_st_X509;
    fn SSL_get_sigalgs(
        ssl: *mut SSL,
        index: c_int,
        sign: *mut c_int,
        hash: *mut c_int,
        sign_and_hash: *mut c_int,
        low_byte: &mut u8,
        high_byte: &mut u8,
    ) -> c_int;
}

/// Takes over some of a handshake's decisions. A panic in any of these ends the process.
pub trait Hooks {
    /// What a session ticket carries for [`may_resume`](Self::may_resume).
    type Note: AsRef<[u8]>;

    /// Replaces OpenSSL's own check of the peer's chain, which starts with its end entity.
    /// The error is an `X509_V_ERR_*` code, and decides the alert.
    fn check_chain(chain: &StackRef<X509>) -> Result<(), c_int>;

    /// Asked before this side is made to sign, so never for a resumed session. `offers` says
    /// whether the peer listed a scheme's batch form.
    fn may_sign(ssl: &SslRef, offers: impl Fn(Scheme) -> bool) -> bool;

    /// Asked for each ticket that a server issues.
    fn ticket_note() -> Self::Note;

    /// Asked for each genuine ticket. With `false`, the handshake is a full one.
    fn may_resume(note: &[u8]) -> bool;
}

/// Makes every connection of `context` ask `H`.
pub fn set_hooks<H: Hooks>(context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
    let (context, unused) = (context.as_ptr(), ptr::null_mut());
    // SAFETY: the builder owns the context, and the callbacks have no state.
    unsafe {
        SSL_CTX_set_cert_verify_callback(context, check_chain::<H>, unused);
        SSL_CTX_set_cert_cb(context, may_sign::<H>, unused);
        check(SSL_CTX_set_session_ticket_cb(context, write_note::<H>, read_note::<H>, unused))
    }
}

/// What the context's session tickets start with.
pub fn ticket_key_name(context: &SslContextBuilder) -> Result<[u8; 16], ErrorStack> {
    const GET_TICKET_KEYS: c_int = 58;
    let mut name_and_keys = Zeroizing::new([[0u8; 16]; 5]);
    // SAFETY: the builder owns the context, and OpenSSL writes the 80 bytes that it is given.
    check(unsafe {
        openssl_sys::SSL_CTX_ctrl(
            context.as_ptr(),
            GET_TICKET_KEYS,
            80,
            name_and_keys.as_mut_ptr().cast(),
        ) as c_int
    })?;
    Ok(name_and_keys[0])
}

extern "C" fn check_chain<H: Hooks>(store: *mut X509_STORE_CTX, _: *mut c_void) -> c_int {
    // SAFETY: libssl passes a live store, whose untrusted certificates are the peer's whole list.
    // It makes no call for an empty list.
    let Err(code) =
        H::check_chain(unsafe { StackRef::from_ptr(X509_STORE_CTX_get0_untrusted(store)) })
    else {
        return 1;
    };
    // SAFETY: as above, and OpenSSL only compares and prints the code.
    unsafe { X509StoreContextRef::from_ptr_mut(store).set_error(X509VerifyResult::from_raw(code)) };
    0
}

extern "C" fn may_sign<H: Hooks>(ssl: *mut SSL, _: *mut c_void) -> c_int {
    let listed = |index| {
        let (mut low, mut high, unused) = (0, 0, ptr::null_mut());
        // SAFETY: libssl passes a live connection, and outputs that are NULL are left out.
        let count =
            unsafe { SSL_get_sigalgs(ssl, index, unused, unused, unused, &mut low, &mut high) };
        (count > 0).then_some(u16::from_be_bytes([high, low]))
    };
    let offers = |scheme: Scheme| (0..).map_while(listed).any(|code| code == scheme.batch_code());
    // SAFETY: as above.
    H::may_sign(unsafe { SslRef::from_ptr(ssl) }, offers).into()
}

extern "C" fn write_note<H: Hooks>(ssl: *mut SSL, _: *mut c_void) -> c_int {
    let note = H::ticket_note();
    let note = note.as_ref();
    // SAFETY: a connection that issues a ticket has a session, which copies the note.
    unsafe {
        SSL_SESSION_set1_ticket_appdata(
            openssl_sys::SSL_get_session(ssl),
            note.as_ptr(),
            note.len(),
        )
    }
}

extern "C" fn read_note<H: Hooks>(
    _: *mut SSL,
    session: *mut SSL_SESSION,
    _key_name: *const c_uchar,
    _key_name_len: usize,
    status: c_int,
    _: *mut c_void,
) -> c_int {
    let verdict = match status {
        TICKET_SUCCESS => RETURN_USE,
        TICKET_SUCCESS_RENEW => RETURN_USE_RENEW,
        _ => return RETURN_IGNORE_RENEW,
    };
    let (mut data, mut len) = (ptr::null(), 0);
    // SAFETY: with these statuses there is a session, and it keeps its note through this call.
    let note = unsafe {
        SSL_SESSION_get0_ticket_appdata(session, &mut data, &mut len);
        if data.is_null() { &[] } else { slice::from_raw_parts(data, len) }
    };
    if H::may_resume(note) { verdict } else { RETURN_IGNORE_RENEW }
}
