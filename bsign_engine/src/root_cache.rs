//! A bounded memory of roots whose signatures were good.

use std::sync::RwLock;

use crate::signature::ClaimedRoot;
use crate::{PublicKey, Verified};

/// Each root has one slot, and evicts whatever was there. A busy slot counts as a miss, so a lock
/// that another thread held during `fork` cannot hang the child.
pub(crate) struct RootCache {
    slots: Box<[RwLock<Option<CheckedRoot>>]>,
}

/// Whole copies, because comparing 17 KB is much faster than hashing it.
struct CheckedRoot {
    key: Box<[u8]>,
    /// Names the scheme too.
    message: Vec<u8>,
    signature: Box<[u8]>,
    verified: Verified,
}

impl RootCache {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { slots: (0..capacity).map(|_| RwLock::new(None)).collect() }
    }

    pub(crate) fn get(&self, key: PublicKey<'_>, root: &ClaimedRoot<'_>) -> Option<Verified> {
        let slot = self.slot(root)?.try_read().ok()?;
        let checked = slot.as_ref()?;
        let is_same = checked.message == root.message
            && *checked.key == *key.as_bytes()
            && *checked.signature == *root.signature;
        is_same.then_some(checked.verified)
    }

    pub(crate) fn insert(&self, key: PublicKey<'_>, root: ClaimedRoot<'_>, verified: Verified) {
        if let Some(Ok(mut slot)) = self.slot(&root).map(RwLock::try_write) {
            let (key, signature) = (key.as_bytes().into(), root.signature.into());
            *slot = Some(CheckedRoot { key, message: root.message, signature, verified });
        }
    }

    fn slot(&self, root: &ClaimedRoot<'_>) -> Option<&RwLock<Option<CheckedRoot>>> {
        // A root is a hash output, so its first bytes are already spread evenly.
        let spread = usize::from_le_bytes(*root.node.first_chunk()?);
        self.slots.get(spread.checked_rem(self.slots.len())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scheme;

    fn root(number: u8) -> ClaimedRoot<'static> {
        ClaimedRoot { node: [number; 32], message: vec![number], signature: b"signature" }
    }

    #[test]
    fn keeps_recent_roots_and_no_more_than_its_capacity() {
        let key = PublicKey::new(Scheme::ED25519, b"key");
        for capacity in [0, 1, 8] {
            let cache = RootCache::new(capacity);
            (0..100).for_each(|number| cache.insert(key, root(number), Verified(())));

            let kept = (0..100).filter(|&number| cache.get(key, &root(number)).is_some());
            assert_eq!(kept.count(), capacity);
            assert_eq!(cache.get(key, &root(99)).is_some(), capacity > 0);
        }
    }
}
