//! Decides when a tree is sealed. It has no clock, thread or lock of its own.
//!
//! Jobs *gather* by key until the host flushes, a tree's worth has arrived, or a deadline passes.
//! Then they are *due*. A free signer *takes* everything that waits for one key, due or not.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::Config;

pub(crate) type KeyId = usize;

pub(crate) struct Batcher<Key, Job> {
    config: Config,
    /// A lane exists while its key has jobs that wait or are being signed.
    lanes: HashMap<KeyId, Lane<Key, Job>>,
    gathering: HashSet<KeyId>,
    /// Keys with due jobs, served in turn.
    due: VecDeque<KeyId>,
    queued: usize,
}

struct Lane<Key, Job> {
    key: Key,
    jobs: VecDeque<Job>,
    /// How many jobs at the front are due.
    due: usize,
    /// When the first job behind those arrived.
    gathering_since: Option<Instant>,
    trees_in_flight: usize,
}

pub(crate) struct Sealed<Key, Job> {
    pub(crate) id: KeyId,
    pub(crate) key: Key,
    pub(crate) jobs: Vec<Job>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Pushed {
    Gathering,
    Due,
    Refused,
}

impl<Key: Clone, Job> Batcher<Key, Job> {
    pub(crate) fn new(config: Config) -> Self {
        let (lanes, gathering, due) = Default::default();
        Self { config, lanes, gathering, due, queued: 0 }
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued
    }

    pub(crate) fn push(
        &mut self,
        id: KeyId,
        key: &Key,
        job: Job,
        now: Instant,
        gather_limit: Duration,
    ) -> Pushed {
        if self.queued >= self.config.queue_limit {
            return Pushed::Refused;
        }
        self.queued += 1;
        let lane = self.lanes.entry(id).or_insert_with(|| Lane {
            key: key.clone(),
            jobs: VecDeque::new(),
            due: 0,
            gathering_since: None,
            trees_in_flight: 0,
        });
        lane.jobs.push_back(job);
        let since = *lane.gathering_since.get_or_insert_with(|| {
            self.gathering.insert(id);
            now
        });
        let is_full = lane.jobs.len() - lane.due >= self.config.tree_size;
        if is_full || now.duration_since(since) >= gather_limit {
            self.gathering.remove(&id);
            lane.make_due(id, &mut self.due);
            return Pushed::Due;
        }
        // Room comes only from signing, so start on it before anything has to be refused.
        if self.queued >= self.config.queue_limit - self.config.queue_limit / 4 {
            self.flush();
            return Pushed::Due;
        }
        Pushed::Gathering
    }

    /// The host has no more ready work, so nothing is gained by gathering longer.
    pub(crate) fn flush(&mut self) {
        for id in self.gathering.drain() {
            self.lanes
                .get_mut(&id)
                .expect("a gathering key has a lane")
                .make_due(id, &mut self.due);
        }
    }

    pub(crate) fn can_take(&self) -> bool {
        self.next_due(|_| true).is_some()
    }

    /// Seals a tree for the next key that `accepts` and has a signer to spare. The caller reports
    /// back through [`finish`](Self::finish).
    pub(crate) fn take(&mut self, accepts: impl Fn(&Key) -> bool) -> Option<Sealed<Key, Job>> {
        let id = self.due.remove(self.next_due(accepts)?)?;
        let lane = self.lanes.get_mut(&id).expect("a due key has a lane");
        let size = lane.jobs.len().min(self.config.tree_size);
        let jobs = lane.jobs.drain(..size).collect();
        self.queued -= size;
        lane.trees_in_flight += 1;
        lane.due = lane.due.saturating_sub(size);
        if lane.due > 0 {
            self.due.push_back(id);
        } else if lane.jobs.is_empty() && lane.gathering_since.take().is_some() {
            self.gathering.remove(&id);
        }
        Some(Sealed { id, key: lane.key.clone(), jobs })
    }

    pub(crate) fn finish(&mut self, id: KeyId) {
        let lane = self.lanes.get_mut(&id).expect("a key in flight has a lane");
        lane.trees_in_flight -= 1;
        if lane.trees_in_flight == 0 && lane.jobs.is_empty() {
            self.lanes.remove(&id);
        }
    }

