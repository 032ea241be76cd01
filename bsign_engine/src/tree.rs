//! The Merkle tree of `docs/format.md`, "The tree".

use sha2::{Digest, Sha256, Sha512};

use crate::{Scheme, SignError};

pub(crate) const MAX_HEIGHT: u8 = 24;
const MAX_NODE_LEN: usize = 32;

/// The most messages that one tree can hold.
pub const MAX_TREE_SIZE: usize = 1 << MAX_HEIGHT;

/// A hash output, of which a scheme uses the first `node_len` bytes.
pub(crate) type Node = [u8; MAX_NODE_LEN];

/// The tweakable hash `H`. The tree's id is as long as a node, and so picks the hash function.
pub(crate) fn hash(id: &[u8], level: u8, position: u32, data: [&[u8]; 2]) -> Node {
    fn truncated<D: Digest>(parts: [&[u8]; 4]) -> Node {
        let mut digest = D::new();
        parts.iter().for_each(|part| digest.update(part));
        let mut node = Node::default();
        node.copy_from_slice(&digest.finalize()[..MAX_NODE_LEN]);
        node
    }
    let [p0, p1, p2, p3] = position.to_be_bytes();
    let tweak = [u8::from(level > 0), level, p0, p1, p2, p3];
    let parts = [id, &tweak, data[0], data[1]];
    if id.len() == 16 { truncated::<Sha256>(parts) } else { truncated::<Sha512>(parts) }
}

/// What the plain scheme signs in place of the messages.
pub(crate) fn root_message(scheme: Scheme, id: &[u8], root: &[u8], height: u8) -> Vec<u8> {
    let code = scheme.batch_code().to_be_bytes();
    [&[0x20; 64], &b"bsign batch root v1\0"[..], &code, id, root, &[height]].concat()
}

/// How many bytes a proof spends on its index.
pub(crate) fn index_len(height: u8) -> usize {
    usize::from(height).div_ceil(8)
}

pub(crate) fn proof_len(scheme: Scheme, height: u8) -> usize {
    1 + index_len(height) + (2 + usize::from(height)) * scheme.node_len()
}

pub(crate) struct Tree {
    scheme: Scheme,
    count: usize,
    height: u8,
    /// The id, then a blind for each message.
    randomness: Vec<u8>,
    /// Level after level from the leaves up. Each level below the root has an even width.
    nodes: Vec<u8>,
}

impl Tree {
    /// Taking the messages by reference fixes them before the id exists, as the proof requires.
    pub(crate) fn build(scheme: Scheme, messages: &[impl AsRef<[u8]>]) -> Result<Self, SignError> {
        if !(1..=MAX_TREE_SIZE).contains(&messages.len()) {
            return Err(SignError::BatchSize(messages.len()));
        }
        let mut randomness = vec![0; (1 + messages.len()) * scheme.node_len()];
        getrandom::fill(&mut randomness)?;
        Ok(Self::with_randomness(scheme, randomness, messages))
    }

    fn with_randomness(scheme: Scheme, randomness: Vec<u8>, messages: &[impl AsRef<[u8]>]) -> Self {
        let (n, count) = (scheme.node_len(), messages.len());
        let height = count.next_power_of_two().ilog2() as u8;
        let (id, blinds) = randomness.split_at(n);
        let mut nodes = Vec::with_capacity(2 * (count + usize::from(height)) * n);

        for ((index, blind), message) in (0..).zip(blinds.chunks_exact(n)).zip(messages) {
            nodes.extend_from_slice(&hash(id, 0, index, [blind, message.as_ref()])[..n]);
        }
        let (mut start, mut width) = (0, count);
        for level in 0..height {
            if width % 2 == 1 {
                nodes.extend_from_slice(&hash(id, level, width as u32, [&[], &[]])[..n]);
            }
            width = width.div_ceil(2);
            for position in 0..width as u32 {
                let parent = hash(id, level + 1, position, [&nodes[start..start + 2 * n], &[]]);
                nodes.extend_from_slice(&parent[..n]);
                start += 2 * n;
            }
        }
        Self { scheme, count, height, randomness, nodes }
    }

    pub(crate) fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn proof_len(&self) -> usize {
        proof_len(self.scheme, self.height)
    }

    pub(crate) fn root_message(&self) -> Vec<u8> {
        let n = self.scheme.node_len();
        let root = &self.nodes[self.nodes.len() - n..];
        root_message(self.scheme, &self.randomness[..n], root, self.height)
    }

    /// Passes the proof for leaf `index` to `write`, piece by piece.
    pub(crate) fn write_proof(&self, index: usize, mut write: impl FnMut(&[u8])) {
        assert!(index < self.count, "no message {index} in a batch of {}", self.count);
        let n = self.scheme.node_len();
        write(&[self.height]);
        write(&(index as u32).to_be_bytes()[4 - index_len(self.height)..]);
        write(&self.randomness[..n]);
        write(&self.randomness[(1 + index) * n..][..n]);

        let (mut start, mut width) = (0, self.count);
        for level in 0..self.height {
            write(&self.nodes[(start + ((index >> level) ^ 1)) * n..][..n]);
            width = width.div_ceil(2);
            start += 2 * width;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn bytes(value: &Value) -> Vec<u8> {
        hex::decode(value.as_str().unwrap()).unwrap()
    }

    #[test]
    fn signer_reproduces_the_vectors() {
        let vectors: Value =
            serde_json::from_str(include_str!("../tests/vectors/batch-signatures.json")).unwrap();
        let mut proofs_checked = 0;
        for vector in vectors["trees"].as_array().unwrap() {
            let list = |name: &str| vector[name].as_array().unwrap().iter().map(bytes);
            let scheme = vector["scheme"].as_str().unwrap().parse().unwrap();
            let randomness = bytes(&vector["tree_id"]).into_iter().chain(list("blinds").flatten());
            let messages: Vec<_> = list("messages").collect();

            let tree = Tree::with_randomness(scheme, randomness.collect(), &messages);

            assert_eq!(tree.root_message(), bytes(&vector["root_message"]));
            for (index, expected) in vector["proofs"].as_object().unwrap() {
                let mut proof = Vec::new();
                tree.write_proof(index.parse().unwrap(), |piece| proof.extend_from_slice(piece));
                assert_eq!(proof, bytes(expected), "{scheme}, leaf {index}");
                assert_eq!(proof.len(), tree.proof_len());
                proofs_checked += 1;
            }
        }
        assert_eq!(proofs_checked, 18);
    }
}
