use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use bsign_engine::{Engine, Identity, RootSigner, Scheme, SignerFault, SigningKey, Ticket};

use crate::{PATIENCE, eventually};

type Script = dyn Fn(usize, Vec<u8>) -> Result<Vec<u8>, SignerFault> + Send + Sync;

/// A key whose signatures are counted, and pass through a script on their way out.
pub struct Scripted {
    pub key: SigningKey,
    calls: Arc<AtomicUsize>,
}

struct Signer {
    real: SigningKey,
    calls: Arc<AtomicUsize>,
    script: Box<Script>,
}

impl RootSigner for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, SignerFault> {
        (self.script)(self.calls.fetch_add(1, Ordering::SeqCst), self.real.sign_plain(message)?)
    }
}

impl Scripted {
    /// `script` gets the number of the call, from zero, and the good signature.
    pub fn new(
        real: &SigningKey,
        script: impl Fn(usize, Vec<u8>) -> Result<Vec<u8>, SignerFault> + Send + Sync + 'static,
    ) -> Self {
        let calls = Arc::<AtomicUsize>::default();
        let signer = Signer { real: real.clone(), calls: calls.clone(), script: Box::new(script) };
        Self { key: SigningKey::with_signer(real.public_key(), signer), calls }
    }

    pub fn counting(real: &SigningKey) -> Self {
        Self::new(real, |_, signature| Ok(signature))
    }

    /// Signs nothing until `gate` opens.
    pub fn behind(real: &SigningKey, gate: &Gate) -> Self {
        let gate = gate.clone();
        Self::new(real, move |_, signature| {
            gate.pass();
            Ok(signature)
        })
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }
}

#[derive(Clone, Default)]
pub struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    pub fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    pub fn pass(&self) {
        let (is_open, opened) = &*self.0;
        let (is_open, _) =
            opened.wait_timeout_while(is_open.lock().unwrap(), PATIENCE, |open| !*open).unwrap();
        assert!(*is_open, "the gate was never opened");
    }
}

/// Keeps an engine's one signing thread busy with a tree of one, for a key of its own.
pub struct Hold {
    gate: Gate,
    ticket: Ticket,
}

impl Hold {
    pub fn new(engine: &Engine) -> Self {
        assert_eq!(engine.config().threads, 1);
        let gate = Gate::default();
        let blocker = Scripted::behind(&crate::key(Scheme::ED25519), &gate);
        let ticket = engine.submit(&blocker.key, b"hold").unwrap();
        engine.flush();
        eventually("the signer is busy", || blocker.calls() == 1);
        Self { gate, ticket }
    }

    /// An engine that can be held, with these limits.
    pub fn engine(tree_size: usize, queue_limit: usize) -> Engine {
        let mut config = bsign_engine::Config::default();
        (config.threads, config.tree_size, config.queue_limit) = (1, tree_size, queue_limit);
        // No deadline, so that trees come out the same on a slow machine.
        config.max_gather = std::time::Duration::MAX;
        Engine::new(config).unwrap()
    }

    pub fn release(self) {
        self.gate.open();
        self.ticket.wait().unwrap();
    }
}

/// An engine that can be held, with limits that no test reaches by accident.
pub fn engine() -> Engine {
    Hold::engine(1024, 1024)
}

/// An identity whose signatures are counted.
pub fn counted(scheme: Scheme) -> (Identity, Scripted) {
    let identity = crate::identity(scheme);
    let signer = Scripted::counting(&identity.key);
    (Identity { key: signer.key.clone(), ..identity }, signer)
}
