//! Errors, sorted by who can act on them.

use crate::{MAX_TREE_SIZE, Scheme};

/// Why a signature was not accepted. The fault lies with whoever sent it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejected {
    /// The bytes are not a batch signature.
    #[error("the signature is malformed: {0}")]
    Malformed(#[from] Malformed),
    /// The signature names one scheme and the key belongs to another.
    #[error("the signature is {signature} but the key is {key}")]
    WrongScheme {
        /// The scheme that the signature names.
        signature: Scheme,
        /// The scheme of the key.
        key: Scheme,
    },
    /// The signature names an algorithm that is not in the table of schemes.
    #[error("the signature's scheme, {0}, is unknown")]
    UnknownScheme(String),
    /// The message, the signature or the key is not the one that the signer had.
    #[error("the {0} signature does not verify")]
    BadSignature(Scheme),
}

/// The rule of `docs/format.md` that a signature breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The input ends inside the proof.
    #[error("it ends early")]
    Truncated,
    /// No tree is that high.
    #[error("its tree is higher than 24 levels")]
    TreeTooHigh,
    /// The index names no leaf of a tree of that height.
    #[error("its index lies outside its tree")]
    IndexBeyondTree,
    /// Nothing follows the proof.
    #[error("it has no root signature")]
    NoRootSignature,
}

/// Why a message got no signature.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SignError {
    /// The queue is full. Shed this request; the others go on.
    #[error("{queued} messages already wait for the signer, which is the limit")]
    Overloaded {
        /// How many messages were waiting.
        queued: usize,
    },
    /// The root was not signed, so every message of that tree failed. Tell the operator.
    #[error("the {scheme} signer failed: {reason}")]
    Signer {
        /// The key's scheme.
        scheme: Scheme,
        /// What the signer reported.
        reason: String,
    },
    /// The operating system gave no random bytes or no thread.
    #[error("the operating system refused: {0}")]
    System(String),
    /// A batch was empty or too large.
    #[error("a batch holds 1 to {MAX_TREE_SIZE} messages, not {0}")]
    BatchSize(usize),
    /// The ticket was issued before a `fork`, and its tree stayed in the parent.
    #[error("the ticket belongs to the parent process")]
    Forked,
}

impl From<getrandom::Error> for SignError {
    fn from(error: getrandom::Error) -> Self {
        Self::System(error.to_string())
    }
}

/// Why a key cannot be used. No message holds key material.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The bytes are not a key in any form that is known.
    #[error("it is not a PKCS#8, PKCS#1 or SEC1 private key")]
    NotAKey,
    /// The bytes are not a `SubjectPublicKeyInfo`.
    #[error("the public key is not valid DER")]
    NotAPublicKey,
    /// An ECDSA public key is not in the form that TLS uses.
    #[error(
        "its EC point is compressed; make the certificate again, \
         from the key that `openssl ec -conv_form uncompressed` gives"
    )]
    CompressedPoint,
    /// The key is inside a `.pfx` or `.p12` file.
    #[error("it is PKCS#12; convert it with `openssl pkcs12 -in FILE -nodes -out NEW_FILE`")]
    Pkcs12,
    /// The key is protected by a password.
    #[error("the key is encrypted; decrypt it with `openssl pkey -in FILE -out NEW_FILE`")]
    Encrypted,
    /// No scheme uses this kind of key.
    #[error("the key's algorithm, {0}, is not supported; use one of {all}", all = Scheme::names())]
    Unsupported(String),
    /// The scheme's library refused the key.
    #[error("the {scheme} key is unusable: {reason}")]
    Invalid {
        /// The scheme that the key claims.
        scheme: Scheme,
        /// What is wrong with it.
        reason: String,
    },
    /// The scheme's library could not make a key.
    #[error("cannot generate a {0} key")]
    Generation(Scheme),
    /// Only Falcon uses floating point.
    #[error("emulated floating point applies to Falcon keys, and this key is {0}")]
    NoFloatingPoint(Scheme),
}
