//! Faults that signing offloads have shipped.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use bsign_engine::{Identity, Scheme};
use foreign_types::ForeignTypeRef;
use openssl::x509::X509;
use testkit::{Gate, Hold, Scripted, counted, eventually, identity};

use crate::peers::*;

#[test]
fn a_connection_freed_while_its_root_is_being_signed_is_never_woken() {
    let (engine, gate, mut identity) = (engine(), Gate::default(), identity(Scheme::ML_DSA_44));
    let signer = Scripted::behind(&identity.key, &gate);
    identity.key = signer.key.clone();
    let (client, server) =
        (batch_client(&identity.chain[0]), context(Some(&engine), &[&identity]).build());
    let mut pairs: Vec<_> = (0..9).map(|_| Pair::rustls(&client, &server)).collect();
    pairs.iter_mut().for_each(|pair| assert_eq!(pair.hello(), State::WantsSignature));
    let wakes: Vec<_> = pairs.iter().map(|pair| pair.server.wakes.clone()).collect();

    // Three go before the tree is sealed, and three, with the context, after.
    pairs.drain(..3);
    engine.flush();
    eventually("the root is being signed", || signer.calls() == 1);
    pairs.drain(..3);
    drop((server, identity));
    gate.open();

    eventually("the last one is woken", || wakes[8].count() == 1);
    assert_eq!(
        wakes.iter().map(|wakes| wakes.count()).collect::<Vec<_>>(),
        [0, 0, 0, 0, 0, 0, 1, 1, 1]
    );
    pairs.into_iter().for_each(|pair| drop(pair.completed(&engine)));
    assert_eq!((engine.counters().abandoned, engine.counters().signed), (3, 6));
}

#[test]
#[allow(unsafe_code)]
fn clearing_a_connection_gives_up_its_ticket() {
    unsafe extern "C" {
        fn SSL_clear(ssl: *mut openssl_sys::SSL) -> std::ffi::c_int;
    }
    let (engine, identity) = (engine(), identity(Scheme::ED25519));
    let mut pair = Pair::rustls(
        &batch_client(&identity.chain[0]),
        &context(Some(&engine), &[&identity]).build(),
    );
    assert_eq!(pair.hello(), State::WantsSignature);
    // SAFETY: the connection is alive, and no other call on it is running.
    assert_eq!(unsafe { SSL_clear(pair.server.stream.ssl().as_ptr()) }, 1);
    engine.flush();
    assert_eq!((engine.counters().abandoned, pair.server.wakes.count()), (1, 0));
}

#[test]
fn handshakes_beyond_the_queue_fail_at_once_and_the_rest_complete() {
    let (engine, (identity, _)) = (Hold::engine(1024, 8), counted(Scheme::ECDSA_P256));
    let (client, server) =
        (batch_client(&identity.chain[0]), context(Some(&engine), &[&identity]).build());
    let hold = Hold::new(&engine);
    let mut queued = [(); 8].map(|()| Pair::rustls(&client, &server));
    queued.iter_mut().for_each(|pair| assert_eq!(pair.hello(), State::WantsSignature));
    for _ in 0..100 {
        let mut excess = Pair::rustls(&client, &server);
        excess.hello().assert_failed(&["8 messages already wait"]);
        excess.client.step().assert_failed(&["InternalError"]);
    }
    hold.release();
    queued.into_iter().for_each(|pair| drop(pair.completed(&engine)));
    assert_eq!(engine.counters().refused, 100);
}

#[test]
fn a_failing_signer_fails_the_handshakes_of_its_tree_only() {
    let (engine, identity) = (engine(), identity(Scheme::FALCON_512));
    let fails_once = |call, signature| {
        if call == 0 { Err("the token was removed".into()) } else { Ok(signature) }
    };
    let identity = Identity { key: Scripted::new(&identity.key, fails_once).key, ..identity };
    let (client, server) =
        (batch_client(&identity.chain[0]), context(Some(&engine), &[&identity]).build());
    let mut doomed = [(); 3].map(|()| Pair::rustls(&client, &server));
    doomed.iter_mut().for_each(|pair| assert_eq!(pair.hello(), State::WantsSignature));
    for mut pair in doomed {
        let [client, server] = pair.finish(&engine);
        client.assert_failed(&["InternalError"]);
        server.assert_failed(&["falcon-512", "the token was removed"]);
    }
    Pair::rustls(&client, &server).completed(&engine);
}

#[test]
fn an_error_left_by_another_connection_does_not_fail_a_suspended_handshake() {
    let leave_an_error = || {
        X509::from_der(b"junk").unwrap_err().put();
    };
    let (engine, identity) = (engine(), identity(Scheme::ED25519));
    let mut pair = Pair::rustls(
        &batch_client(&identity.chain[0]),
        &context(Some(&engine), &[&identity]).build(),
    );
    leave_an_error();
    assert_eq!(pair.hello(), State::WantsSignature);
    leave_an_error();
    assert_eq!(pair.server.step(), State::WantsSignature);
    leave_an_error();
    pair.completed(&engine);
}

/// `make bench SUITE=threads` measures the throughput that this makes possible.
#[test]
fn threads_that_share_a_context_hold_no_lock_while_they_sign() {
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    let mut identity = identity(Scheme::ML_DSA_44);
    identity.key = Scripted::new(&identity.key, |_, signature| {
        INSIDE.fetch_add(1, Ordering::SeqCst);
        eventually("all eight are signing at once", || INSIDE.load(Ordering::SeqCst) == 8);
        Ok(signature)
    })
    .key;
    let (client, server) = (batch_client(&identity.chain[0]), context(None, &[&identity]).build());
    thread::scope(|scope| {
        (0..8).for_each(|_| {
            drop(scope.spawn(|| drop(Pair::rustls(&client, &server).completed(&engine()))))
        });
    });
}
