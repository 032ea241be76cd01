//! The limits that all workers share.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Instant;

const SOURCE_SLOTS: usize = 1 << 18;
const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Counts things that are under way.
#[derive(Debug, Default)]
pub(crate) struct Occupancy(Arc<AtomicUsize>);

/// Counts until it is dropped.
pub(crate) struct Place(Arc<AtomicUsize>);

impl Occupancy {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn take(&self) -> Place {
        self.0.fetch_add(1, Relaxed);
        Place(self.0.clone())
    }

    pub(crate) fn take_within(&self, limit: usize) -> Option<Place> {
        Some(self.take()).filter(|_| self.get() <= limit)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Limits each source to a rate, with a burst of one second's worth.
///
/// Sources are hashed into a fixed table, so any number of them takes the same memory. Two that
/// meet in a slot share a budget, and the secret hash keeps anyone from arranging that.
pub(crate) struct SourceRates {
    start: Instant,
    hasher: RandomState,
    /// In nanoseconds since the start.
    paid_until: Box<[AtomicU64]>,
}

impl SourceRates {
    pub(crate) fn new() -> Self {
        let paid_until = (0..SOURCE_SLOTS).map(|_| AtomicU64::new(0)).collect();
        Self { start: Instant::now(), hasher: RandomState::new(), paid_until }
    }

    pub(crate) fn allows(&self, source: IpAddr, per_second: NonZeroU32, now: Instant) -> bool {
        // One IPv6 host can use every address of its /64.
        let source = match source.to_canonical() {
            IpAddr::V4(address) => (4, address.to_bits().into()),
            IpAddr::V6(address) => (6, address.to_bits() >> 64),
        };
        let slot = &self.paid_until[self.hasher.hash_one(source) as usize % SOURCE_SLOTS];
        let now = (now - self.start).as_nanos() as u64;
        let pay = |paid_until: u64| {
            let next = paid_until.max(now) + NANOS_PER_SECOND / u64::from(per_second.get());
            (next <= now + NANOS_PER_SECOND).then_some(next)
        };
        slot.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_source_gets_its_burst_and_then_its_rate_under_any_of_its_addresses() {
        let rates = SourceRates::new();
        let allowed = |source: &str, millis| {
            let now = rates.start + Duration::from_millis(millis);
            let ask = || rates.allows(source.parse().unwrap(), 10.try_into().unwrap(), now);
            (0..100).filter(|_| ask()).count()
        };
        assert_eq!(allowed("192.0.2.1", 0), 10);
        assert_eq!(allowed("::ffff:192.0.2.1", 300), 3);
        assert_eq!(allowed("2001:db8::1", 5000), 10);
        assert_eq!(allowed("2001:db8::2", 5000), 0);
    }
}
