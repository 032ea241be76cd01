//! Batch signatures: many messages become the leaves of a Merkle tree, and only its root is signed.
//!
//! Each message gets its own signature, made of a short proof and the shared root signature.
//! `docs/format.md` defines the bytes. This crate knows nothing of sockets or async runtimes.
//!
//! # Messages that are all at hand
//!
//! ```
//! use bsign_engine::{KeyType, Scheme, SigningKey, Verifier};
//!
//! let key = SigningKey::from_der(&KeyType::from(Scheme::ML_DSA_44).generate()?)?;
//! let batch = key.sign_batch(&["first", "second", "third"])?;
//!
//! let verifier = Verifier::default();
//! verifier.verify(key.public_key(), b"second", &batch.signature(1))?;
//! assert!(verifier.verify(key.public_key(), b"third", &batch.signature(1)).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Messages that arrive one by one
//!
//! An [`Engine`] gathers them, and hands out a [`Ticket`] for each.
//!
//! ```
//! use bsign_engine::{Config, Engine, KeyType, Scheme, SigningKey};
//!
//! let key = SigningKey::from_der(&KeyType::from(Scheme::FALCON_512).generate()?)?;
//! let engine = Engine::new(Config::default())?;
//!
//! let tickets = [engine.submit(&key, b"first")?, engine.submit(&key, b"second")?];
//! engine.flush(); // nothing more is ready, so seal the tree
//! for ticket in tickets {
//!     println!("{} bytes", ticket.wait()?.to_vec().len());
//! }
//! assert_eq!(engine.counters().signed, 2);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod backend;
mod batch;
mod batcher;
mod certificate;
mod config;
mod engine;
mod error;
#[allow(unsafe_code)]
pub mod ffi;
mod file_signature;
mod files;
mod key;
mod key_type;
mod per_process;
mod pool;
mod public_key;
mod revocation_list;
mod root_cache;
mod scheme;
mod signature;
mod template;
mod ticket;
mod tree;
mod verifier;

/// The ASN.1 library whose types [`Scheme`] returns.
pub use der;

pub use batch::{BatchSignature, SignedBatch};
pub use certificate::Certificate;
pub use config::{Config, ConfigError};
pub use engine::Engine;
pub use error::{KeyError, Malformed, Rejected, SignError};
pub use file_signature::{FileMessage, MAX_BSIG_LEN};
pub use files::{
    FileError, FileProblem, Identity, MAX_FILE_LEN, printable, read_certificates, read_key,
    read_revocation_lists,
};
pub use key::{RootSigner, SignerFault, SigningKey};
pub use key_type::{KeyType, PrivateKeyDer};
pub use pool::{Counters, TreeReport};
pub use public_key::PublicKey;
pub use revocation_list::RevocationList;
pub use scheme::{Scheme, UnknownScheme};
pub use signature::Signature;
pub use template::{CertificateError, Template, UnsignedCertificate};
pub use ticket::Ticket;
pub use tree::MAX_TREE_SIZE;
pub use verifier::{Verified, Verifier};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every critical section here leaves its data whole, so a poisoned lock is still good.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
