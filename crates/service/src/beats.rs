//! Carries the head count and the hints through the cache.

use crate::config::Edition;
use crate::routes::TOKENS;
use crate::{Host, Hosted, Io, IoError, Store, checks};
use rltbe_ledger::hex;
use rltbe_limiter::Span;
use rltbe_limiter::rules::file::Isolates;
use rltbe_limiter::rules::{OWN_ROUTES, Secret};

/// It changes with the entry's format, so that two releases do not overwrite each other's.
const FORMAT: u8 = 2;
/// A trial of the cache waits this many milliseconds before each of its beats.
const TRIAL_PAUSES: [f64; 5] = [0.0, 20.0, 200.0, 400.0, 500.0];
/// It starts no beat after this long.
const LONGEST_TRIAL: Span = Span::secs(2.0);

/// Entries are in a cache of their own name, under a host that does not exist, so no client reaches them.
pub fn cache_url(name: &str) -> String {
    format!("https://rltbe.invalid{OWN_ROUTES}{name}")
}

/// All the Workers of a zone share that cache, and no Worker is told its own name. So the entry is named
/// by what tells one deployment from another.
fn entry_url(deployed: &Edition, host: &dyn Host) -> String {
    let setting = |name: &str| host.text(name).unwrap_or_default();
    let mut parts = vec![setting("RLTBE_SECRET")];
    match &deployed.rules.name {
        Some(name) => parts.push(name.to_string()),
        None => {
            parts.extend([deployed.fingerprint(), setting("RLTBE_ORIGIN")]);
            parts.extend(TOKENS.iter().copied().map(setting));
        }
    }
    let hash = hex(Secret::new(parts.join("\n").as_bytes()).hash(0, b"fleet"));
    cache_url(&format!("fleet/{FORMAT}/{hash}"))
}

/// Reads the entry, and writes it back with this isolate's news. A cache that hangs is not written to.
pub async fn beat(on: Hosted<'_>) {
    let url = on.config().deployed().map(|deployed| entry_url(deployed, on.host));
    let Some(url) = &url else { return };
    let read = on.host.start(Io::CacheGet { url }).await;
    let had_fault = on.limiter().fleet().cache.fault().is_some();
    let written = match read {
        Err(IoError::TimedOut(_)) => {
            on.limiter().fleet_mut().cache.note_hang(on.now());
            None
        }
        read => {
            let entry = read.ok().flatten().unwrap_or_default();
            Some(on.limiter().fleet_mut().exchange(&entry, on.now()))
        }
    };
    if !had_fault && let Some(trouble) = checks::cache_trouble(on) {
        on.host.error("head_count_unavailable", &trouble);
    }
    if let Some((text, lifetime)) = &written {
        // A write that fails shows at the next read.
        let _ = on.host.start(Io::CachePut { url, text, lifetime: *lifetime }).await;
    }
}

/// Beats until it is known whether the cache works, for an isolate that has had too little traffic to tell.
pub async fn try_cache(on: Hosted<'_>) {
    if !on.host.has(Store::Cache) || on.rules().fleet.isolates != Isolates::Auto {
        return;
    }
    let deadline = on.now() + LONGEST_TRIAL;
    for pause in TRIAL_PAUSES {
        if on.limiter().fleet().cache.is_known(on.now()) || on.now() > deadline {
            return;
        }
        on.host.sleep(Span::millis(pause)).await;
        beat(on).await;
    }
}
