//! Carries the head count through the Cache API.

use crate::{host, isolate, log};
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

pub async fn beat(url: String) {
    let entry = host::settled(host::cache_get(&url)).await.ok().and_then(|text| text.as_string());
    let now = host::now();
    let list = isolate::with(|isolate| {
        isolate.beats.note(entry.is_some(), now);
        isolate
            .limiter
            .head_count
            .merge(entry.and_then(|text| from_json(&text).ok()).unwrap_or_default(), now)
    });
    let text = serde_json::to_string(&list).unwrap_or_default();
    // A write that fails shows at the next read.
    let _ = host::settled(host::cache_put(&url, &text, HeadCount::LIFETIME.as_secs())).await;
}

impl Beats {
    fn note(&mut self, found: bool, now: Time) {
        let expected =
            self.written_at.replace(now).is_some_and(|at| now.since(at) < HeadCount::LIFETIME);
        self.vanished = if found { 0 } else { self.vanished.saturating_add(expected.into()) };
        if self.vanished >= PATIENCE && !std::mem::replace(&mut self.said_so, true) {
            log::error(
                "head_count_unavailable",
                "The cache stores nothing here, so N is 1 and each isolate allows the whole limit. Serve the Worker from your own domain, not behind Access, or declare fleet.isolates.",
            );
        }
    }
}
