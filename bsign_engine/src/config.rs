//! The limits of an engine.

use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;

use crate::MAX_TREE_SIZE;

const MAX_THREADS: usize = 1024;

/// The limits of an [`Engine`](crate::Engine). Start from the default and change what you need.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The most messages in a tree, from 1 to 2^24. The default is 1,024.
    pub tree_size: usize,
    /// The number of signing threads, which is also how many roots of one key may be signed at
    /// once. The default is one for every eight cores.
    pub threads: usize,
    /// The most messages that may wait, over all keys. The default is 16,384.
    pub queue_limit: usize,
    /// A tree that has gathered for this long is sealed by the next message, without waiting for
    /// a flush. A key that signs quickly has less to gain, and waits as little as a quarter of it.
    /// The default is 20 ms.
    pub max_gather: Duration,
    /// Cores for the signing threads, which take them in turn. With any, every root is signed
    /// there. The default is none.
    pub cores: Vec<usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tree_size: 1024,
            threads: thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(8)),
            queue_limit: 16_384,
            max_gather: Duration::from_millis(20),
            cores: Vec::new(),
        }
    }
}

/// A [`Config`] that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// `tree_size` is out of range.
    #[error("the tree size must be 1 to {MAX_TREE_SIZE}, not {0}")]
    TreeSize(usize),
    /// `threads` is out of range.
    #[error("there must be 1 to {MAX_THREADS} signing threads, not {0}")]
    Threads(usize),
    /// `queue_limit` is zero.
    #[error("the queue must hold at least one message")]
    QueueLimit,
    /// No thread of this process can run on one of `cores`.
    #[error("core {0} does not exist, or this process may not use it")]
    Core(usize),
}

impl Config {
    /// Gathering for longer than 50 signatures take could save at most 2% more.
    pub(crate) fn gather_limit(&self, signing_time: Duration) -> Duration {
        signing_time.saturating_mul(50).clamp(self.max_gather / 4, self.max_gather)
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        if !(1..=MAX_TREE_SIZE).contains(&self.tree_size) {
            return Err(ConfigError::TreeSize(self.tree_size));
        }
        if !(1..=MAX_THREADS).contains(&self.threads) {
            return Err(ConfigError::Threads(self.threads));
        }
        if self.queue_limit == 0 {
            return Err(ConfigError::QueueLimit);
        }
        // A reserved core is often outside the caller's own mask, so only trying it can tell.
        self.cores.iter().try_for_each(|&core| {
            let trial = thread::Builder::new().spawn(move || pin_this_thread(core));
            let is_usable = trial.is_ok_and(|trial| matches!(trial.join(), Ok(Ok(()))));
            is_usable.then_some(()).ok_or(ConfigError::Core(core))
        })
    }
}

pub(crate) fn pin_this_thread(core: usize) -> nix::Result<()> {
    let mut cores = CpuSet::new();
    cores.set(core)?;
    sched_setaffinity(Pid::from_raw(0), &cores)
}
