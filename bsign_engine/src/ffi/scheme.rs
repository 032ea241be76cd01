//! The table of schemes, for C.

use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;

use crate::Scheme;
use crate::tree::{MAX_HEIGHT, proof_len};

/// A row of the table of schemes. Rows and their strings last as long as the process.
#[repr(C)]
pub struct bsign_scheme {
    /// The position of this row.
    pub index: usize,
    /// Such as "ml-dsa-44".
    pub name: *const c_char,
    /// Such as "batch-ml-dsa-44".
    pub batch_name: *const c_char,
    /// The dotted OID of the key's algorithm.
    pub key_oid: *const c_char,
    /// The dotted OID of a batch-signed certificate's signature algorithm.
    pub batch_oid: *const c_char,
    /// The TLS SignatureScheme of the plain form.
    pub plain_code: u16,
    /// The TLS SignatureScheme of the batch form.
    pub batch_code: u16,
    /// If so, `key_oid` also names plain signatures, and takes no parameters.
    pub is_post_quantum: bool,
    /// The strength of the tree, and of a post-quantum key.
    pub security_bits: c_int,
    /// No plain signature is longer.
    pub max_plain_len: usize,
    /// No batch signature is longer.
    pub max_batch_len: usize,
}

// SAFETY: the strings are never changed or freed.
unsafe impl Send for bsign_scheme {}
// SAFETY: as above.
unsafe impl Sync for bsign_scheme {}

static TABLE: LazyLock<Vec<bsign_scheme>> = LazyLock::new(|| {
    let text = |text: String| CString::new(text).unwrap_or_default().into_raw().cast_const();
    let row = |(index, &scheme): (usize, &Scheme)| bsign_scheme {
        index,
        name: text(scheme.to_string()),
        batch_name: text(format!("batch-{scheme}")),
        key_oid: text(scheme.key_algorithm().oid.to_string()),
        batch_oid: text(scheme.batch_algorithm().oid.to_string()),
        plain_code: scheme.plain_code(),
        batch_code: scheme.batch_code(),
        is_post_quantum: scheme.is_post_quantum(),
        security_bits: 8 * scheme.node_len() as c_int,
        max_plain_len: scheme.max_plain_len(),
        max_batch_len: proof_len(scheme, MAX_HEIGHT) + scheme.max_plain_len(),
    };
    Scheme::ALL.iter().enumerate().map(row).collect()
});

/// The row at `index`, or NULL past the end of the table.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_scheme_at(index: usize) -> Option<&'static bsign_scheme> {
    TABLE.get(index)
}

/// The row that has `code` as its plain or its batch code, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn bsign_scheme_of_code(code: u16) -> Option<&'static bsign_scheme> {
    TABLE.iter().find(|row| row.plain_code == code || row.batch_code == code)
}
