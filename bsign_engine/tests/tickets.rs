//! The engine: gathering, the four ways to wait, the limits, and what happens when things fail.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use bsign_engine::{
    BatchSignature, Config, ConfigError, Engine, Scheme, SignError, SigningKey, Ticket, Verifier,
};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use testkit::{Gate, Hold, PATIENCE, Scripted, assert_mentions, engine, eventually, key};

fn submit_many(engine: &Engine, key: &SigningKey, count: u8) -> Vec<Ticket> {
    (0..count).map(|number| engine.submit(key, &[number]).unwrap()).collect()
}

fn check(key: &SigningKey, message: &[u8], signature: BatchSignature) -> usize {
    Verifier::shared().verify(key.public_key(), message, &signature.to_vec()).unwrap();
    signature.tree_size()
}

/// Verifies what `submit_many` asked for, and returns the size of each one's tree.
fn tree_sizes(key: &SigningKey, tickets: &[Ticket]) -> Vec<usize> {
    (0..)
        .zip(tickets)
        .map(|(number, ticket)| check(key, &[number], ticket.wait().unwrap()))
        .collect()
}

#[test]
fn a_lone_message_on_a_quick_key_is_signed_inside_the_flush() {
    let (engine, key) = (engine(), key(Scheme::ML_DSA_44));
    let ticket = engine.submit(&key, b"alone").unwrap();
    assert!(ticket.check().is_none());
    engine.flush();
    assert_eq!(check(&key, b"alone", ticket.check().unwrap().unwrap()), 1);
}

#[test]
fn one_turn_becomes_one_tree_for_each_key() {
    let (engine, keys) = (engine(), [key(Scheme::ED25519), key(Scheme::ED25519)]);
    let tickets = [submit_many(&engine, &keys[0], 40), submit_many(&engine, &keys[1], 3)];
    assert_eq!(tree_sizes(&keys[0], &tickets[0]), [40; 40]);
    assert_eq!(tree_sizes(&keys[1], &tickets[1]), [3; 3]);
    let counters = engine.counters();
    assert_eq!(
        (counters.trees, counters.signed, counters.largest_tree, counters.queued),
        (2, 43, 40, 0)
    );
}

#[test]
fn turns_of_many_threads_merge_while_the_signer_is_held() {
    let (engine, signer) = (engine(), Scripted::counting(&key(Scheme::ED25519)));
    let hold = Hold::new(&engine);
    let turn = || {
        let tickets = submit_many(&engine, &signer.key, 8);
        engine.flush();
        tickets
    };
    let turns =
        thread::scope(|scope| [(); 8].map(|()| scope.spawn(turn)).map(|turn| turn.join().unwrap()));
    hold.release();
    turns.iter().for_each(|tickets| assert_eq!(tree_sizes(&signer.key, tickets), [64; 8]));
    assert_eq!(signer.calls(), 1);
}

#[test]
fn the_tree_size_is_a_limit_and_a_full_tree_needs_no_flush() {
    let (engine, key) = (Hold::engine(4, 100), key(Scheme::ED25519));
    let tickets = submit_many(&engine, &key, 10);
    eventually("both full trees are signed", || tickets[7].check().is_some());
    assert_eq!(tree_sizes(&key, &tickets), [4, 4, 4, 4, 4, 4, 4, 4, 2, 2]);
}

#[test]
fn an_overdue_tree_is_sealed_by_the_next_message() {
    let (engine, key) = (Engine::new(Config::default()).unwrap(), key(Scheme::ED25519));
    let first = engine.submit(&key, b"first").unwrap();
    thread::sleep(engine.config().max_gather);
    let _second = engine.submit(&key, b"second").unwrap();
    eventually("it is signed without a flush", || first.check().is_some());
    assert_eq!(first.wait().unwrap().tree_size(), 2);
}

#[test]
fn as_many_roots_are_signed_at_once_as_there_are_threads() {
    let mut config = Config::default();
    (config.threads, config.tree_size) = (3, 1);
    let (engine, gate) = (Engine::new(config).unwrap(), Gate::default());
    let signer = Scripted::behind(&key(Scheme::ED25519), &gate);
    let tickets = submit_many(&engine, &signer.key, 5);
    eventually("three are signing", || signer.calls() == 3);
    assert_eq!(engine.counters().queued, 2);
    gate.open();
    assert_eq!(tree_sizes(&signer.key, &tickets), [1; 5]);
}

