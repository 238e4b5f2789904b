//! What the limiter is doing: `metrics`, and the dashboard's `status`.

use super::{RouteRequest, Routed, short_tokens};
use crate::check_in::check_in;
use crate::config::unbound_for_ledger;
use crate::ledger_client::{NEW_SECRET, NOTABLE_SKEW, skew_in_words};
use crate::reply::{JSON, Reply};
use crate::telemetry::{NO_ADDRESS, prometheus};
use crate::{Hosted, Store};
use rltbe_ledger::totals::{BINS, Bin, Board, GuardedChange, History, Overview, ReadTotals, Tally};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::Facts;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::{Span, Time};
use serde::Serialize;

/// In seconds. Beats are at most four apart.
const STALE_HINTS: f64 = 15.0;
/// For how long the page warns of a request that had no address.
const RECENT: Span = Span::secs(300.0);

#[derive(Serialize)]
struct Status<'a> {
    /// `None` if the figures are the fleet's.
    isolate: Option<&'a str>,
    now: f64,
    bin_length: f64,
    bins: usize,
    history: &'a [Bin],
    total: &'a Tally,
    keys: u64,
    estimated_isolates: f64,
    reporting_isolates: usize,
    hints: String,
    source: &'a str,
    revision: u64,
    /// When that revision was stored.
    stored_at: Option<f64>,
    guard: Option<GuardedChange>,
    has_ledger: bool,
    has_live_rules: bool,
    /// The bindings that overrides need and the Worker lacks.
    overrides_lack: Option<&'a str>,
    rules: Vec<RuleInWords<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct RuleInWords<'a> {
    name: &'a str,
    limit: String,
    details: Vec<String>,
    refuses: bool,
    /// The field of an override that raises it: `rate`, `quota` or neither.
    raised_by: Option<&'a str>,
}

impl<'a> RuleInWords<'a> {
    fn new(rule: &'a Rule) -> Self {
        Self {
            name: &rule.name,
            limit: rule.to_string(),
            details: rule.details(),
            refuses: rule.refuses(),
            raised_by: rule.rate.map(|_| "rate").or(rule.quota.map(|_| "quota")),
        }
    }
}

/// This isolate's counts are sent first, so that the answer includes them.
async fn fleet_totals(on: Hosted<'_>, with_history: bool) -> Option<Overview> {
    check_in(on).await;
    on.ledger().tell(ReadTotals { with_history }).await.ok()
}

fn own_totals(on: Hosted) -> Overview {
    let mut telemetry = on.telemetry();
    let board = telemetry.own_board(&on.limiter(), on.now());
    Overview { board, history: telemetry.history.clone(), guard: None }
}

pub async fn metrics(on: Hosted<'_>) -> Routed {
    let text = if on.host.reaches_ledger() {
        // One isolate's counts in place of the fleet's would look like a reset.
        let totals = fleet_totals(on, false).await.ok_or_else(|| {
            Problem::new(503, "The ledger, which holds the fleet's totals, did not answer.")
        })?;
        prometheus(&totals.board, None)
    } else {
        let mut telemetry = on.telemetry();
        let board = telemetry.own_board(&on.limiter(), on.now());
        prometheus(&board, Some(&telemetry.id))
    };
    Ok(Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", text))
}

pub async fn status(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let has_ledger = on.host.reaches_ledger();
    let fleet = if has_ledger { fleet_totals(on, true).await } else { None };
    let is_fleet = fleet.is_some();
    let now = if is_fleet { on.ledger().time() } else { on.now() };
    let Overview { board, mut history, guard } = fleet.unwrap_or_else(|| own_totals(on));
    history.forget_clients();

    let mut warnings = on.config().warnings(on.host);
    warnings.extend(short_tokens(on.host));
    warnings.extend(on.telemetry().sight_warnings());
    if has_ledger && !is_fleet {
        warnings.push("The ledger did not answer, so these are one isolate's figures.".to_owned());
    }
    warnings.extend(warnings_in_totals(&board, &history, now));
    let (hints, hints_warning) = hints_in_words(on, &board, request);
    warnings.extend(hints_warning);

    let rules = on.rules();
    let config = on.config();
    let telemetry = on.telemetry();
    let status = Status {
        isolate: (!is_fleet).then_some(&telemetry.id),
        now: now.as_millis(),
        bin_length: Bin::LENGTH.as_millis(),
        bins: BINS,
        history: history.bins(),
        total: &board.total,
        keys: board.keys(),
        estimated_isolates: board.estimated_isolates(),
        reporting_isolates: board.isolates.len(),
        hints,
        source: config.current().map_or("", |edition| edition.source),
        revision: config.record().revision,
        stored_at: config.record().at,
        guard,
        has_ledger,
        has_live_rules: on.host.has(Store::Config),
        overrides_lack: unbound_for_ledger(on.host).map(|unbound| unbound.names()),
        rules: rules.all().map(RuleInWords::new).collect(),
        warnings,
    };
    Ok(Reply::new(200, JSON, serde_json::to_string(&status).unwrap_or_default()))
}

fn warnings_in_totals(board: &Board, history: &History, now: Time) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut recent = history.bins().iter().filter(|bin| now.since(bin.at) < RECENT);
    if recent.any(|bin| bin.tally.without_address > 0) {
        warnings.push(NO_ADDRESS.to_owned());
    }
    if board.secret_changed_at.is_some() {
        warnings.push(NEW_SECRET.to_owned());
    }
    if board.clock_skew() > NOTABLE_SKEW.as_secs() {
        warnings.push(skew_in_words(board.clock_skew()));
    }
    warnings
}

/// How the hints are doing, and a warning if they do not arrive.
fn hints_in_words(on: Hosted, board: &Board, request: &RouteRequest) -> (String, Option<String>) {
    let rules = on.rules();
    let state = match board.hints() {
        _ if !rules.fleet.hints => "Hints are off".to_owned(),
        _ if !on.host.has(Store::Cache) => "Hints are off: this host has no cache".to_owned(),
        None => "No hints yet: they start with the first request".to_owned(),
        Some((age, keys)) if age <= STALE_HINTS => {
            format!("Hints are {age:.1} s old; heavy keys: {keys}")
        }
        Some((age, _)) => {
            let cause = if Facts::new(request.head(), &rules).host().ends_with(".workers.dev") {
                "The cache stores nothing on workers.dev, so serve the Worker from your own domain."
            } else {
                "Look for Cloudflare Access in front of the Worker, or a Cache Rule that bypasses the cache."
            };
            let warning = format!("Hints are not arriving, so each isolate is on its own. {cause}");
            return (format!("No hints for {age:.0} s"), Some(warning));
        }
    };
    (state, None)
}
