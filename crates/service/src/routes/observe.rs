//! What the limiter is doing: `ready`, `checks`, `metrics`, and the dashboard's `status`.

use super::Routed;
use crate::checks::{self, Checked, Source, State, Totals, hints_in_words};
use crate::config::unbound_for_ledger;
use crate::reply::{JSON, Reply};
use crate::telemetry::{prometheus, prometheus_checks};
use crate::{Hosted, Store, beats};
use rltbe_ledger::totals::{BINS, Bin, GuardedChange, Overview, Tally};
use rltbe_limiter::rules::file::Rule;
use serde::Serialize;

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

/// Whether a gateway should ask this host. Anyone may know that, but not the details.
pub fn ready(on: Hosted) -> Routed {
    let (status, text) = if on.host.is_draining() {
        (503, "draining\n")
    } else if on.host.storage_fault().is_some() {
        (503, "cannot write\n")
    } else if on.config().problem().is_some() {
        (503, "no valid rules\n")
    } else {
        (200, "ready\n")
    };
    Ok(Reply::new(status, "text/plain", text))
}

pub async fn checks(on: Hosted<'_>) -> Routed {
    beats::try_cache(on).await;
    let checked = Checked::new(checks::run(on, &Totals::read(on, false).await));
    let body = serde_json::to_string(&checked).unwrap_or_default();
    Ok(Reply::new(if checked.ok { 200 } else { 503 }, JSON, body + "\n"))
}

pub async fn metrics(on: Hosted<'_>) -> Routed {
    let totals = Totals::read(on, false).await;
    let board = &totals.overview.board;
    let counts = match totals.source {
        Source::Fleet => prometheus(board, None),
        Source::Isolate => prometheus(board, Some(&on.telemetry().id)),
        // One isolate's counts in place of the fleet's would look like a reset.
        Source::LedgerDown(_) => String::new(),
    };
    let text = counts + &prometheus_checks(&checks::run(on, &totals));
    Ok(Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", text))
}

pub async fn status(on: Hosted<'_>) -> Routed {
    let totals = Totals::read(on, true).await;
    let troubled = checks::run(on, &totals).into_iter().filter(|check| check.state != State::Ok);
    let is_fleet = matches!(totals.source, Source::Fleet);
    let now = if is_fleet { on.ledger().time() } else { on.now() };
    let Overview { board, mut history, guard, .. } = totals.overview;
    history.forget_clients();
    let hints = hints_in_words(on, &board);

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
        has_ledger: on.host.reaches_ledger(),
        has_live_rules: on.host.has(Store::Config),
        overrides_lack: unbound_for_ledger(on.host)
            .map(|unbound| unbound.names(on.host.platform())),
        rules: rules.all().map(RuleInWords::new).collect(),
        warnings: troubled.map(|check| check.message).collect(),
    };
    Ok(Reply::new(200, JSON, serde_json::to_string(&status).unwrap_or_default()))
}
