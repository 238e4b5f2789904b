//! Checks of what the last five minutes have brought.

use super::{Totals, Verdict, last_error, ok, warning};
use crate::telemetry::no_address;
use crate::{Hosted, routes};
use rltbe_ledger::totals::Tally;
use rltbe_limiter::rules::file::{Missing, Rule};
use rltbe_limiter::rules::{Absent, KeyPart};

/// How many rules one message names.
const MOST_NAMED: usize = 5;

/// While the fallback stands in, `fallback.js` fails this check itself.
pub fn fallback(_: Hosted, totals: &Totals) -> Verdict {
    match totals.overview.recent.wasm_restarts {
        0 => ok("The Wasm has not failed lately."),
        _ => warning(
            "The Wasm has lately failed, so the fallback stood in and the buckets were refilled. The log has the cause, under `wasm_failed`.",
        ),
    }
}

pub fn gateway_token(on: Hosted, totals: &Totals) -> Verdict {
    match totals.overview.recent.wrong_gateway_tokens {
        0 => ok("No gateway has lately sent a wrong token."),
        _ => warning(routes::wrong_gateway_token(on.host)),
    }
}

pub fn address(on: Hosted, totals: &Totals) -> Verdict {
    match totals.overview.recent.without_address {
        0 => ok("No request has lately come without an address."),
        _ => warning(no_address(on.host)),
    }
}

/// Some requests may well have no key. If none has, its name is probably wrong, or a proxy drops it.
pub fn key(on: Hosted, totals: &Totals) -> Verdict {
    let rules = on.rules();
    let keyless = rules.list.iter().filter(|rule| has_seen_no_key(rule, &totals.overview.recent));
    let sentences: Vec<String> = keyless.take(MOST_NAMED).map(no_key).collect();
    if sentences.is_empty() {
        return ok("No rule has lately had to do without its key.");
    }
    warning(
        sentences.join(" ")
            + " If they should have it, see how it is spelled, and that no proxy removes it.",
    )
}

fn has_seen_no_key(rule: &Rule, recent: &Tally) -> bool {
    // Such a rule is for questions to `check`, and is meant to skip the rest.
    if rule.missing == Missing::Skip && rule.key.contains(&KeyPart::User) {
        return false;
    }
    let Some(counts) = recent.of_rule(&rule.name) else { return false };
    let judged = counts.allowed + counts.refused + counts.shadow_refused + counts.degraded;
    let by_address = if rule.missing == Missing::Skip { 0 } else { counts.without_key };
    counts.without_key > 0 && judged <= by_address
}

fn no_key(rule: &Rule) -> String {
    let key: Vec<String> = rule.key.iter().map(ToString::to_string).collect();
    let outcome =
        if rule.missing == Missing::Skip { "limited none" } else { "went by their addresses" };
    format!(
        "No request in the last five minutes has had its {}, so the rule \"{}\" {outcome}.",
        key.join(" and "),
        rule.name
    )
}

pub fn lookups(on: Hosted, totals: &Totals) -> Verdict {
    let recent = &totals.overview.recent;
    let mut faults = Vec::new();
    if recent.lookup_errors > 0 {
        faults
            .push(format!("Customers could not be looked up. {}", last_error(on, "lookup_failed")));
    }
    let mut failed_tokens = Absent::OF_TOKENS.iter().zip(recent.failed_tokens);
    let fetches_keys = on.rules().jwt.as_ref().is_some_and(|jwt| jwt.jwks_url.is_some());
    if fetches_keys
        && failed_tokens.any(|((why, _), count)| *why == Absent::Unavailable && count > 0)
        || on.telemetry().recent_complaint("keys_unavailable", on.now()).is_some()
    {
        faults.push(format!(
            "The keys for tokens could not be had. {}",
            last_error(on, "keys_unavailable")
        ));
    }
    if let Some(why) = on.telemetry().recent_complaint("challenge_failed", on.now()) {
        faults.push(format!("A challenge could not be checked. {why}"));
    }
    if faults.is_empty() {
        ok("No lookup of a customer or of a token's keys has lately failed.")
    } else {
        warning(faults.join(" "))
    }
}

pub fn export(on: Hosted, totals: &Totals) -> Verdict {
    let is_paused = on.telemetry().is_export_paused(on.now());
    match totals.overview.recent.export_errors {
        0 if is_paused => {
            warning("The collector has asked for a pause, so nothing is exported yet.")
        }
        0 => ok("No collector has lately turned telemetry away."),
        _ => warning(format!(
            "The collector at `telemetry.otlp.endpoint` did not take all that it was sent. {}",
            last_error(on, "export_dropped")
        )),
    }
}
