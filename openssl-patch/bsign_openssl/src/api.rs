//! The functions that the patch adds, from `<openssl/batchtls.h>`.

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::ptr;
use std::sync::Arc;
use std::task::Waker;

use ::bsign_engine::ffi::{bsign_callback, bsign_engine, bsign_key, bsign_scheme};
use ::bsign_engine::{Engine, Identity, Scheme};
use atomic_waker::AtomicWaker;
use foreign_types::{ForeignType, ForeignTypeRef};
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{self, ErrorCode, Ssl, SslContextBuilder, SslRef, SslStream};
use openssl::x509::X509;
use openssl_sys::{EVP_PKEY, SSL, SSL_CTX};
use tokio::io::ReadBuf;

/// `SSL_ERROR_WANT_BATCH_SIGNATURE`, for [`ErrorCode::as_raw`].
pub const WANT_BATCH_SIGNATURE: c_int = 64;

// The engine's handles are opaque to C, which only passes them back.
#[allow(improper_ctypes)]
unsafe extern "C" {
    fn EVP_PKEY_set1_bsign_key(pkey: *mut EVP_PKEY, key: &bsign_key) -> c_int;
    fn SSL_CTX_enable_batchtls(ctx: *mut SSL_CTX, engine: Option<&bsign_engine>) -> c_int;
    fn SSL_set_batchtls_callback(ssl: *mut SSL, callback: bsign_callback, arg: *mut c_void);
    fn SSL_get0_batch_scheme(ssl: *const SSL) -> Option<&'static bsign_scheme>;
    fn SSL_get0_peer_batch_scheme(ssl: *const SSL) -> Option<&'static bsign_scheme>;
}

pub(crate) fn check(status: c_int) -> Result<(), ErrorStack> {
    if status == 1 { Ok(()) } else { Err(ErrorStack::get()) }
}

/// Sets up a context for batch and post-quantum signatures.
pub trait BatchContext {
    /// Signs and verifies TLS 1.3 handshakes in batches through `engine`, and accepts post-quantum
    /// keys. With `None` it does the latter only.
    fn enable_batchtls(&mut self, engine: Option<&Engine>) -> Result<(), ErrorStack>;

    /// Presents `identity`, and signs with its key. A context holds one for each type of key.
    fn set_identity(&mut self, identity: &Identity) -> Result<(), ErrorStack>;
}

impl BatchContext for SslContextBuilder {
    fn enable_batchtls(&mut self, engine: Option<&Engine>) -> Result<(), ErrorStack> {
        let engine = engine.cloned().map(bsign_engine::from);
        // SAFETY: the builder owns the context, and the patch takes its own handle to the engine.
        check(unsafe { SSL_CTX_enable_batchtls(self.as_ptr(), engine.as_ref()) })
    }

    fn set_identity(&mut self, identity: &Identity) -> Result<(), ErrorStack> {
        let mut chain = identity.chain.iter().map(|each| X509::from_der(each.as_der()));
        let leaf = chain.next().ok_or_else(ErrorStack::get)??;
        self.set_certificate(&leaf)?;
        for issuer in chain {
            // SAFETY: both are alive, and this command takes its own reference to the certificate.
            check(unsafe {
                let (command, issuer) = (openssl_sys::SSL_CTRL_CHAIN_CERT, issuer?);
                openssl_sys::SSL_CTX_ctrl(self.as_ptr(), command, 1, issuer.as_ptr().cast())
                    as c_int
            })?;
        }

        let key = bsign_key::from(identity.key.clone());
        let attach = |pkey: *mut EVP_PKEY| {
            // SAFETY: `pkey` is new and not yet shared, and both calls take references of their own.
            unsafe {
                check(EVP_PKEY_set1_bsign_key(pkey, &key))?;
                check(openssl_sys::SSL_CTX_use_PrivateKey(self.as_ptr(), pkey))
            }
        };
        match &identity.key_der {
            // OpenSSL itself signs for TLS 1.2, and with the RSA paddings that the engine lacks.
            Some(der) if !identity.key.scheme().is_post_quantum() => {
                attach(PKey::private_key_from_pkcs8(der)?.as_ptr())
            }
            _ => attach(
                PKey::public_key_from_der(&leaf.public_key()?.public_key_to_der()?)?.as_ptr(),
            ),
        }
    }
}

