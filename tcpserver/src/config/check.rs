//! Finds the mistakes that span several keys.

use std::collections::{HashMap, HashSet};

use toml::Spanned;

use super::{Config, Endpoint, Listener, Pool, ProxyVersion, Route};

type Mistake = Spanned<String>;

fn require<T>(holds: bool, place: &Spanned<T>, message: impl ToString) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Spanned::new(place.span(), message.to_string())) }
}

impl Config {
    pub(super) fn check(&self) -> Result<(), Mistake> {
        require(!self.listeners.is_empty(), &Spanned::new(0..0, ()), "there is no [[listener]]")?;
        let mut addresses = HashSet::new();
        for listener in &self.listeners {
            let address = listener.get_ref().address.0;
            let is_new = addresses.insert(address) || address.port() == 0;
            require(is_new, listener, format_args!("an earlier listener has {address} too"))?;
            self.check_listener(listener)?;
        }
        self.pools.values().try_for_each(check_pool)
    }

    fn check_listener(&self, place: &Spanned<Listener>) -> Result<(), Mistake> {
        let listener = place.get_ref();
        require(
            listener.routes.is_empty() == listener.plaintext_to.is_some(),
            place,
            "a listener needs either [[listener.route]] tables or `plaintext_to`, and not both",
        )?;
        if let Some(name) = &listener.plaintext_to {
            let has_identity =
                self.pool(name)?.tls.as_ref().is_some_and(|tls| tls.certificate.is_some());
            let is_local = listener.address.0.ip().to_canonical().is_loopback();
            require(
                !has_identity || is_local || listener.allow_remote_plaintext,
                place,
                "whoever reaches this address could use the pool's certificate; \
                 listen on loopback, or set `allow_remote_plaintext = true`",
            )?;
        }
        let (mut claimed, mut is_guarded) = (HashSet::new(), HashMap::new());
        for place in &listener.routes {
            self.check_route(place)?;
            let route = place.get_ref();
            if let Some(name) = &route.pool {
                let guards = route.clients.is_some();
                require(
                    *is_guarded.entry(name).or_insert(guards) == guards
                        || self.pool(name)?.send_proxy == Some(ProxyVersion::V2),
                    place,
                    "one route to this pool has `clients` and another has not, and clients choose \
                     their route; if that is meant, give the pool `send_proxy = \"v2\"` or use two pools",
                )?;
            }
            for name in each_or_none(&route.names) {
                for protocol in each_or_none(&route.alpn) {
                    let name_text = name.map_or("every other name".into(), ToString::to_string);
                    let with =
                        protocol.map(|it| format!(" with ALPN {}", it.0)).unwrap_or_default();
                    let message = format_args!("there is already a route for {name_text}{with}");
                    require(claimed.insert((name, protocol)), place, message)?;
                }
            }
        }
        Ok(())
    }

    fn check_route(&self, place: &Spanned<Route>) -> Result<(), Mistake> {
        let route = place.get_ref();
        require(
            !route.certificates.is_empty(),
            place,
            r#"a route needs `certificates = [{ cert = "cert.pem", key = "key.pem" }]`"#,
        )?;
        require(
            route.clients.as_ref().is_none_or(|clients| !clients.allow.is_empty()),
            place,
            r#"`clients` has a CA but no rule; list names in `allow`, or "*" for all that it certified"#,
        )?;
        require(
            route.pool.is_some() != route.echo || self.pools.is_empty(),
            place,
            "a route needs either `pool` or `echo = true`",
        )?;
        route.pool.iter().try_for_each(|name| self.pool(name).map(drop))
    }

    fn pool(&self, name: &Spanned<String>) -> Result<&Pool, Mistake> {
        let missing = || Spanned::new(name.span(), format!("there is no [pool.{name}]"));
        self.pools.get(name.get_ref()).map(Spanned::get_ref).ok_or_else(missing)
    }
}

fn each_or_none<T>(items: &[T]) -> impl Iterator<Item = Option<&T>> {
    items.iter().map(Some).chain(items.is_empty().then_some(None))
}

fn check_pool(place: &Spanned<Pool>) -> Result<(), Mistake> {
    let pool = place.get_ref();
    require(!pool.backends.is_empty(), place, "a pool needs `backends`")?;
    let has_unix = pool.backends.iter().any(|backend| matches!(backend, Endpoint::Unix(_)));
    require(
        !has_unix || pool.tls.as_ref().is_none_or(|tls| tls.name.is_some()),
        place,
        "a Unix socket has no name to check, so `tls` needs a `name`",
    )
}
