//! What can truly be said of a client's budgets, from any one isolate.

use super::Asked;
use super::exact::{judge_at, ledger_limit, level_for};
use super::synced::{LEDGER_BURSTS, synced_limit};
use crate::decision::Authority;
use crate::{Budget, Check, Decision, Limiter, Reason};
use rltbe_engine::Time;
use rltbe_ledger::calls::{self, Action, Answer, Call};
use rltbe_rules::Limit;
use rltbe_rules::file::{Mode, Rule};

/// Where a budget was read.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Ledger,
    /// The ledger has it from samples.
    Samples,
    /// The ledger has it, and did not answer.
    Unreadable,
    /// This isolate has seen the key, or hints of it. Others may know more.
    Isolate,
    /// Only the isolates that have seen the key know.
    Unknown,
}

pub struct Sight {
    pub source: Source,
    pub budget: Budget,
}

impl Limiter {
    /// Calls that read the levels behind a decision and change nothing.
    pub fn level_queries(&self, decision: &Decision) -> Vec<Call> {
        let query = |(rule, limit, check): (&Rule, &Limit, &Check)| {
            let limit = match rule.mode() {
                Mode::Estimated => return None,
                Mode::Synced if rule.quota.is_none() => calls::Limit::Rate(synced_limit(limit)),
                _ => ledger_limit(limit, check),
            };
            Some(self.link.call(check, limit, Action::Read, decision.at))
        };
        let reachable = decision.checks().filter(|(_, _, check)| !self.link.is_down(check.digest));
        reachable.filter_map(query).collect()
    }

    /// After [`Self::judge`]: takes the levels that the ledger gave to [`Self::level_queries`].
    pub fn use_levels(&self, decision: &mut Decision, asked: &[Asked]) {
        let now = decision.at;
        for (rule, limit, check) in decision.each_mut() {
            let is_barred = matches!(check.over, Some(Reason::Backoff | Reason::SecretChanged));
            let Some((_, level)) = level_for(check.digest, asked).filter(|_| !is_barred) else {
                continue;
            };
            if let Some(terms) = &mut check.terms {
                terms.offset = Some(self.link.clock.offset);
                // A synced quota also shows what this isolate has yet to report.
                let meter = self.link.meters.get(check.key).filter(|_| rule.mode() == Mode::Synced);
                let unheard = meter.map_or(0.0, |meter| meter.unheard_at(terms.limit.at));
                let level = calls::Level { found: level.found - unheard, ..level };
                check.judge_quota_by(level, rule, limit, now);
            } else if rule.mode() == Mode::Synced {
                let here = check.bucket.level(check.allowance, now);
                judge_at(level.found.min(here), rule, limit, check, now);
            } else {
                judge_at(level.found, rule, limit, check, now);
            }
        }
    }

    /// As [`Self::judge`], but a key that is blocked, or is let through in an outage, keeps its budget.
    pub fn judge_for_operator(&mut self, decision: &mut Decision, now: Time) {
        decision
            .checks
            .iter_mut()
            .for_each(|check| _ = check.over.take_if(|why| *why == Reason::Blocked));
        self.judge(decision, now);
        decision.checks.iter_mut().for_each(|check| check.authority = Authority::Isolate);
    }

    /// Judges a selection by the answers to its [`Self::level_queries`], and gives a sight of each
    /// check. If the limit is a guess, a quota is shown as the ledger last saw it.
    pub fn inspect(
        &self,
        decision: &mut Decision,
        mut asked: Vec<Asked>,
        is_guess: bool,
        now: Time,
    ) -> Vec<Sight> {
        for Asked { call, answer } in &mut asked {
            // The ledger's bucket for a synced key is larger than the limit.
            if let (Some(Answer::Level(level)), calls::Limit::Rate(limit)) = (answer, &call.limit)
                && limit.exact.is_none()
            {
                level.found -= limit.burst - limit.burst / LEDGER_BURSTS;
            }
        }
        self.use_levels(decision, &asked);
        let sights = decision.checks().map(|(rule, limit, check)| {
            let answer = level_for(check.digest, &asked).map(|(_, level)| level);
            let is_seen = self.keys.get(check.key).is_some() || check.own_allowance.is_some();
            let source = match (rule.mode(), answer) {
                (Mode::Estimated, _) if is_seen || check.over == Some(Reason::Busy) => {
                    Source::Isolate
                }
                (Mode::Estimated, _) => Source::Unknown,
                (_, None) => Source::Unreadable,
                (Mode::Synced, _) if rule.quota.is_none() => Source::Samples,
                _ => Source::Ledger,
            };
            let mut budget = check.budget(rule, limit, now);
            let stored = answer.and_then(|level| level.quota);
            if let Some(stored) = stored.filter(|_| is_guess && check.own_limit.is_none()) {
                budget.burst = stored.last_quota;
                budget.remaining = (stored.last_quota - stored.used).max(0.0);
            }
            Sight { source, budget }
        });
        sights.collect()
    }
}
