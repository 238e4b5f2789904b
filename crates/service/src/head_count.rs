//! Carries the head count and the hints through the cache.

use crate::{Host, Hosted, Io, State};
use rltbe_ledger::hex;
use rltbe_limiter::rules::{OWN_ROUTES, Rules, Secret};
use rltbe_limiter::{HeadCount, Peer, Span, Time, hints};
use serde::{Deserialize, Serialize};

/// Writes in a row that may vanish before the cache is said to store nothing.
const MOST_VANISHED: u32 = 3;

#[derive(Default)]
pub struct Beats {
    written_at: Option<Time>,
    vanished: u32,
    said_so: bool,
}

/// One isolate in the cache entry, which is a list of these. The writer's own is last, and carries the
/// hints. An isolate without hints ignores them, and drops them when it writes.
#[derive(Serialize, Deserialize)]
struct Listed<'a> {
    id: u32,
    load: f32,
    at: u64,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    hints: Option<&'a str>,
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

impl State {
    /// If a beat is to be started now, how long it waits first.
    pub fn next_beat(&mut self, now: Time) -> Option<Span> {
        match self.limiter.rules().fleet.hints {
            true => self.limiter.head_count.plan_beat(now),
            false => self.limiter.head_count.beat_is_due(now).then_some(Span::ZERO),
        }
    }

    /// Takes in the entry as it was read, and returns the entry to write and its lifetime.
    fn exchange(&mut self, entry: &str, now: Time) -> (String, Span) {
        let (limiter, read) =
            (&mut self.limiter, serde_json::from_str::<Vec<Listed>>(entry).unwrap_or_default());
        let peers = read.iter().map(|&Listed { id, load, at, .. }| Peer { id, load, at });
        let peers = limiter.head_count.merge(peers.collect(), now);
        let (theirs, isolates) =
            (read.last().and_then(|writer| writer.hints), limiter.isolates(now));
        let ours =
            limiter.rules().fleet.hints.then(|| limiter.hints.exchange(theirs, isolates, now));

        let mut list: Vec<_> = peers
            .into_iter()
            .map(|Peer { id, load, at }| Listed { id, load, at, hints: None })
            .collect();
        list.last_mut().into_iter().for_each(|own| own.hints = ours.as_deref());
        let lifetime = if ours.is_some() { hints::LIFETIME } else { HeadCount::LIFETIME };
        (serde_json::to_string(&list).unwrap_or_default(), lifetime)
    }
}

impl Hosted<'_> {
    pub(crate) async fn beat(self, url: &str) {
        let entry = self.host.start(Io::CacheGet { url }).await.ok().flatten();
        let now = self.host.now();
        self.state().beats.note(entry.is_some(), now, self.host);
        let (text, lifetime) = self.state().exchange(&entry.unwrap_or_default(), now);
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