    fn next_due(&self, accepts: impl Fn(&Key) -> bool) -> Option<usize> {
        self.due.iter().position(|id| {
            let lane = &self.lanes[id];
            lane.trees_in_flight < self.config.threads && accepts(&lane.key)
        })
    }
}

impl<Key, Job> Lane<Key, Job> {
    fn make_due(&mut self, id: KeyId, due_keys: &mut VecDeque<KeyId>) {
        if self.due == 0 {
            due_keys.push_back(id);
        }
        self.due = self.jobs.len();
        self.gathering_since = None;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const LIMIT: Duration = Duration::from_millis(5);

    fn batcher(tree_size: usize, threads: usize, queue_limit: usize) -> Batcher<(), u32> {
        Batcher::new(Config { tree_size, threads, queue_limit, ..Config::default() })
    }

    fn take(batcher: &mut Batcher<(), u32>) -> Option<(KeyId, Vec<u32>)> {
        batcher.take(|()| true).map(|sealed| (sealed.id, sealed.jobs))
    }

    #[test]
    fn a_lone_job_waits_for_the_flush_and_no_longer() {
        let mut batcher = batcher(8, 1, 100);
        assert_eq!(batcher.push(0, &(), 1, Instant::now(), LIMIT), Pushed::Gathering);
        assert_eq!(take(&mut batcher), None);
        batcher.flush();
        assert_eq!(take(&mut batcher), Some((0, vec![1])));
    }

    #[test]
    fn a_full_tree_or_the_deadline_needs_no_flush() {
        let (mut batcher, start) = (batcher(3, 2, 100), Instant::now());
        let deadline = start + LIMIT;
        let pushes = [(0, start), (0, start), (0, start), (1, start), (1, deadline)];
        let outcomes = pushes.map(|(id, now)| batcher.push(id, &(), 7, now, LIMIT) == Pushed::Due);
        assert_eq!(outcomes, [false, false, true, false, true]);
        assert_eq!(take(&mut batcher), Some((0, vec![7; 3])));
        assert_eq!(take(&mut batcher), Some((1, vec![7; 2])));
    }

    #[test]
    fn a_filling_queue_needs_no_flush() {
        let (mut batcher, now) = (batcher(100, 1, 4), Instant::now());
        let outcomes = [0, 1, 2].map(|id| batcher.push(id, &(), 7, now, LIMIT));
        assert_eq!(outcomes, [Pushed::Gathering, Pushed::Gathering, Pushed::Due]);
        assert_eq!(std::iter::from_fn(|| take(&mut batcher)).count(), 3);
    }

    #[test]
    fn flushes_merge_while_the_signer_is_busy() {
        let (mut batcher, now) = (batcher(8, 1, 100), Instant::now());
        for job in 0..4 {
            batcher.push(0, &(), job, now, LIMIT);
            batcher.flush();
            assert_eq!(take(&mut batcher), (job == 0).then(|| (0, vec![0])));
        }
        batcher.push(0, &(), 4, now, LIMIT);
        batcher.finish(0);
        assert_eq!(take(&mut batcher), Some((0, vec![1, 2, 3, 4])));
    }

    #[test]
    fn a_backlog_on_one_key_does_not_starve_another() {
        let (mut batcher, now) = (batcher(2, 8, 100), Instant::now());
        for id in [0, 0, 0, 0, 0, 0, 1, 1] {
            batcher.push(id, &(), 0, now, LIMIT);
        }
        let order: Vec<_> = std::iter::from_fn(|| Some(take(&mut batcher)?.0)).collect();
        assert_eq!(order, [0, 1, 0, 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_accepted_job_is_sealed_once_in_order_within_the_limits(
            limits in (1..6usize, 1..3usize, 1..20usize),
            steps in prop::collection::vec((0..6, 0..3usize), 0..200),
        ) {
            let (tree_size, threads, queue_limit) = limits;
            let (mut batcher, now) = (batcher(tree_size, threads, queue_limit), Instant::now());
            let mut waiting: [VecDeque<u32>; 3] = Default::default();
            let mut in_flight = VecDeque::new();
            let drain = [(3, 0), (5, 0), (4, 0)].into_iter().cycle().take(100);

            for (job, (step, id)) in (0..).zip(steps.into_iter().chain(drain)) {
                let queued: usize = waiting.iter().map(VecDeque::len).sum();
                prop_assert_eq!(batcher.queued(), queued);
                match step {
                    0..3 => {
                        let is_refused = batcher.push(id, &(), job, now, LIMIT) == Pushed::Refused;
                        prop_assert_eq!(is_refused, queued == queue_limit);
                        waiting[id].extend((!is_refused).then_some(job));
                    }
                    3 => batcher.flush(),
                    4 => if let Some(id) = in_flight.pop_front() { batcher.finish(id) },
                    _ => if let Some((id, jobs)) = take(&mut batcher) {
                        prop_assert!((1..=tree_size).contains(&jobs.len()));
                        prop_assert!(waiting[id].drain(..jobs.len()).eq(jobs));
                        in_flight.push_back(id);
                        prop_assert!(in_flight.iter().filter(|&&key| key == id).count() <= threads);
                    },
                }
            }
            in_flight.into_iter().for_each(|id| batcher.finish(id));
            prop_assert!(waiting.iter().all(VecDeque::is_empty));
            prop_assert!(batcher.lanes.is_empty() && batcher.gathering.is_empty());
        }
    }
}
