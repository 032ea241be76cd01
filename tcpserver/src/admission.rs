//! Decides when a worker starts each handshake, and which it refuses.
//!
//! Handshakes wait in two lanes: those that need a plain signature, and those that are batched or
//! resumed. Each lane lets a slice of work through, and then the worker polls its sockets again. So
//! a flood in one lane delays the other lane and the established connections by one slice at a time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, oneshot};
use tokio::task::{spawn_local, yield_now};
use tokio::time::sleep;

/// Roughly what a handshake costs without its signature.
const HANDSHAKE_COST: Duration = Duration::from_micros(50);
/// Long enough to gather a large tree.
const LIGHT_SLICE: Duration = Duration::from_millis(8);
const PLAIN_SLICE: Duration = Duration::from_millis(4);
/// How far unannounced signatures may run ahead of their share of the time.
const UNANNOUNCED_LEAD: Duration = Duration::from_millis(100);

/// When a lane is full.
#[derive(Clone, Copy)]
pub(crate) struct LaneLimits {
    pub(crate) wait: Duration,
    pub(crate) len: usize,
}

pub(crate) struct Admission {
    pub(crate) light: Rc<Lane>,
    pub(crate) plain: Rc<Lane>,
    unannounced_paid_until: Cell<Instant>,
}

impl Admission {
    pub(crate) fn start() -> Self {
        let [light, plain] = [LIGHT_SLICE, PLAIN_SLICE].map(|slice| {
            let lane = Rc::new(Lane::new(slice));
            spawn_local(lane.clone().pace());
            lane
        });
        Self { light, plain, unannounced_paid_until: Instant::now().into() }
    }

    /// For a handshake that came through the light lane and needs a plain signature after all, as
    /// one with a false or expired ticket does. It cannot wait any more, so those get four fifths of
    /// the worker's time and are refused beyond that.
    pub(crate) fn allows_unannounced(&self, signature: Duration, now: Instant) -> bool {
        let paid_until = self.unannounced_paid_until.get().max(now);
        let is_allowed = paid_until - now <= UNANNOUNCED_LEAD;
        if is_allowed {
            self.unannounced_paid_until.set(paid_until + signature * 5 / 4);
        }
        is_allowed
    }
}

pub(crate) struct Lane {
    slice: Duration,
    /// The work let through since the worker last had a break.
    spent: Cell<Duration>,
    waiting: RefCell<VecDeque<(Duration, oneshot::Sender<()>)>>,
    waiting_cost: Cell<Duration>,
    /// Elapsed time per unit of cost. It follows the CPU's real speed and the worker's other load.
    stretch: Cell<f32>,
    has_waiters: Notify,
}

impl Lane {
    fn new(slice: Duration) -> Self {
        let (spent, waiting, waiting_cost, has_waiters) = Default::default();
        Self { slice, spent, waiting, waiting_cost, stretch: 1.0.into(), has_waiters }
    }

    pub(crate) fn is_full(&self, limits: LaneLimits) -> bool {
        let len = self.waiting.borrow().len();
        let wait = || self.waiting_cost.get().mul_f32(self.stretch.get());
        len > 0 && (len >= limits.len || wait() > limits.wait)
    }

    /// Returns what to wait for, unless the handshake may start at once.
    pub(crate) fn join(&self, signature: Duration) -> Option<oneshot::Receiver<()>> {
        let (cost, mut waiting) = (HANDSHAKE_COST + signature, self.waiting.borrow_mut());
        if waiting.is_empty() && self.spent.get() < self.slice {
            self.spent.update(|spent| spent + cost);
            return None;
        }
        let (sender, receiver) = oneshot::channel();
        waiting.push_back((cost, sender));
        self.waiting_cost.update(|sum| sum + cost);
        self.has_waiters.notify_one();
        Some(receiver)
    }

    async fn pace(self: Rc<Self>) {
        loop {
            self.has_waiters.notified().await;
            self.take_break().await;
            while !self.waiting.borrow().is_empty() {
                let started = Instant::now();
                self.release_slice();
                if self.waiting.borrow().is_empty() {
                    break;
                }
                self.take_break().await;
                let stretch = started.elapsed().div_duration_f32(self.spent.get());
                self.stretch.update(|earlier| earlier + (stretch - earlier) / 8.0);
            }
            // Or one stall could keep the lane too short ever to be measured again.
            self.stretch.update(|earlier| earlier + (1.0 - earlier) / 8.0);
        }
    }

    /// After a very slow signature, one poll of the sockets would be too little for everyone else.
    async fn take_break(&self) {
        yield_now().await;
        let rest = self.spent.get().saturating_sub(self.slice) / 8;
        if rest >= Duration::from_millis(1) {
            sleep(rest).await;
        }
    }

    fn release_slice(&self) {
        let (mut waiting, mut spent) = (self.waiting.borrow_mut(), Duration::ZERO);
        while spent < self.slice
            && let Some((cost, sender)) = waiting.pop_front()
        {
            self.waiting_cost.update(|sum| sum - cost);
            if sender.send(()).is_ok() {
                spent += cost;
            }
        }
        self.spent.set(spent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);

    #[test]
    fn a_lane_lets_one_slice_through_at_a_time_in_order_and_passes_over_those_who_left() {
        let lane = Lane::new(2 * MILLISECOND);
        let mut waiting: Vec<_> = (0..8).filter_map(|_| lane.join(MILLISECOND)).collect();
        assert_eq!(waiting.len(), 6);
        let limits = |wait, len| LaneLimits { wait: wait * MILLISECOND, len };
        assert!(lane.is_full(limits(6, 7)) && lane.is_full(limits(7, 6)));
        assert!(!lane.is_full(limits(7, 7)));

        waiting.remove(0);
        lane.release_slice();
        let released: Vec<_> = waiting.iter_mut().map(|each| each.try_recv().is_ok()).collect();
        assert_eq!(released, [true, true, false, false, false]);
    }

    #[test]
    fn unannounced_signatures_get_four_fifths_of_the_time() {
        let start = Instant::now();
        let lane = Rc::new(Lane::new(MILLISECOND));
        let admission =
            Admission { light: lane.clone(), plain: lane, unannounced_paid_until: start.into() };
        let asked = (0..10_000).map(|step| start + step * MILLISECOND);
        let allowed = asked.filter(|&now| admission.allows_unannounced(MILLISECOND, now)).count();
        assert!((8000..8100).contains(&allowed), "{allowed}");
    }
}
