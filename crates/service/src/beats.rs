//! Carries the head count and the hints through the cache.

use crate::{Host, Io};
use rltbe_ledger::hex;
use rltbe_limiter::rules::{OWN_ROUTES, Rules, Secret};
use rltbe_limiter::{Span, Time, fleet::HeadCount};
use std::cell::Cell;

/// Writes in a row that may vanish before the cache is said to store nothing.
const MOST_VANISHED: u32 = 3;

pub const NOTHING_STORED: &str = "The cache stores nothing here, so N is 1 and each isolate allows the whole limit. Serve the Worker from your own domain, not behind Access or a Cache Rule that bypasses the cache, or declare fleet.isolates.";

#[derive(Default)]
pub struct Beats {
    written_at: Cell<Option<Time>>,
    vanished: Cell<u32>,
    said_so: Cell<bool>,
}

/// The entry is in a cache of its own name, under a path that the Worker never forwards, so no
/// client reaches it. Without a `name`, the host and the names of the rules tell limiters apart.
pub fn entry_url(host: &str, rules: &Rules) -> String {
    if let Some(name) = &rules.name {
        return format!("https://rltbe.invalid{OWN_ROUTES}fleet/name-{name}");
    }
    let names: Vec<&str> = rules.list.iter().map(|rule| &*rule.name).collect();
    let hash = hex(Secret::new(&[]).hash(0, names.join(" ").as_bytes()));
    format!("https://{host}{OWN_ROUTES}fleet/{hash}")
}

impl Beats {
    /// `exchange` takes the entry as it was read, and gives the one to write and its lifetime.
    pub async fn beat(
        &self,
        url: &str,
        exchange: &dyn Fn(&str) -> (String, Span),
        host: &dyn Host,
    ) {
        let entry = host.start(Io::CacheGet { url }).await.ok().flatten();
        self.note_read(entry.is_some(), host);
        let (text, lifetime) = exchange(&entry.unwrap_or_default());
        // A write that fails shows at the next read.
        let _ = host.start(Io::CachePut { url, text: &text, lifetime }).await;
    }

    pub fn stores_nothing(&self) -> bool {
        self.vanished.get() >= MOST_VANISHED
    }

    /// Says once if the cache keeps nothing.
    fn note_read(&self, found: bool, host: &dyn Host) {
        let now = host.now();
        let last_write = self.written_at.replace(Some(now));
        if found {
            self.vanished.set(0);
        } else if last_write.is_some_and(|at| now.since(at) < HeadCount::LIFETIME) {
            self.vanished.update(|vanished| vanished.saturating_add(1));
        }
        if self.stores_nothing() && !self.said_so.replace(true) {
            host.error("head_count_unavailable", NOTHING_STORED);
        }
    }
}
