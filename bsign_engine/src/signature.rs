//! Parses a batch signature: `docs/format.md`, "The signature".

use crate::tree::{self, MAX_HEIGHT, Node};
use crate::{Malformed, Scheme};

/// A well-formed batch signature. It proves nothing until a [`Verifier`](crate::Verifier) has
/// checked it.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    scheme: Scheme,
    height: u8,
    index: u32,
    tree_id: &'a [u8],
    blind: &'a [u8],
    path: &'a [u8],
    root_signature: &'a [u8],
}

/// The root that a path leads to. Every well-formed path leads to one, so this is no success.
pub(crate) struct ClaimedRoot<'a> {
    pub(crate) node: Node,
    pub(crate) message: Vec<u8>,
    pub(crate) signature: &'a [u8],
}

impl<'a> Signature<'a> {
    /// Splits `bytes` into the parts of a signature of `scheme`.
    pub fn parse(scheme: Scheme, mut bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut take = |len| bytes.split_off(..len).ok_or(Malformed::Truncated);
        let height = take(1)?[0];
        if height > MAX_HEIGHT {
            return Err(Malformed::TreeTooHigh);
        }
        let index_bytes = take(tree::index_len(height))?;
        let index = index_bytes.iter().fold(0, |high, &low| high << 8 | u32::from(low));
        // Spare bits would give one signature several encodings.
        if index >> height != 0 {
            return Err(Malformed::IndexBeyondTree);
        }
        let n = scheme.node_len();
        let (tree_id, blind, path) = (take(n)?, take(n)?, take(usize::from(height) * n)?);
        if bytes.is_empty() {
            return Err(Malformed::NoRootSignature);
        }
        Ok(Self { scheme, height, index, tree_id, blind, path, root_signature: bytes })
    }

    /// The tree held at most 2^height messages.
    pub fn height(&self) -> u8 {
        self.height
    }

    /// The position of the message in its tree.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Random bytes that all signatures of one tree share.
    pub fn tree_id(&self) -> &'a [u8] {
        self.tree_id
    }

    /// The plain signature that all signatures of one tree share.
    pub fn root_signature(&self) -> &'a [u8] {
        self.root_signature
    }

    pub(crate) fn climb(&self, message: &[u8]) -> ClaimedRoot<'a> {
        let n = self.scheme.node_len();
        let mut node = tree::hash(self.tree_id, 0, self.index, [self.blind, message]);
        for (level, sibling) in (0..self.height).zip(self.path.chunks_exact(n)) {
            let is_left = (self.index >> level) & 1 == 0;
            let pair = if is_left { [&node[..n], sibling] } else { [sibling, &node[..n]] };
            node = tree::hash(self.tree_id, level + 1, self.index >> (level + 1), pair);
        }
        let message = tree::root_message(self.scheme, self.tree_id, &node[..n], self.height);
        ClaimedRoot { node, message, signature: self.root_signature }
    }
}