#[test]
fn reserved_cores_get_every_signature() {
    let cores_of_this_thread = || {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        (0..CpuSet::count()).filter(|&core| allowed.is_set(core).unwrap()).collect::<Vec<_>>()
    };
    let mut config = Config::default();
    config.cores = vec![*cores_of_this_thread().last().unwrap()];
    let (engine, (sender, receiver)) = (Engine::new(config.clone()).unwrap(), mpsc::channel());

    let ticket = engine.submit(&key(Scheme::ED25519), b"quick").unwrap();
    ticket.on_ready(move || sender.send((thread::current().id(), cores_of_this_thread())).unwrap());
    engine.flush();
    let (signing_thread, its_cores) = receiver.recv_timeout(PATIENCE).unwrap();
    assert_ne!(signing_thread, thread::current().id());
    assert_eq!(its_cores, config.cores);
}

#[test]
fn impossible_limits_are_refused() {
    let refusal = |change: fn(&mut Config)| {
        let mut config = Config::default();
        change(&mut config);
        Engine::new(config).unwrap_err()
    };
    assert_eq!(refusal(|config| config.tree_size = 0), ConfigError::TreeSize(0));
    assert_eq!(
        refusal(|config| config.tree_size = (1 << 24) + 1),
        ConfigError::TreeSize((1 << 24) + 1)
    );
    assert_eq!(refusal(|config| config.threads = 0), ConfigError::Threads(0));
    assert_eq!(refusal(|config| config.queue_limit = 0), ConfigError::QueueLimit);
    assert_eq!(refusal(|config| config.cores = vec![1023]), ConfigError::Core(1023));
    assert_eq!(refusal(|config| config.cores = vec![99_999]), ConfigError::Core(99_999));
}

#[test]
fn excess_is_refused_and_counted_and_the_accepted_are_all_signed() {
    let (engine, signer) = (Hold::engine(1024, 50), Scripted::counting(&key(Scheme::ED25519)));
    let hold = Hold::new(&engine);
    let tickets = submit_many(&engine, &signer.key, 50);
    for _ in 0..100_000 {
        assert_eq!(
            engine.submit(&signer.key, b"excess").unwrap_err(),
            SignError::Overloaded { queued: 50 }
        );
    }
    assert_eq!((engine.counters().refused, engine.counters().queued), (100_000, 50));
    hold.release();
    assert_eq!(tree_sizes(&signer.key, &tickets), [50; 50]);
    assert_eq!(tree_sizes(&signer.key, &submit_many(&engine, &signer.key, 30)), [30; 30]);
}

#[test]
fn a_failing_signer_fails_its_own_tree_and_nothing_else() {
    let (engine, healthy) = (engine(), key(Scheme::ED25519));
    let flaky = Scripted::new(&key(Scheme::ED25519), |call, mut signature| match call {
        0 => Err("the token was removed".into()),
        1 => panic!("a bug in a signer"),
        2 => Ok(signature.split_off(1)),
        _ => Ok(signature),
    });
    for cause in ["the token was removed", "panicked", "does not verify"] {
        let (doomed, beside) =
            (submit_many(&engine, &flaky.key, 3), submit_many(&engine, &healthy, 2));
        for ticket in doomed {
            assert_mentions(&ticket.wait().unwrap_err().to_string(), &["ed25519", cause]);
        }
        assert_eq!(tree_sizes(&healthy, &beside), [2; 2]);
    }
    assert_eq!(tree_sizes(&flaky.key, &submit_many(&engine, &flaky.key, 3)), [3; 3]);
    assert_eq!((engine.counters().failed, engine.counters().signed), (9, 9));
}

