//! Carries the head count through the cache.

use crate::{Host, Hosted, Io};
use rltbe_limiter::rules::{OWN_ROUTES, Rules, Secret, from_json};
use rltbe_limiter::telemetry::hex;
use rltbe_limiter::{HeadCount, Time};

/// Writes in a row that may vanish before the cache is said to store nothing.
const PATIENCE: u32 = 3;

#[derive(Default)]
pub struct Beats {
    written_at: Option<Time>,
    vanished: u32,
    said_so: bool,
}

/// The entry is in a cache of its own name, under a path that the Worker never forwards, so no
/// client reaches it. Another Worker on the same host has other rules, and so another entry.
pub fn entry_url(host: &str, rules: &Rules) -> String {
    let names: Vec<&str> = rules.list.iter().map(|rule| &*rule.name).collect();
    format!(
        "https://{host}{OWN_ROUTES}fleet/{}",
        hex(Secret::new(&[]).hash(0, names.join(" ").as_bytes()))
    )
}

impl Hosted<'_> {
    pub(crate) async fn beat(self, url: &str) {
        let entry = self.host.start(Io::CacheGet { url }).await.ok().flatten();
        let now = self.host.now();
        self.state().beats.note(entry.is_some(), now, self.host);
        let read = entry.and_then(|text| from_json(&text).ok()).unwrap_or_default();
        let list = self.state().limiter.head_count.merge(read, now);
        let text = &serde_json::to_string(&list).unwrap_or_default();
        // A write that fails shows at the next read.
        let _ = self.host.start(Io::CachePut { url, text, lifetime: HeadCount::LIFETIME }).await;
    }
}

impl Beats {
    fn note(&mut self, found: bool, now: Time, host: &dyn Host) {
        let expected =
            self.written_at.replace(now).is_some_and(|at| now.since(at) < HeadCount::LIFETIME);
        self.vanished = if found { 0 } else { self.vanished.saturating_add(expected.into()) };
        if self.vanished >= PATIENCE && !std::mem::replace(&mut self.said_so, true) {
            host.error(
                "head_count_unavailable",
                "The cache stores nothing here, so N is 1 and each isolate allows the whole limit. Serve the Worker from your own domain, not behind Access, or declare fleet.isolates.",
            );
        }
    }
}
