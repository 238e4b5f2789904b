//! Requests that wait for the ledger: reserve here, ask every shard at once, refund on a refusal.

use super::link::{SecretVerdict, exact_limit};
use crate::decide::{judge_tokens, priority, refuses};
use crate::decision::{Authority, Payment};
use crate::{Check, Decision, Limiter};
use rltbe_engine::{Bucket, Span, Time, Tokens};
use rltbe_ledger::calls::{self, Answer, Call, Level, Question, Retry, SecretClaim};
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Rule};

/// A call, and its answer unless it failed or timed out.
pub struct Asked {
    pub call: Call,
    pub answer: Option<Answer>,
}

/// The level at which the ledger admits the request, at once or after a delay.
fn need(rule: &Rule, limit: &Limit, check: &Check) -> Tokens {
    let queue = limit.allowance.rate.over(rule.delay.map_or(Span::ZERO, |delay| delay.max.0));
    limit.allowance.burst - limit.burst + check.cost - queue
}

pub(super) fn level_for(digest: u64, asked: &[Asked]) -> Option<(&Call, Level)> {
    let Asked { call, answer } = asked.iter().find(|it| it.call.digest == digest)?;
    if let Some(Answer::Level(level)) = answer { Some((call, *level)) } else { None }
}

/// Judges a rate afresh, at the level that the ledger found.
pub(super) fn judge_at(level: Tokens, rule: &Rule, limit: &Limit, check: &mut Check, now: Time) {
    check.allowance = limit.allowance;
    check.floor = limit.allowance.burst - limit.burst;
    check.bucket = Bucket { level, at: now };
    check.own_allowance = None;
    judge_tokens(rule, limit, check, now);
}

/// The limit of a quota or of an exact rate, as the ledger is told it.
pub(super) fn ledger_limit(limit: &Limit, check: &Check) -> calls::Limit {
    match &check.terms {
        Some(terms) => calls::Limit::Quota(terms.limit.clone().into()),
        None => calls::Limit::Rate(exact_limit(limit)),
    }
}

impl Decision {
    #[inline]
    pub fn has_questions(&self) -> bool {
        self.checks.iter().any(|check| check.asks_ledger())
    }

    fn asking(&self) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.checks().filter(|(_, _, check)| check.asks_ledger())
    }

    /// Of the rules that share a bucket, the strictest that can refuse sets the terms, and the highest
    /// cost is paid.
    fn question_for(&self, digest: u64) -> Question {
        let (mut strictest, mut cost) = (None, 0.0);
        for (rule, limit, check) in self.asking().filter(|(_, _, check)| check.digest == digest) {
            let terms = Some((rule.action == Action::Refuse, need(rule, limit, check)));
            strictest = if terms > strictest { terms } else { strictest };
            cost = check.cost.max(cost);
        }
        Question { cost, need: strictest.map(|(_, need)| need), ..Question::default() }
    }
}

impl Limiter {
    /// The calls whose answers [`Self::conclude`] needs: one for each bucket. Unless it `is_last_try`,
    /// the ledger may answer with an override that this isolate had not heard of.
    pub fn questions(&mut self, decision: &Decision, is_last_try: bool, now: Time) -> Vec<Call> {
        let mut calls: Vec<Call> = Vec::new();
        for (rule, limit, check) in decision.asking() {
            if calls.iter().any(|call| call.digest == check.digest) {
                continue;
            }
            let mut question = decision.question_for(check.digest);
            question.overrides = (!is_last_try).then(|| self.overrides.known(check.hash));
            if let Some(terms) = &check.terms {
                question.need = question.need.filter(|_| rule.action == Action::Refuse);
                question.is_guess = terms.is_guess;
                question.is_held = terms.is_held;
                question.secret = self.secret_claim().filter(|_| rule.action != Action::Shadow);
            }
            let action = calls::Action::Ask(question);
            let mut call = self.link.call(check, ledger_limit(limit, check), action, now);
            if let Some(outbox) = self.link.outbox(call.shard()) {
                outbox.ask(&mut call, now);
            }
            calls.push(call);
        }
        calls
    }

    /// Limiters with different names may share the shards, and each has a secret of its own.
    fn secret_claim(&self) -> Option<SecretClaim> {
        let fingerprint = self.secret_fingerprint()? ^ self.rules.owner("");
        Some(SecretClaim { fingerprint, is_accepted: self.link.secret == SecretVerdict::Right })
    }

    /// Takes the answers to [`Self::questions`]. False if nothing was charged because the request must
    /// be selected and asked about afresh, which on its last try counts as a failure of the ledger.
    pub fn conclude(
        &mut self,
        decision: &mut Decision,
        mut asked: Vec<Asked>,
        is_last_try: bool,
        now: Time,
    ) -> bool {
        asked.iter_mut().for_each(|asked| self.close_question(asked, now));
        let must_retry =
            !is_last_try && asked.iter().any(|it| matches!(it.answer, Some(Answer::Retry(_))));
        // Of the rules that share a bucket, one answers for its charge from here on.
        let mut claimed = Vec::new();
        let (asked_at, mut refused) = (decision.at, must_retry);
        for (rule, limit, check) in decision.each_mut().filter(|(_, _, check)| check.asks_ledger())
        {
            check.authority = Authority::Isolate;
            match level_for(check.digest, &asked) {
                answered if limit.quota.is_some() => {
                    self.conclude_quota(rule, limit, check, answered, asked_at, now)
                }
                Some((_, level)) => {
                    self.conclude_rate(rule, limit, check, level, now);
                    let pays =
                        level.charged == Some(check.cost) && !claimed.contains(&check.digest);
                    check.payment = if pays { Payment::ReservedInLedger } else { Payment::None };
                    claimed.extend(pays.then_some(check.digest));
                }
                None => {
                    self.link.without_ledger(rule, check, now);
                    if check.over.is_some() || check.is_waived() {
                        self.correct(rule, limit, check, 0.0, now);
                    }
                }
            }
            refused |= refuses(rule, check);
        }
        decision.refused = refused;
        decision.at = now;
        if refused {
            self.release(decision, now);
        }
        if !must_retry {
            self.complete(decision, now);
        }
        !must_retry
    }

    fn close_question(&mut self, Asked { call, answer }: &mut Asked, now: Time) {
        self.link.note(call.shard(), answer.is_some(), self.random.f64(), now);
        let Some(outbox) = self.link.outbox(call.shard()) else { return };
        match answer {
            None => outbox.failed(call),
            // It was given up for lost, and is being undone.
            Some(_) if outbox.answered(call).is_none() => *answer = None,
            Some(Answer::Retry(Retry::Outdated(standing))) => {
                self.overrides.learn_late(standing.clone())
            }
            Some(_) => {}
        }
    }

    fn conclude_rate(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        level: Level,
        now: Time,
    ) {
        judge_at(level.found, rule, limit, check, now);
        match level.charged {
            Some(cost) => check.bucket.charge(check.allowance, cost, now),
            None => self.link.note_refusal(rule, check.key, now),
        }
        if let Some(slot) = self.keys.get_mut(check.key) {
            slot.value.bucket = check.bucket;
            slot.priority = priority(check);
        }
    }
}
