//! A tree with its root signature, from which each message's signature is cut.

use std::fmt;
use std::sync::Arc;

use crate::Scheme;
use crate::tree::Tree;

/// The signatures of one batch. Clones share the memory.
#[derive(Clone)]
pub struct SignedBatch(Arc<SignedTree>);

struct SignedTree {
    tree: Tree,
    root_signature: Vec<u8>,
}

impl SignedBatch {
    pub(crate) fn new(tree: Tree, root_signature: Vec<u8>) -> Self {
        Self(Arc::new(SignedTree { tree, root_signature }))
    }

    /// The scheme of the key that signed.
    pub fn scheme(&self) -> Scheme {
        self.0.tree.scheme()
    }

    /// How many messages were signed.
    pub fn size(&self) -> usize {
        self.0.tree.count()
    }

    /// The plain signature that ends every signature of this batch.
    pub fn root_signature(&self) -> &[u8] {
        &self.0.root_signature
    }

    /// The length in bytes of each signature.
    pub fn signature_len(&self) -> usize {
        self.0.tree.proof_len() + self.0.root_signature.len()
    }

    /// The signature of the message at `index`.
    ///
    /// # Panics
    ///
    /// If `index` is not below [`size`](Self::size).
    pub fn signature(&self, index: usize) -> Vec<u8> {
        let mut signature = Vec::with_capacity(self.signature_len());
        self.0.tree.write_proof(index, |piece| signature.extend_from_slice(piece));
        signature.extend_from_slice(&self.0.root_signature);
        signature
    }
}

impl fmt::Debug for SignedBatch {
    // The blinds are left out: each one is for the holder of its message alone.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SignedBatch({}, {} messages)", self.scheme(), self.size())
    }
}

/// One message's signature, as a [`Ticket`](crate::Ticket) yields it.
#[derive(Clone, Debug)]
pub struct BatchSignature {
    pub(crate) batch: SignedBatch,
    pub(crate) index: usize,
}

impl BatchSignature {
    /// The bytes to send.
    pub fn to_vec(&self) -> Vec<u8> {
        self.batch.signature(self.index)
    }

    /// How many messages share the root signature.
    pub fn tree_size(&self) -> usize {
        self.batch.size()
    }
}
