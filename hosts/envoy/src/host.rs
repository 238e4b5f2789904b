//! Envoy's side of `Host`. The data that its threads share stands in for the cache.

use crate::reactor::{Reactor, now_millis};
use crate::wasi;
use proxy_wasm::{hostcalls, types::LogLevel};
use rltbe_service::limiter::Time;
use rltbe_service::{Fetch, Host, Io, IoError, Level, Pending, Platform, Response, Store, TOKENS};
use std::{cell::Cell, collections::HashMap, future::ready};

pub struct Envoy {
    pub reactor: Reactor,
    variables: HashMap<String, String>,
    /// Set while the clock is held.
    held_at: Cell<Option<Time>>,
}

impl Envoy {
    /// The filter has none of the routes that take a token. It keeps the one that it sends to a ledger.
    pub fn new() -> Self {
        let mut variables = wasi::variables();
        variables.retain(|name, _| name == "RLTBE_LEDGER_TOKEN" || !TOKENS.contains(&&**name));
        Self { reactor: Reactor::default(), variables, held_at: Cell::default() }
    }

    /// Does work that waits for nothing, and asks Envoy for the time only once.
    pub fn at_one_time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.held_at.set(Some(self.now()));
        let result = work();
        self.held_at.set(None);
        result
    }
}

/// Shared data is never freed, so the key leaves out the host, which a client chooses.
fn key(url: &str) -> String {
    format!("rltbe.{}", url.rsplit('/').next().unwrap_or_default())
}

/// An entry starts with the millisecond at which it ends.
fn recall(url: &str) -> Option<String> {
    let entry = String::from_utf8(hostcalls::get_shared_data(&key(url)).ok()?.0?).ok()?;
    let (until, text) = entry.split_once(' ')?;
    (now_millis() < until.parse().ok()?).then(|| text.to_owned())
}

impl Host for Envoy {
    fn platform(&self) -> Platform {
        Platform::Envoy
    }

    fn now(&self) -> Time {
        self.held_at.get().unwrap_or_else(|| Time::from_millis(now_millis() as f64))
    }

    fn seed(&self) -> Vec<u8> {
        wasi::random().into()
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn log(&self, level: Level, line: &str) {
        let _ = hostcalls::log(
            if level == Level::Info { LogLevel::Info } else { LogLevel::Error },
            line,
        );
    }

    fn has(&self, store: Store) -> bool {
        store == Store::Cache
    }

    fn binds(&self, _: &str) -> bool {
        false
    }

    fn start(&self, io: Io) -> Pending {
        let done = match io {
            Io::Sleep(span) => return self.reactor.sleep(span),
            Io::Verify { algorithm, key, signed, signature } => {
                Ok(rltbe_signatures::is_genuine(algorithm, key, signed, signature)
                    .then(String::new))
            }
            Io::CacheGet { url } => Ok(recall(url)),
            Io::CachePut { url, text, lifetime } => {
                let entry = format!("{} {text}", now_millis() + lifetime.as_millis() as u64);
                Ok(hostcalls::set_shared_data(&key(url), Some(entry.as_bytes()), None)
                    .ok()
                    .and(None))
            }
            Io::KvGet { .. } | Io::KvPut { .. } | Io::Ledger { .. } => Err(IoError::no_bindings()),
        };
        Box::pin(ready(done))
    }

    fn fetch(&self, fetch: Fetch) -> Pending<Response> {
        match fetch.service {
            Some(_) => Box::pin(ready(Err(IoError::no_bindings()))),
            None => self.reactor.call(fetch),
        }
    }
}