/// Says whether a handshake was batched.
pub trait BatchConnection {
    /// The scheme of our `CertificateVerify`, if it was a batch signature.
    fn batch_scheme(&self) -> Option<Scheme>;

    /// The scheme of the peer's `CertificateVerify`, if it was a batch signature.
    fn peer_batch_scheme(&self) -> Option<Scheme>;
}

impl BatchConnection for SslRef {
    fn batch_scheme(&self) -> Option<Scheme> {
        // SAFETY: the connection is alive, and rows of the table last as long as the process.
        Scheme::from_batch_code(unsafe { SSL_get0_batch_scheme(self.as_ptr()) }?.batch_code)
    }

    fn peer_batch_scheme(&self) -> Option<Scheme> {
        // SAFETY: as above.
        Scheme::from_batch_code(unsafe { SSL_get0_peer_batch_scheme(self.as_ptr()) }?.batch_code)
    }
}

/// A connection whose handshake, instead of blocking for its batch signature, fails with
/// [`WANT_BATCH_SIGNATURE`] and later wakes a task.
pub struct WakingStream<S> {
    stream: SslStream<S>,
    /// Dropped after `stream`, since freeing that is what cancels the callback.
    waker: Arc<AtomicWaker>,
}

unsafe extern "C" fn wake(waker: *mut c_void) {
    // SAFETY: `WakingStream` keeps the waker alive for as long as the callback can run.
    unsafe { &*waker.cast::<AtomicWaker>() }.wake();
}

impl<S: Read + Write> WakingStream<S> {
    /// `ssl` must already be in its accept or connect state.
    pub fn new(ssl: Ssl, transport: S) -> Result<Self, ErrorStack> {
        let (stream, waker) = (SslStream::new(ssl, transport)?, Arc::<AtomicWaker>::default());
        let arg = Arc::as_ptr(&waker).cast_mut().cast();
        // SAFETY: `arg` outlives the connection, or the callback is removed in `into_inner`.
        unsafe { SSL_set_batchtls_callback(stream.ssl().as_ptr(), Some(wake), arg) };
        Ok(Self { stream, waker })
    }

    /// Takes the handshake as far as it can go. `waker` is woken when a pending signature is ready.
    ///
    /// The waker must only schedule its task, as tokio's does. One that drops this stream deadlocks.
    pub fn do_handshake(&mut self, waker: &Waker) -> Result<(), ssl::Error> {
        self.waker.register(waker);
        self.stream.do_handshake()
    }

    /// The connection's state.
    pub fn ssl(&self) -> &SslRef {
        self.stream.ssl()
    }

    /// The transport.
    pub fn get_mut(&mut self) -> &mut S {
        self.stream.get_mut()
    }

    /// Gives up the connection, if its handshake is over. Later signatures block.
    pub fn into_inner(self) -> Option<SslStream<S>> {
        if !self.stream.ssl().is_init_finished() {
            return None;
        }
        // SAFETY: no signature is pending, so nothing else holds the callback.
        unsafe { SSL_set_batchtls_callback(self.stream.ssl().as_ptr(), None, ptr::null_mut()) };
        Some(self.stream)
    }
}

pub(crate) fn wants_batch_signature(code: ErrorCode) -> bool {
    code.as_raw() == WANT_BATCH_SIGNATURE
}

/// `SSL_read`, without clearing `buffer` first.
pub(crate) fn read_into(
    stream: &mut SslStream<impl Read + Write>,
    buffer: &mut ReadBuf<'_>,
) -> Result<(), ssl::Error> {
    // SAFETY: OpenSSL writes only initialised bytes, and says how many.
    let len = unsafe {
        let len = stream.ssl_read_uninit(buffer.unfilled_mut())?;
        buffer.assume_init(len);
        len
    };
    buffer.advance(len);
    Ok(())
}
