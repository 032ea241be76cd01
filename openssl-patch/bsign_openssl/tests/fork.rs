//! Forking after the context is built, as nginx does. No other test may hold a lock meanwhile.

#[allow(dead_code)]
#[path = "handshakes/peers.rs"]
mod peers;

use bsign_engine::Scheme;
use peers::{Pair, batch_client, context, engine};
use testkit::{Scripted, identity, run_in_fork};

#[test]
fn children_handshake_with_the_context_of_their_parent() {
    let (engine, mut identity) = (engine(), identity(Scheme::FALCON_512));
    // A key that needs the signing thread, which no child inherits.
    identity.key = Scripted::counting(&identity.key).key;
    let (client, server) =
        (batch_client(&identity.chain[0]), context(Some(&engine), &[&identity]).build());
    let handshake = || {
        let pair = Pair::rustls(&client, &server).completed(&engine);
        assert_eq!(
            (pair.server.batched().0, engine.counters().signed),
            (Some(Scheme::FALCON_512), 1)
        );
    };
    handshake();
    run_in_fork(handshake);
    run_in_fork(handshake);
}
