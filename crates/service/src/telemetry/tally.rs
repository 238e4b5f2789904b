//! How decisions are counted.

use super::Name;
use rltbe_ledger::totals::{OFFENDERS, Offender, Tally};
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Absent, Limit};
use rltbe_limiter::{Check, Decision, Outcome};

/// `places` remembers where in the tally the counts for each limit were. `name` is asked only for a client that
/// joins the list of the most refused.
pub fn count_decision(
    tally: &mut Tally,
    places: &mut [usize],
    decision: &Decision,
    name: &dyn Fn(&Rule, &Check) -> Name,
) {
    let mut has_applied = false;
    for (rule, limit, check) in decision.checks() {
        has_applied = true;
        let counts = tally.counts_near(&rule.name, places.get_mut(check.limit).unwrap_or(&mut 0));
        let (Some(counts), Some(outcome)) = (counts, Outcome::of(decision, rule, check)) else {
            continue;
        };
        counts.new_clients += u64::from(check.is_new());
        counts.delayed += u64::from(outcome == Outcome::Delayed);
        match outcome {
            Outcome::Allowed | Outcome::Delayed => counts.allowed += 1,
            Outcome::Refused => counts.refused += 1,
            Outcome::Shadowed => counts.shadow_refused += 1,
            Outcome::Degraded => counts.degraded += 1,
        }
        if check.over().is_some() {
            count_offender(tally, rule, limit, check, name);
        }
    }
    for (rule, _) in decision.skipped() {
        if let Some(counts) = tally.counts(&rule.name) {
            counts.errors += 1;
        }
    }
    for rule in decision.keyless() {
        if let Some(counts) = tally.counts(&rule.name) {
            counts.without_key += 1;
        }
    }
    if has_applied && decision.allowed() {
        tally.allowed += 1;
    } else if has_applied {
        tally.refused += 1;
    }
}

/// After a successful response has ended: counts the costs that it should have settled, and did not.
pub(crate) fn count_unsettled(tally: &mut Tally, decision: &Decision) {
    for (rule, ..) in decision.checks().filter(|(_, _, check)| check.lacks_figure()) {
        if let Some(counts) = tally.counts(&rule.name) {
            counts.unsettled += 1;
        }
    }
}

pub(crate) fn count_failed_token(tally: &mut Tally, why: Absent) {
    for (count, (reason, _)) in tally.failed_tokens.iter_mut().zip(Absent::OF_TOKENS) {
        *count += u64::from(reason == why);
    }
}

/// Finds the most refused clients in fixed memory, by Misra and Gries's method: when the list is full, a
/// newcomer takes one from every count, and those that reach zero make room.
fn count_offender(
    tally: &mut Tally,
    rule: &Rule,
    limit: &Limit,
    check: &Check,
    name: &dyn Fn(&Rule, &Check) -> Name,
) {
    let bucket = check.bucket();
    if let Some(known) =
        tally.offenders.iter_mut().find(|known| known.bucket == bucket && known.rule == *rule.name)
    {
        known.refused += 1;
    } else if tally.offenders.len() < OFFENDERS {
        let Name { hash, label } = name(rule, check);
        let tier = rule.tiers.iter().position(|tier| Some(&tier.name) == limit.tier.as_ref());
        tally.offenders.push(Offender {
            rule: rule.name.to_string(),
            hash: hash.map(|hash| hash.to_string()),
            tier: Some(tier.map_or(0, |at| at + 1)).filter(|_| !check.has_own_limit()),
            key: bucket.to_string(),
            label,
            refused: 1,
            bucket,
        });
    } else {
        tally.offenders.retain_mut(|known| {
            known.refused = known.refused.saturating_sub(1);
            known.refused > 0
        });
    }
}
