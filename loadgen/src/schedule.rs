//! Decides when each handshake starts.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::{JoinSet, LocalSet};

use crate::report::Tally;
use crate::{Client, Report};

/// At a fixed rate, a server that falls behind would otherwise take all of our memory.
const MAX_OPEN: usize = 20_000;

/// How handshakes are offered.
#[derive(Clone, Copy, Debug)]
pub enum Load {
    /// This many connections at once: each starts when the one before it has closed.
    Concurrency(usize),
    /// This many a second, evenly spaced, however the server fares. Latency counts from the
    /// scheduled start.
    Rate(f64),
}

struct Run {
    clients: Vec<Client>,
    started: Cell<usize>,
    tally: RefCell<Tally>,
    start: Instant,
    duration: Duration,
}

/// Starts handshakes for `duration` on the calling thread, and then waits for those under way.
pub fn run(client: Client, load: Load, duration: Duration) -> io::Result<Report> {
    run_mix(vec![client], load, duration)
}

/// Like [`run`], with the clients taking turns. There must be at least one.
pub fn run_mix(clients: Vec<Client>, load: Load, duration: Duration) -> io::Result<Report> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (started, tally) = (0.into(), Tally::new().into());
    let run = Rc::new(Run { clients, started, tally, start: Instant::now(), duration });
    LocalSet::new().block_on(&runtime, async {
        let connections = match load {
            Load::Concurrency(count) => closed_loop(&run, count),
            Load::Rate(per_second) => open_loop(&run, per_second).await?,
        };
        connections.join_all().await;
        io::Result::Ok(())
    })?;
    Ok(run.tally.borrow().report(run.start.elapsed().max(duration)))
}

impl Run {
    async fn connect_once(&self, start: Instant) {
        let number = self.started.replace(self.started.get() + 1);
        let outcome = self.clients[number % self.clients.len()].connect_once(start).await;
        self.tally.borrow_mut().record(outcome);
    }
}

fn closed_loop(run: &Rc<Run>, count: usize) -> JoinSet<()> {
    let mut connections = JoinSet::new();
    for run in vec![run.clone(); count] {
        connections.spawn_local(async move {
            while run.start.elapsed() < run.duration {
                run.connect_once(Instant::now()).await;
                // An attempt that fails on the spot must not starve the others.
                tokio::task::consume_budget().await;
            }
        });
    }
    connections
}

async fn open_loop(run: &Rc<Run>, per_second: f64) -> io::Result<JoinSet<()>> {
    // Tokio's own timers have steps of 1 ms, several times a handshake's latency.
    let timer =
        timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
    // SAFETY: the descriptor is owned, and nothing closes or replaces it.
    #[allow(unsafe_code)]
    let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
    let mut connections = JoinSet::new();

    for number in 0..(per_second * run.duration.as_secs_f64()).ceil() as u64 {
        let start = run.start + Duration::from_secs_f64(number as f64 / per_second);
        while let Some(wait) =
            start.checked_duration_since(Instant::now()).filter(|wait| !wait.is_zero())
        {
            let it_value = wait.try_into().map_err(io::Error::other)?;
            let once = Itimerspec { it_value, it_interval: Default::default() };
            timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
            timer.readable().await?.clear_ready();
        }
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_OPEN {
            let run = run.clone();
            connections.spawn_local(async move { run.connect_once(start).await });
        } else {
            let cause = format!("this client already had {MAX_OPEN} connections open");
            run.tally.borrow_mut().record(Err(cause));
        }
        tokio::task::consume_budget().await;
    }
    Ok(connections)
}
