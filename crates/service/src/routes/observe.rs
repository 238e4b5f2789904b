//! What the limiter is doing: `metrics`, and the dashboard with its `status`.

use super::{Routed, gate};
use crate::arrival::Arrival;
use crate::check_in::NEW_SECRET;
use crate::link::{NOTABLE_SKEW, skew_in_words};
use crate::reply::{JSON, Reply};
use crate::telemetry::NO_ADDRESS;
use crate::telemetry::prometheus;
use crate::{Hosted, Store, overrides};
use rltbe_ledger::totals::{BINS, Bin, Overview, ReadTotals, Tally, Watch};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Facts, OWN_ROUTES};
use serde::Serialize;

/// The page loads nothing but its own files, and runs no script written into it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Seconds. Beats are at most four apart.
const STALE_HINTS: f64 = 15.0;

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
    guard: Option<Watch>,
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

/// This isolate's counts are sent first, so that the answer includes them.
async fn fleet_totals(on: Hosted<'_>, with_history: bool) -> Option<Overview> {
    on.check_in().await;
    on.tell(ReadTotals { with_history }).await.ok()
}

pub async fn metrics(on: Hosted<'_>) -> Routed {
    let text = if on.host.reaches_ledger() {
        // One isolate's counts in place of the fleet's would look like a reset.
        let totals = fleet_totals(on, false).await.ok_or_else(|| {
            Problem::new(503, "The ledger, which holds the fleet's totals, did not answer.")
        })?;
        prometheus(&totals.board, None)
    } else {
        let state = &mut *on.state();
        prometheus(
            &state.telemetry.own_board(&state.limiter, on.host.now()),
            Some(&state.telemetry.id),
        )
    };
    Ok(Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", text))
}

pub async fn status(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let has_ledger = on.host.reaches_ledger();
    let fleet = if has_ledger { fleet_totals(on, true).await } else { None };
    let (state, is_fleet) = (&mut *on.state(), fleet.is_some());
    let now =
        if is_fleet { state.limiter.link().ledger_time(on.host.now()) } else { on.host.now() };
    let Overview { board, mut history, guard } = fleet.unwrap_or_else(|| Overview {
        board: state.telemetry.own_board(&state.limiter, now),
        history: state.telemetry.history.clone(),
        guard: None,
    });
    history.forget_clients();
    let mut warnings = state.warnings(on.host);
    warnings.extend(state.sight.warnings(state.limiter.rules()));
    warnings.extend(
        (has_ledger && !is_fleet)
            .then(|| "The ledger did not answer, so these are one isolate's figures.".to_owned()),
    );
    let is_recent = |bin: &&Bin| now.since(bin.at).as_secs() < 300.0;
    if history.bins().iter().filter(is_recent).any(|bin| bin.tally.without_address > 0) {
        warnings.push(NO_ADDRESS.to_owned());
    }
    if board.secret_changed_at.is_some() {
        warnings.push(NEW_SECRET.to_owned());
    }
    if board.clock_skew() > NOTABLE_SKEW.as_secs() {
        warnings.push(skew_in_words(board.clock_skew()));
    }
    let hints = match board.hints() {
        _ if !state.limiter.rules().fleet.hints => "Hints are off".to_owned(),
        _ if !on.host.has(Store::Cache) => "Hints are off: this host has no cache".to_owned(),
        None => "No hints yet: they start with the first request".to_owned(),
        Some((age, _)) if age > STALE_HINTS => {
            let cause = if Facts::new(request, state.limiter.rules())
                .host()
                .ends_with(".workers.dev")
            {
                "The cache stores nothing on workers.dev, so serve the Worker from your own domain."
            } else {
                "Look for Cloudflare Access in front of the Worker, or a Cache Rule that bypasses the cache."
            };
            warnings
                .push(format!("Hints are not arriving, so each isolate is on its own. {cause}"));
            format!("No hints for {age:.0} s")
        }
        Some((age, keys)) => format!("Hints are {age:.1} s old; heavy keys: {keys}"),
    };
    let rules = state.limiter.rules().all().map(|rule| RuleInWords {
        name: &rule.name,
        limit: rule.to_string(),
        details: rule.details(),
        refuses: rule.refuses(),
        raised_by: rule.rate.map(|_| "rate").or(rule.quota.map(|_| "quota")),
    });
    let status = Status {
        isolate: (!is_fleet).then_some(&state.telemetry.id),
        now: now.as_millis(),
        bin_length: Bin::LENGTH.as_millis(),
        bins: BINS,
        history: history.bins(),
        total: &board.total,
        keys: board.keys(),
        estimated_isolates: board.estimated_isolates(),
        reporting_isolates: board.isolates.len(),
        hints,
        source: state.config.current().map_or("", |edition| edition.source),
        revision: state.live.known.revision,
        stored_at: state.live.known.at,
        guard,
        has_ledger,
        has_live_rules: on.host.has(Store::Config),
        overrides_lack: overrides::lacking(on.host),
        rules: rules.collect(),
        warnings,
    };
    Ok(Reply::new(200, JSON, serde_json::to_string(&status).unwrap_or_default()))
}

/// The dashboard's files.
pub const FILES: [(&str, &str); 7] = [
    ("", include_str!("../dashboard/index.html")),
    ("dashboard.css", include_str!("../dashboard/dashboard.css")),
    ("dashboard.js", include_str!("../dashboard/dashboard.js")),
    ("board.js", include_str!("../dashboard/board.js")),
    ("client.js", include_str!("../dashboard/client.js")),
    ("lists.js", include_str!("../dashboard/lists.js")),
    ("page.js", include_str!("../dashboard/page.js")),
];

pub fn file(request: &Arrival) -> Routed {
    let asked = request.incoming.target().path.strip_prefix(OWN_ROUTES);
    let (name, text) =
        FILES.iter().find(|(name, _)| Some(*name) == asked).ok_or_else(gate::not_found)?;
    let kind = match name.rsplit_once('.') {
        Some((_, "js")) => "javascript",
        Some((_, ending)) => ending,
        None => "html",
    };
    Ok(Reply::new(200, &format!("text/{kind}; charset=utf-8"), *text)
        .with("Content-Security-Policy", POLICY)
        .with("Referrer-Policy", "no-referrer"))
}
