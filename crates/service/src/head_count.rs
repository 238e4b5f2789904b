//! Carries the head count and the hints through the cache.

use crate::{Host, Hosted, Io};
use rltbe_ledger::hex;
use rltbe_limiter::rules::{OWN_ROUTES, Rules, Secret};
use rltbe_limiter::{Time, fleet::HeadCount};

/// Writes in a row that may vanish before the cache is said to store nothing.
const MOST_VANISHED: u32 = 3;

#[derive(Default)]
pub struct Beats {
    written_at: Option<Time>,
    vanished: u32,
    said_so: bool,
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

impl Hosted<'_> {
    pub(crate) async fn beat(self, url: &str) {
        let entry = self.host.start(Io::CacheGet { url }).await.ok().flatten();
        let now = self.host.now();
        self.state().beats.note(entry.is_some(), now, self.host);
        let (text, lifetime) =
            self.state().limiter.fleet_mut().exchange(&entry.unwrap_or_default(), now);
        // A write that fails shows at the next read.
        let _ = self.host.start(Io::CachePut { url, text: &text, lifetime }).await;
    }
}

impl Beats {
    fn note(&mut self, found: bool, now: Time, host: &dyn Host) {
        let expected =
            self.written_at.replace(now).is_some_and(|at| now.since(at) < HeadCount::LIFETIME);
        self.vanished = if found { 0 } else { self.vanished.saturating_add(expected.into()) };
        if self.vanished >= MOST_VANISHED && !std::mem::replace(&mut self.said_so, true) {
            host.error(
                "head_count_unavailable",
                "The cache stores nothing here, so N is 1 and each isolate allows the whole limit. Serve the Worker from your own domain, not behind Access or a Cache Rule that bypasses the cache, or declare fleet.isolates.",
            );
        }
    }
}