#[test]
fn dropped_tickets_are_left_out_and_never_called_back() {
    let (engine, signer) = (engine(), Scripted::counting(&key(Scheme::ED25519)));
    let called = Arc::new(AtomicUsize::new(0));
    let mut tickets = submit_many(&engine, &signer.key, 10);
    for (ticket, called) in tickets.iter().zip(vec![called.clone(); 10]) {
        ticket.on_ready(move || _ = called.fetch_add(1, Ordering::SeqCst));
    }
    tickets.truncate(6);
    assert_eq!(tree_sizes(&signer.key, &tickets), [6; 6]);
    eventually("every callback has run or gone", || Arc::strong_count(&called) == 1);
    assert_eq!(called.load(Ordering::SeqCst), 6);

    drop(submit_many(&engine, &signer.key, 5));
    engine.flush();
    eventually("the empty tree is counted", || engine.counters().abandoned == 9);
    assert_eq!(signer.calls(), 1);
}

#[test]
fn dropping_a_ticket_waits_for_its_running_callback() {
    let (engine, signer) = (engine(), Scripted::counting(&key(Scheme::ED25519)));
    let (entered, has_returned) = (Arc::new(Barrier::new(2)), Arc::new(AtomicBool::new(false)));
    let ticket = engine.submit(&signer.key, b"message").unwrap();
    let inside = (entered.clone(), has_returned.clone());
    ticket.on_ready(move || {
        inside.0.wait();
        thread::sleep(std::time::Duration::from_millis(50));
        inside.1.store(true, Ordering::SeqCst);
    });
    engine.flush();
    entered.wait();
    drop(ticket);
    assert!(has_returned.load(Ordering::SeqCst));
}

#[test]
fn a_late_callback_runs_at_once_and_a_panicking_one_harms_nobody() {
    let (engine, key) = (engine(), key(Scheme::ED25519));
    let tickets = submit_many(&engine, &key, 2);
    tickets[0].on_ready(|| panic!("a bug in a callback"));
    assert_eq!(tree_sizes(&key, &tickets), [2; 2]);

    let (sender, receiver) = mpsc::channel();
    tickets[1].on_ready(move || sender.send(()).unwrap());
    receiver.try_recv().unwrap();
}

#[tokio::test]
async fn ready_tasks_that_await_share_a_tree() {
    let quick = key(Scheme::ED25519);
    for key in [Scripted::counting(&quick).key, quick] {
        let (engine, mut tasks) = (engine(), tokio::task::JoinSet::new());
        for number in 0..32 {
            let (engine, key) = (engine.clone(), key.clone());
            tasks.spawn(async move {
                check(&key, &[number], engine.submit(&key, &[number]).unwrap().await.unwrap())
            });
        }
        assert_eq!(tasks.join_all().await, [32; 32]);
    }
}

#[test]
fn dropping_the_engine_signs_what_waits_and_ends_its_threads() {
    let (engine, thread) = (engine(), Arc::new(Mutex::new(None)));
    let note = thread.clone();
    let signer = Scripted::new(&key(Scheme::ED25519), move |_, signature| {
        *note.lock().unwrap() = Some(nix::unistd::gettid());
        Ok(signature)
    });
    let ticket = engine.submit(&signer.key, b"last").unwrap();
    drop(engine);
    eventually("it is signed", || ticket.check().is_some_and(|outcome| outcome.is_ok()));
    let task = format!("/proc/self/task/{}", thread.lock().unwrap().unwrap());
    eventually("the thread ends", || !std::path::Path::new(&task).exists());
}

#[test]
fn no_wake_up_is_lost_under_contention() {
    let mut config = Config::default();
    (config.threads, config.tree_size) = (2, 5);
    let (engine, quick) = (Engine::new(config).unwrap(), key(Scheme::ED25519));
    let keys = [Scripted::counting(&quick).key, quick];
    let (done, finished) = mpsc::channel();
    for number in 0..8 {
        let (engine, key, done) = (engine.clone(), keys[number % 2].clone(), done.clone());
        thread::spawn(move || {
            (0..500).for_each(|_| drop(tree_sizes(&key, &submit_many(&engine, &key, 2))));
            done.send(()).unwrap();
        });
    }
    (0..8).for_each(|_| finished.recv_timeout(PATIENCE).unwrap());
    assert_eq!(engine.counters().signed, 8000);
}
