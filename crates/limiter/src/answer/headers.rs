//! The limit headers.

use super::Timestamp;
use crate::{Budget, Check, Decision, Reason};
use rltbe_engine::Time;
use rltbe_rules::file::{Action, Reset, Rule};
use rltbe_rules::value::CostSource;
use rltbe_rules::{Limit, Size};
use std::collections::BTreeSet;

/// `RateLimit` lists this many limits, the tightest first. It lists more only if more refuse.
const USUAL_ITEMS: usize = 8;
const MOST_ITEMS: usize = 32;
const STRATEGY: &str = "R-LTBE-v2.0";

pub const HEADER_NAMES: [&str; 7] = [
    "X-RateLimit-Limit",
    "X-RateLimit-Remaining",
    "X-RateLimit-Reset",
    "X-RateLimit-Strategy",
    "RateLimit-Policy",
    "RateLimit",
    "Retry-After",
];

fn push_number(text: &mut String, number: u64) {
    /// The largest integer in a Structured Field.
    const LARGEST: u64 = 999_999_999_999_999;
    text.push_str(itoa::Buffer::new().format(number.min(LARGEST)));
}

/// The limits that have a budget for the client.
fn binding(decision: &Decision) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
    decision.checks().filter(|(rule, _, check)| {
        rule.action != Action::Shadow
            && !check.is_exempt()
            && !check.over().is_some_and(|why| why == Reason::Blocked || why.has_no_bucket())
    })
}

/// Those of them that the client may know about.
fn visible(decision: &Decision) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
    binding(decision).filter(|(_, limit, check)| !limit.hides_figures || check.over().is_some())
}

pub(crate) fn tightest(decision: &Decision, now: Time) -> Option<Budget> {
    tightest_of(decision, binding(decision), now)
}

fn tightest_of<'a>(
    decision: &Decision,
    limits: impl Iterator<Item = (&'a Rule, &'a Limit, &'a Check)>,
    now: Time,
) -> Option<Budget> {
    if let Some((.., check)) = decision.worst() {
        return decision.rejection().is_none().then(|| check.budget(now));
    }
    let ranked = limits.map(|(.., check)| {
        let budget = check.budget(now);
        let requests = (budget.whole_tokens() as f64 / check.cost()).floor();
        ((!check.counted.has_tokens(), requests, -budget.until_full.as_millis()), budget)
    });
    ranked
        .reduce(|tightest, next| if next.0 < tightest.0 { next } else { tightest })
        .map(|(_, budget)| budget)
}

/// Calls `emit` with the name and value of each limit header. `X-RateLimit-Remaining` and the two
/// that go with it come last, so that a caller can leave all three out.
pub fn write_headers(decision: &Decision, now: Time, emit: &mut dyn FnMut(&'static str, &str)) {
    let Some(rules) = decision.rules() else { return };
    let Some(budget) = tightest_of(decision, visible(decision), now) else { return };
    let [limit, remaining, reset, strategy, policy, budgets, retry_after] = HEADER_NAMES;
    let mut value = String::with_capacity(128);
    let refusal = decision.worst().map(|(.., check)| check);
    // Figures that the ledger could not confirm would read as a limit that is used up.
    let has_figures = !refusal.and_then(Check::over).is_some_and(Reason::is_outage);
    if rules.headers.ietf && has_figures {
        let mut policies = String::with_capacity(192);
        for (rule, limit, check) in listed(decision, now) {
            if !policies.is_empty() {
                policies.push_str(", ");
                value.push_str(", ");
            }
            push_policy(&mut policies, rule, limit, check);
            push_budget(&mut value, rule, check, rules.headers.draft, now);
        }
        emit(policy, &policies);
        emit(budgets, &value);
    }
    let mut header = |name, write: &dyn Fn(&mut String)| {
        value.clear();
        write(&mut value);
        emit(name, &value);
    };
    if let Some(secs) = refusal.and_then(Check::retry_after) {
        header(retry_after, &|value| push_number(value, secs));
    }
    if rules.headers.legacy && has_figures {
        let full_at = Timestamp::at_or_after(now + budget.until_full);
        header(strategy, &|value| value.push_str(STRATEGY));
        header(remaining, &|value| push_number(value, budget.whole_tokens()));
        header(limit, &|value| push_number(value, budget.burst as u64));
        header(reset, &|value| match rules.headers.reset {
            Reset::Iso8601 => full_at.push_to(value),
            Reset::Epoch => push_number(value, full_at.0),
            Reset::Seconds => push_number(value, budget.until_full.whole_secs()),
        });
    }
}

/// Those of the visible limits that there is space for, in the file's order. Refusals rank first, and then
/// the limits with the fewest such requests left.
fn listed(decision: &Decision, now: Time) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
    let rank = move |&(rule, _, check): &(&Rule, &Limit, &Check)| {
        let requests = check.budget(now).whole_tokens() as f64 / check.cost();
        (check.over().is_none() || rule.action != Action::Refuse, requests as u64, check.limit)
    };
    let mut last_listed = None;
    if decision.checks.len() > USUAL_ITEMS {
        let items = decision.over(Action::Refuse).count().clamp(USUAL_ITEMS, MOST_ITEMS);
        let ranks: BTreeSet<_> = visible(decision).map(|item| rank(&item)).collect();
        last_listed = ranks.into_iter().nth(items - 1);
    }
    visible(decision).filter(move |item| last_listed.is_none_or(|last| rank(item) <= last))
}

/// One item of `RateLimit-Policy`.
fn push_policy(text: &mut String, rule: &Rule, limit: &Limit, check: &Check) {
    match (&limit.size, check.counted.quota()) {
        (Size::Rate(rate), _) => text.push_str(&rate.policy),
        (Size::Quota(_), Some(quota)) => {
            let terms = &quota.terms;
            text.extend(["\"", &rule.name, "\";q="]);
            push_number(text, terms.quota() as u64);
            text.push_str(";w=");
            push_number(text, (terms.window.end - terms.window.start).whole_secs());
        }
        (Size::Slots(most), _) => {
            text.extend(["\"", &rule.name, "\";q="]);
            push_number(text, (*most).into());
            text.push_str(";qu=\"concurrent-requests\"");
        }
        (Size::Quota(_), None) | (Size::Blocked, _) => {}
    }
    if let Some(CostSource::Bytes) = rule.cost.source() {
        text.push_str(";qu=\"content-bytes\"");
    }
}

/// One item of `RateLimit`.
fn push_budget(text: &mut String, rule: &Rule, check: &Check, draft: u32, now: Time) {
    let (left, wait) = if draft == 12 { ("\";a=", ";w=") } else { ("\";r=", ";t=") };
    let budget = check.budget(now);
    let until = if budget.whole_tokens() == 0 { budget.until_next } else { budget.until_full };
    text.push('"');
    text.push_str(&rule.name);
    text.push_str(left);
    push_number(text, budget.whole_tokens());
    text.push_str(wait);
    push_number(text, check.retry_after().unwrap_or(until.whole_secs()));
}

pub(crate) fn list_headers(decision: &Decision, now: Time) -> Vec<(&'static str, String)> {
    let mut headers = HEADER_NAMES.map(|name| (name, String::new()));
    write_headers(decision, now, &mut |name, value| {
        if let Some((_, known)) = headers.iter_mut().find(|(known, _)| *known == name) {
            known.push_str(value);
        }
    });
    headers.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

pub(crate) fn names_over(decision: &Decision, action: Action) -> String {
    let names = decision.over(action).take(MOST_ITEMS).map(|(rule, ..)| &*rule.name);
    names.collect::<Vec<_>>().join(", ")
}
