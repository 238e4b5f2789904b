//! What the limiter is doing: `metrics`, and the dashboard with its `status`.

use super::Routed;
use crate::host::{self, Scope};
use crate::ledger::{self, Message, Totals};
use crate::reply::{JSON, Reply};
use crate::{isolate, telemetry};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::from_json;
use rltbe_limiter::telemetry::{BINS, Bin, Tally};
use serde::Serialize;

/// The page loads nothing but its own two files, and runs no script written into it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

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
    source: &'a str,
    rules: Vec<RuleInWords<'a>>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct RuleInWords<'a> {
    name: &'a str,
    limit: String,
    details: Vec<String>,
}

/// This isolate's counts are sent first, so that the answer includes them.
async fn fleet_totals(scope: &Scope, history: bool) -> Option<Totals> {
    telemetry::send_to_ledger(scope).await;
    from_json(&ledger::send(scope, ledger::TOTALS, &Message::Totals(history)).await?).ok()
}

pub async fn metrics(scope: &Scope) -> Routed {
    let text = if scope.env.ledger().is_some() {
        // One isolate's counts in place of the fleet's would look like a reset.
        let totals = fleet_totals(scope, false).await.ok_or_else(|| {
            Problem::new(503, "The ledger, which holds the fleet's totals, did not answer.")
        })?;
        totals.board.prometheus(None, host::now())
    } else {
        isolate::with(|isolate| {
            isolate.take_stock(host::now());
            isolate.telemetry.board.prometheus(Some(&isolate.telemetry.id), host::now())
        })
    };
    Ok(Reply::new(200, "text/plain; version=0.0.4; charset=utf-8", text))
}

pub async fn status(scope: &Scope) -> Reply {
    let has_ledger = scope.env.ledger().is_some();
    let fleet = if has_ledger { fleet_totals(scope, true).await } else { None };
    let (now, is_fleet) = (host::now(), fleet.is_some());
    isolate::with(|isolate| {
        isolate.take_stock(now);
        let own = &isolate.telemetry;
        let Totals { board, mut history } = fleet.unwrap_or_else(|| Totals {
            board: own.board.clone(),
            history: own.history.clone().into(),
        });
        history.push(board.latest.clone());
        let mut warnings = isolate.warnings(scope);
        warnings.extend(
            (has_ledger && !is_fleet).then(|| {
                "The ledger did not answer, so these are one isolate's figures.".to_owned()
            }),
        );
        let rules = isolate.limiter.rules().all().map(|rule| RuleInWords {
            name: &rule.name,
            limit: rule.to_string(),
            details: rule.details(),
        });
        let status = Status {
            isolate: (!is_fleet).then_some(&own.id),
            now: now.as_millis(),
            bin_length: Bin::LENGTH.as_millis(),
            bins: BINS,
            history: &history,
            total: &board.total,
            keys: board.keys(now),
            estimated_isolates: board.estimated_isolates(now),
            reporting_isolates: board.active(now).count(),
            source: isolate.config.current().map_or("", |edition| edition.source),
            rules: rules.collect(),
            warnings,
        };
        Reply::new(200, JSON, serde_json::to_string(&status).unwrap_or_default())
    })
}

pub fn dashboard(file: &str) -> Reply {
    let (kind, text) = match file {
        "dashboard.js" => {
            ("text/javascript; charset=utf-8", include_str!("../dashboard/dashboard.js"))
        }
        "dashboard.css" => ("text/css; charset=utf-8", include_str!("../dashboard/dashboard.css")),
        _ => ("text/html; charset=utf-8", include_str!("../dashboard/index.html")),
    };
    Reply::new(200, kind, text)
        .with("Content-Security-Policy", POLICY)
        .with("Referrer-Policy", "no-referrer")
}
