//! How decisions are counted.

use super::{Name, Outcome, hex};
use crate::{Check, Decision};
use rltbe_ledger::totals::{OFFENDERS, Offender, Tally};
use rltbe_rules::{Absent, Limit, file::Rule};

pub trait Counting {
    fn record(&mut self, decision: &Decision, name: &dyn Fn(&Rule, &Limit) -> Name);

    /// After a successful response has ended: counts the costs that it should have settled, and did not.
    fn record_unsettled(&mut self, decision: &Decision);

    fn record_failed_token(&mut self, why: Absent);
}

impl Counting for Tally {
    fn record(&mut self, decision: &Decision, name: &dyn Fn(&Rule, &Limit) -> Name) {
        let mut applied = false;
        for (rule, limit, check) in decision.checks() {
            applied = true;
            let Some((outcome, counts)) =
                Outcome::of(decision, rule, check).zip(self.counts(&rule.name))
            else {
                continue;
            };
            counts.new_clients += u64::from(check.is_new);
            counts.delayed += u64::from(outcome == Outcome::Delayed);
            *match outcome {
                Outcome::Allowed | Outcome::Delayed => &mut counts.allowed,
                Outcome::Refused => &mut counts.refused,
                Outcome::Shadowed => &mut counts.shadow_refused,
                Outcome::Degraded => &mut counts.degraded,
            } += 1;
            if check.over.is_some() {
                blame(self, rule, limit, check, name);
            }
        }
        for (rule, _) in decision.skipped() {
            self.counts(&rule.name).into_iter().for_each(|counts| counts.errors += 1);
        }
        *if decision.allowed() { &mut self.allowed } else { &mut self.refused } +=
            u64::from(applied);
    }

    fn record_unsettled(&mut self, decision: &Decision) {
        for (rule, ..) in decision.checks().filter(|(_, _, check)| check.lacks_figure) {
            self.counts(&rule.name).into_iter().for_each(|counts| counts.unsettled += 1);
        }
    }

    fn record_failed_token(&mut self, why: Absent) {
        let counts = self.failed_tokens.iter_mut().zip(Absent::OF_TOKENS);
        counts.for_each(|(count, (reason, _))| *count += u64::from(reason == why));
    }
}

/// Misra and Gries's frequent items: a newcomer to a full list wears everyone down by one.
fn blame(
    tally: &mut Tally,
    rule: &Rule,
    limit: &Limit,
    check: &Check,
    name: &dyn Fn(&Rule, &Limit) -> Name,
) {
    let digest = check.digest;
    if let Some(known) =
        tally.offenders.iter_mut().find(|known| known.digest == digest && known.rule == *rule.name)
    {
        known.refused += 1;
    } else if tally.offenders.len() < OFFENDERS {
        let Name { hash, label } = name(rule, limit);
        let tier = rule.tiers.iter().position(|tier| Some(&tier.name) == limit.tier.as_ref());
        tally.offenders.push(Offender {
            rule: rule.name.to_string(),
            hash: hash.map(hex),
            tier: Some(tier.map_or(0, |at| at + 1)).filter(|_| !check.has_own_limit()),
            key: hex(digest),
            label,
            refused: 1,
            digest,
        });
    } else {
        tally.offenders.retain_mut(|known| {
            known.refused = known.refused.saturating_sub(1);
            known.refused > 0
        });
    }
}
