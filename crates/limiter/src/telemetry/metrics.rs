//! The metrics that a board's totals make.

use rltbe_engine::Time;
use rltbe_ledger::totals::{Board, RuleCounts};
use rltbe_rules::Absent;

/// A metric, in the terms that Prometheus and OTLP share.
pub(super) struct Metric<'a> {
    pub name: &'static str,
    pub help: &'static str,
    pub counter: bool,
    /// Each with at most one label.
    pub points: Vec<(Option<(&'static str, &'a str)>, f64)>,
}

/// Each counter, under a name such as `denied.per-ip`.
pub fn counters(board: &Board) -> Vec<(String, u64)> {
    let metrics = metrics(board).into_iter().filter(|metric| metric.counter);
    let points = metrics.flat_map(|Metric { name, points, .. }| {
        let named = move |label: Option<(_, &str)>| {
            label.map_or(name.to_owned(), |(_, it)| format!("{name}.{it}"))
        };
        points.into_iter().map(move |(label, count)| (named(label), count as u64))
    });
    points.collect()
}

pub(super) fn metrics(board: &Board) -> Vec<Metric<'_>> {
    let total = &board.total;
    let by_rule = |name, help, count: fn(&RuleCounts) -> u64| {
        let points = total
            .rules
            .iter()
            .map(|counts| (Some(("rule", &*counts.rule)), count(counts) as f64))
            .collect();
        Metric { name, help, counter: true, points }
    };
    let single =
        |name, help, counter, value| Metric { name, help, counter, points: vec![(None, value)] };
    let outcomes = [("allowed", total.allowed), ("refused", total.refused)]
        .map(|(outcome, count)| (Some(("outcome", outcome)), count as f64));
    let mut metrics = vec![
        Metric {
            name: "requests",
            help: "Requests to which some rule applied.",
            counter: true,
            points: outcomes.into(),
        },
        by_rule("allowed", "Requests that passed within the rule's limit.", |counts| {
            counts.allowed
        }),
        by_rule("denied", "Requests that the rule refused.", |counts| counts.refused),
        by_rule("shadow_denied", "Requests that a shadow rule would have refused.", |counts| {
            counts.shadow_refused
        }),
        by_rule("degraded", "Requests forwarded over the limit with RLTBE-Degraded.", |counts| {
            counts.degraded
        }),
        by_rule("delayed", "Allowed requests that waited their turn.", |counts| counts.delayed),
        by_rule("rule_errors", "Times that the rule failed and was skipped.", |counts| {
            counts.errors
        }),
        single(
            "evictions",
            "Keys dropped for room before they had refilled.",
            true,
            total.evictions as f64,
        ),
        single(
            "ledger_errors",
            "Ledger calls that failed or timed out.",
            true,
            total.ledger_errors as f64,
        ),
        single("keys", "Keys held.", false, board.keys() as f64),
        single(
            "estimated_isolates",
            "N, the number of isolates that the estimate assumes.",
            false,
            board.estimated_isolates(),
        ),
        by_rule(
            "unsettled",
            "Successful responses with no usable figure for the cost.",
            |counts| counts.unsettled,
        ),
        single(
            "without_address",
            "Requests keyed by address that had none.",
            true,
            total.without_address as f64,
        ),
        single(
            "rules_invalid",
            "1 while the deployed or live rules are refused, and others are in force.",
            false,
            board.isolates.iter().any(|gauges| gauges.rules_invalid).into(),
        ),
        by_rule("new_clients", "Keys that an isolate had not seen before.", |it| it.new_clients),
        single(
            "rules_undone",
            "Changes that their guard has undone.",
            true,
            total.rules_undone as f64,
        ),
        single("lookups", "Customers looked up.", true, total.lookups as f64),
        single("lookup_errors", "Lookups that failed.", true, total.lookup_errors as f64),
        Metric {
            name: "failed_tokens",
            help: "JSON Web Tokens that were not believed.",
            counter: true,
            points: (Absent::OF_TOKENS.iter().zip(total.failed_tokens))
                .map(|((_, reason), count)| (Some(("reason", *reason)), count as f64))
                .collect(),
        },
        single(
            "secret_changed_timestamp_seconds",
            "Since when a new RLTBE_SECRET has stopped the quotas, or 0.",
            false,
            board.secret_changed_at.map_or(0.0, |at| at.since(Time::ZERO).as_secs().floor()),
        ),
        single(
            "clock_skew_seconds",
            "How far the worst host's clock is from the ledger's.",
            false,
            board.clock_skew(),
        ),
    ];
    if let Some((age, keys)) = board.hints() {
        let help = "How old the hints from the cache are. It grows while the cache gives none.";
        metrics.push(single("hints_age_seconds", help, false, age));
        metrics.push(single("hinted_keys", "Keys that the hints list.", false, keys as f64));
    }
    metrics
}
