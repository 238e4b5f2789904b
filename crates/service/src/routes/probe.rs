//! `probe`: the steps with which `rltbe doctor --probe` measures a fleet. None reaches the origin or a
//! client's bucket.

use super::request::from_fields;
use super::{RouteRequest, Routed};
use crate::reply::{JSON, Reply};
use crate::{Hosted, Io, Store, beats};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::Rules;
use rltbe_limiter::rules::file::Isolates;
use rltbe_limiter::{Connection, Decision, Span, Time};
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;
use std::rc::Rc;

/// The trial limit: requests a second, and the burst.
pub const RATE: f64 = 10.0;
pub const BURST: f64 = 20.0;
/// From an entry's first write to its second.
const OVERWRITE_AFTER: Span = Span::millis(300.0);
/// An overwrite that has not shown by then is lost.
const LONGEST_WATCH: Span = Span::secs(2.0);
/// The pauses between reads grow, so that a watch stays within the 50 calls of Cloudflare's free plan.
const FIRST_PAUSE: Span = Span::millis(4.0);
const PAUSE_GROWTH: f64 = 1.12;
const MOST_READS: i32 = 40;
/// A step waits no longer than this for its start.
const LONGEST_WAIT: Span = Span::secs(2.0);
const ENTRY_LIFETIME: Span = Span::secs(30.0);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case", deny_unknown_fields)]
pub enum Step {
    /// Says who answers. An idle isolate first finds out whether the cache works, as a busy one would have.
    Greet {},
    /// Writes an entry at `start`, and soon overwrites it.
    Write { entry: u64, start: Time },
    /// Reads that entry until the overwrite shows.
    Watch { entry: u64, start: Time },
    /// One request under the trial limit.
    Try { client: u64, connection: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub isolate: String,
    /// By that isolate's clock.
    pub at: Time,
    pub has_cache: bool,
    pub has_hints: bool,
    pub has_ledger: bool,
    /// Estimated rules act as synced ones there, since the cache carries no hints.
    pub ledger_stands_in: bool,
    /// The number that `fleet.isolates` gives, if any.
    pub declared_isolates: Option<u32>,
    pub seen: Option<Seen>,
    pub is_allowed: Option<bool>,
}

/// What a watch saw of its entry.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    Nothing,
    FirstWrite,
    /// This long after it was made.
    Overwrite(Span),
}

/// The trial limit, once it has been needed.
#[derive(Default)]
pub struct Trial(OnceCell<Option<Rc<Rules>>>);

impl Finding {
    fn of(on: Hosted) -> Self {
        let limiter = on.limiter();
        Self {
            isolate: on.telemetry().id.clone(),
            at: on.now(),
            has_cache: on.host.has(Store::Cache),
            has_hints: limiter.fleet().has_hints(),
            has_ledger: limiter.has_ledger(),
            ledger_stands_in: limiter.has_ledger() && limiter.fleet().misses_hints(),
            declared_isolates: match limiter.rules().fleet.isolates {
                Isolates::Declared(count) => Some(count),
                Isolates::Auto => None,
            },
            seen: None,
            is_allowed: None,
        }
    }
}

impl Trial {
    fn rules(&self) -> Option<&Rc<Rules>> {
        let read = || {
            let rule = serde_json::json!({
                "name": "rltbe-probe", "rate": format!("{RATE}/s"), "burst": BURST, "mode": "estimated",
            });
            Rules::from_json(&format!(r#"{{ "rules": {rule} }}"#)).ok().map(Rc::new)
        };
        self.0.get_or_init(read).as_ref()
    }
}

pub async fn step(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let step = from_fields(request.fields().await?)?;
    let mut finding = Finding::of(on);
    match step {
        Step::Greet {} => beats::try_cache(on).await,
        Step::Write { .. } | Step::Watch { .. } if !finding.has_cache => {
            return Err(Problem::new(409, "This host has no cache.").into());
        }
        Step::Write { entry, start } => write(on, &url_of(entry), start).await,
        Step::Watch { entry, start } => finding.seen = Some(watch(on, &url_of(entry), start).await),
        Step::Try { client, connection } => {
            finding.is_allowed = Some(try_limit(on, client, connection).await?);
        }
    }
    Ok(Reply::new(200, JSON, serde_json::to_string(&finding).unwrap_or_default()))
}

fn url_of(entry: u64) -> String {
    beats::cache_url(&format!("probe/{entry}"))
}

async fn wait_until(on: Hosted<'_>, time: Time) {
    on.host.sleep(time.since(on.now()).min(LONGEST_WAIT)).await;
}

async fn write(on: Hosted<'_>, url: &str, start: Time) {
    let put = |text| on.host.start(Io::CachePut { url, text, lifetime: ENTRY_LIFETIME });
    wait_until(on, start).await;
    let first = put("first");
    on.host.sleep(OVERWRITE_AFTER).await;
    // The watch shows whether they failed.
    let _ = put("second").await;
    let _ = first.await;
}

async fn watch(on: Hosted<'_>, url: &str, start: Time) -> Seen {
    let overwritten_at = start + OVERWRITE_AFTER;
    wait_until(on, overwritten_at).await;
    let began = on.now();
    let mut seen = Seen::Nothing;
    for reads in 0..MOST_READS {
        let waited = on.now().since(began);
        match on.host.start(Io::CacheGet { url }).await.ok().flatten().as_deref() {
            Some("second") => return Seen::Overwrite(waited),
            Some(_) => seen = Seen::FirstWrite,
            None => {}
        }
        if waited >= LONGEST_WATCH {
            break;
        }
        on.host.sleep(FIRST_PAUSE * PAUSE_GROWTH.powi(reads)).await;
    }
    seen
}

async fn try_limit(on: Hosted<'_>, client: u64, connection: u64) -> Result<bool, Problem> {
    let rules = on.service.routes.trial.rules();
    let rules = rules.ok_or_else(|| Problem::new(500, "The trial limit is not valid."))?;
    let connection = Connection(on.limiter().secret().hash(client, &connection.to_le_bytes()));
    let mut decision = Decision::default();
    on.limiter().select_key_under(rules, &client.to_le_bytes(), connection, &mut decision);
    on.decide(&mut decision).await;
    Ok(decision.allowed())
}
