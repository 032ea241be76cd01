//! Forking after the keys are loaded. It is the only test here, so no other test holds a lock.

use std::collections::HashSet;

use bsign_engine::{Scheme, SignError, Signature, Verifier};
use testkit::{Files, Hold, Scripted, key, run_in_fork};

#[test]
fn each_child_signs_with_its_own_threads_and_randomness() {
    let keys = [Scheme::ECDSA_P256, Scheme::RSA_PSS_SHA256, Scheme::ML_DSA_44, Scheme::FALCON_512]
        .map(key);
    let (engine, on_thread) = (Hold::engine(16, 16), Scripted::counting(&keys[0]).key);
    // The parent's thread is busy and a message waits, and a child must inherit neither.
    let hold = Hold::new(&engine);
    let inherited = engine.submit(&on_thread, b"the parent's").unwrap();

    let files = Files::empty();
    let sign_and_note = |name: &str| {
        let signature = engine.submit(&on_thread, b"message").unwrap().wait().unwrap().to_vec();
        Verifier::shared().verify(on_thread.public_key(), b"message", &signature).unwrap();
        let tree_id = Signature::parse(on_thread.scheme(), &signature).unwrap().tree_id();
        // These schemes are randomised, so a repeat would show shared random state.
        let plain = keys.iter().map(|key| key.sign_plain(b"message").unwrap());
        files.write(
            name,
            plain
                .chain([tree_id.into()])
                .map(|bytes| hex::encode(bytes) + "\n")
                .collect::<String>(),
        );
    };
    for name in ["first", "second"] {
        run_in_fork(|| {
            assert_eq!(inherited.wait().unwrap_err(), SignError::Forked);
            sign_and_note(name);
            assert_eq!((engine.counters().signed, engine.counters().queued), (1, 0));
            run_in_fork(|| sign_and_note(&format!("child of {name}")));
        });
    }
    hold.release();
    inherited.wait().unwrap();
    sign_and_note("parent");

    let notes = ["first", "second", "child of first", "child of second", "parent"]
        .map(|name| files.read(name));
    assert_eq!(notes.iter().flat_map(|note| note.lines()).collect::<HashSet<_>>().len(), 25);
}
