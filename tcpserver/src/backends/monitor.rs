//! Keeps a pool's backends current: looks their names up, and checks their health.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use tokio::io::AsyncWriteExt;
use tokio::net::lookup_host;
use tokio::time::{sleep, timeout};

use super::{Backend, Dialler, Location, Pool};
use crate::config::Endpoint;
use crate::proxy_protocol::Origin;
use crate::warnings;

/// Without health checks, a backend that failed a client is tried this often until it is back.
const RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: usize = 32;

impl Pool {
    /// Runs until it is dropped.
    pub(crate) async fn monitor(&self, dialler: &Dialler<'_>) {
        let resolve = async {
            loop {
                sleep(self.settings.resolve_interval.0).await;
                self.resolve().await;
            }
        };
        let check = async {
            loop {
                self.check_health(dialler).await;
                sleep(self.settings.health_interval.map_or(RECOVERY_INTERVAL, |it| it.0)).await;
            }
        };
        tokio::join!(resolve, check);
    }

    pub(crate) async fn resolve(&self) {
        let found = join_all(self.settings.backends.iter().map(|each| self.locate(each))).await;
        let known = self.backends();
        let mut known: HashMap<_, _> =
            known.iter().map(|backend| (backend.location.clone(), backend.clone())).collect();
        let backends = found.into_iter().flatten().map(|location| {
            let new = |location: &Location| {
                let (location, connections) = (location.clone(), Default::default());
                Arc::new(Backend { location, is_up: true.into(), connections })
            };
            known.entry(location).or_insert_with_key(new).clone()
        });
        self.set_backends(backends.collect());
    }

    /// A name that cannot be looked up keeps its last addresses.
    async fn locate(&self, endpoint: &Endpoint) -> Vec<Location> {
        let at = |resolved| Location { listed_as: endpoint.clone(), resolved };
        let Endpoint::Name(host, port) = endpoint else { return vec![at(None)] };
        let found = timeout(self.settings.connect_timeout.0, lookup_host((host.as_ref(), *port)));
        match found.await.map_err(io::Error::from).and_then(|found| found) {
            Ok(addresses) => {
                // DNS shuffles its answers, which would upset the round robin.
                let mut addresses: Vec<_> = addresses.collect();
                addresses.sort();
                addresses.dedup();
                addresses.into_iter().map(Some).map(at).collect()
            }
            Err(error) => {
                let pool = &self.name;
                warnings::sparingly(
                    || tracing::warn!(pool, %endpoint, %error, "cannot look a backend up"),
                );
                let known = self.backends();
                let locations = known.iter().map(|backend| &backend.location);
                locations.filter(|each| each.listed_as == *endpoint).cloned().collect()
            }
        }
    }

    async fn check_health(&self, dialler: &Dialler<'_>) {
        let backends = self.backends();
        let due =
            backends.iter().filter(|it| self.settings.health_interval.is_some() || !it.is_up());
        let check = async |backend: &Arc<Backend>| {
            if let Some(mut stream) = dialler.try_backend(self, backend, &Origin::default()).await {
                let _ = timeout(self.settings.connect_timeout.0, stream.shutdown()).await;
            }
        };
        stream::iter(due).for_each_concurrent(CHECKS_AT_ONCE, check).await;
    }
}
