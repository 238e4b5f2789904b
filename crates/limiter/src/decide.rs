//! Decide: judge every limit first, then charge all of them or none.

use crate::decision::{Authority, Payment};
use crate::hints::Verdict;
use crate::table::{CHAINS_PER_SLOT, Entry, Priority, Slot};
use crate::{Check, Decision, Limiter, Reason};
use rltbe_engine::{Allowance, Bucket, Connection, Estimator, Span, Time, Tokens};
use rltbe_rules::file::{Action, Isolates, Mode, Rule};
use rltbe_rules::{Fault, Limit, Request};

/// What an isolate keeps for each key.
#[repr(C)]
pub(crate) struct Key {
    pub bucket: Bucket,
    pub estimator: Estimator,
}

const _: () = assert!(size_of::<Slot<Key>>() + CHAINS_PER_SLOT * size_of::<u32>() <= 128);

impl Key {
    #[inline]
    pub fn new(check: &Check, now: Time) -> Self {
        let bucket = check.own_allowance.map_or(check.bucket, |own| Bucket::full(own, now));
        Self { bucket, estimator: Estimator::new(now) }
    }

    pub fn full(allowance: Allowance, now: Time) -> Self {
        Self { bucket: Bucket::full(allowance, now), estimator: Estimator::new(now) }
    }

    /// Charges the key's bucket, and shows the result in the check.
    #[inline]
    pub fn charge(&mut self, check: &mut Check, cost: Tokens, now: Time) {
        self.bucket.charge(check.own_allowance.unwrap_or(check.allowance), cost, now);
        match check.own_allowance {
            Some(_) => check.bucket.charge(check.allowance, cost, now),
            None => check.bucket = self.bucket,
        }
    }
}

impl Entry for Key {
    fn last_seen(&self) -> Time {
        self.estimator.last_seen()
    }
}

impl Limiter {
    /// Decides a request. If the decision then has [questions](Self::questions) for the
    /// ledger, it stands only after [`Self::conclude`].
    #[inline]
    pub fn decide(
        &mut self,
        request: &impl Request,
        now: Time,
        decision: &mut Decision,
    ) -> Result<(), Fault> {
        self.select(request, decision)?;
        self.reserve(decision, now);
        Ok(())
    }

    /// Judges the selected limits, and spends nothing.
    #[inline]
    pub fn judge(&mut self, decision: &mut Decision, now: Time) {
        let (isolates, client) = (self.isolates(now), decision.client);
        let mut refused = false;
        for (rule, limit, check) in decision.each_mut() {
            if check.was_reset {
                self.reset(limit, check, now);
            }
            match (check.over, limit.quota) {
                (None, None) => self.judge_one(rule, limit, check, isolates, client, now),
                (None, Some(_)) => self.judge_quota(rule, limit, check, now),
                (Some(_), _) => {}
            }
            refused |= refuses(rule, check);
        }
        (decision.refused, decision.at) = (refused, now);
    }

    /// Decides on a selection that is not complete, but only if that already refuses the request.
    pub fn refuse_early(&mut self, decision: &mut Decision, now: Time) {
        let mut trial = decision.clone();
        self.judge(&mut trial, now);
        if trial.refused {
            self.reserve(decision, now);
        }
    }

    /// Judges the selected limits, and charges them unless one refuses.
    #[inline]
    pub fn reserve(&mut self, decision: &mut Decision, now: Time) {
        if self.rules.fleet.isolates == Isolates::Auto && !decision.checks.is_empty() {
            self.head_count.note(decision.connection, now);
        }
        self.queue.release(now);
        self.judge(decision, now);
        let (refused, connection) = (decision.refused, decision.connection);
        if decision.checks.len() > 1 && !refused {
            charge_shared_buckets_once(decision);
        }
        let (isolates, mut is_done) = (self.isolates(now), true);
        for (rule, limit, check) in decision.each_mut() {
            if refused && !check.is_waived() {
                // Only the ledger could have said that it is over.
                if check.asks_ledger() {
                    check.over = None;
                    check.wait = Span::ZERO;
                }
                (check.payment, check.authority) = (Payment::None, Authority::Isolate);
            }
            if limit.quota.is_none() {
                self.record(rule, limit, check, isolates, connection, now);
            } else if check.is_reserved() || check.asks_ledger() {
                self.meter(check, if check.is_reserved() { check.cost } else { 0.0 }, now);
            }
            if rule.concurrency.is_some() && !refused && check.over.is_none() {
                self.slots.take(check);
            }
            if rule.mode() != Mode::Estimated {
                self.link.prepare(rule, limit, check, now);
            }
            is_done &=
                rule.mode() == Mode::Estimated && rule.backoff.is_none() && rule.delay.is_none();
        }
        if decision.checks.len() > 1 && !refused {
            show_shared_levels(decision);
        }
        if !is_done && !decision.has_questions() {
            self.complete(decision, now);
        }
    }

    #[inline]
    fn judge_one(
        &self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        isolates: f64,
        client: u64,
        now: Time,
    ) {
        if limit.frequency.is_some() {
            let key = self.keys.get(check.key);
            let estimates = rule.mode() == Mode::Estimated || self.link.is_down(check.digest);
            let verdict = match self.takes_hints(rule) {
                true => self.hints.verdict(
                    (check.key, check.hinted),
                    limit.allowance,
                    check.cost,
                    isolates,
                    now,
                ),
                false => Verdict::Unknown,
            };
            let mut share = key
                .filter(|_| estimates && !matches!(verdict, Verdict::Alone))
                .map_or(1.0, |key| key.estimator.share(limit.allowance, isolates, now));
            if rule.adaptive.is_some() {
                share *= self.origin_health.factor(rule, limit, client);
            }
            check.allowance =
                if share < 1.0 { limit.allowance.leaking(share) } else { limit.allowance };
            if rule.mode() == Mode::Synced && !estimates {
                check.allowance.burst = self.link.capacity(check.key, limit, now);
            }
            check.bucket = key.map_or(Bucket::full(check.allowance, now), |key| key.bucket);
            if let Verdict::Over(view, part) = verdict
                && view.level(part, now) < check.bucket.level(check.allowance, now)
            {
                (check.own_allowance, check.bucket, check.allowance) =
                    (Some(check.allowance), view, part);
            }
            if limit.burst < limit.allowance.burst {
                check.floor = check.allowance.burst * (1.0 - limit.burst / limit.allowance.burst);
            }
            judge_tokens(rule, limit, check, now);
            if check.wait > Span::ZERO && check.over.is_none() && !self.queue.has_room(check.key) {
                check.over = Some(Reason::QueueFull);
            }
            if rule.mode() != Mode::Estimated {
                self.link.judge(rule, check, now);
            }
        }
        if let Some(most) = rule.concurrency {
            self.slots.judge(most, check);
        }
        if rule.backoff.is_some() && !check.is_waived() {
            self.bans.enforce(limit, check, now);
        }
        let pays = limit.frequency.is_some() && check.over.is_none() && !check.is_waived();
        check.payment = if pays { Payment::Reserved } else { Payment::None };
    }

    /// Charges the bucket if the check is reserved, and shows the estimator what the key asked for.
    #[inline]
    fn record(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        isolates: f64,
        connection: Connection,
        now: Time,
    ) {
        // A request that some other limit refused says nothing about the demand on this one, and
        // must not make a key: that would let a refused client fill the table.
        let spent = match (check.is_reserved(), check.over) {
            (true, _) => check.cost,
            (false, Some(Reason::Spent | Reason::Backoff)) => 0.0,
            (false, _) => return,
        };
        self.hint(rule, limit, check, (check.cost, spent), now);
        let slot = match check.is_reserved() {
            true => self.keys.get_or_insert(check.key, now, || Key::new(check, now)),
            false => self.keys.get_mut(check.key),
        };
        let Some(slot) = slot else { return };
        if check.is_reserved() {
            slot.value.charge(check, spent, now);
        }
        let seen = if check.is_reserved() && rule.settles() { 0.0 } else { check.cost };
        slot.value.estimator.observe(limit.allowance, isolates, connection, seen, now);
        check.is_new = slot.priority.is_unset();
        slot.priority = priority(check);
    }

    #[inline]
    fn takes_hints(&self, rule: &Rule) -> bool {
        self.rules.fleet.hints && rule.mode() != Mode::Exact && rule.quota.is_none()
    }

    /// Adds to the news for the other isolates: what a key asked for, and what it spent.
    #[inline]
    pub(crate) fn hint(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &Check,
        tokens: (Tokens, Tokens),
        now: Time,
    ) {
        if self.takes_hints(rule)
            && let Some(pause) = self.hints.note(
                (check.key, check.hinted),
                limit.allowance,
                tokens,
                self.isolates(now),
                now,
            )
        {
            self.head_count.hurry(pause);
        }
    }

    /// The steps that must wait until no ledger can overturn the decision.
    #[inline]
    pub(crate) fn complete(&mut self, decision: &mut Decision, now: Time) {
        let mut delayed = false;
        for (rule, limit, check) in decision.each_mut() {
            if let Some(backoff) = rule.backoff {
                self.bans.note_attempt(backoff, limit, check, &mut self.random, now);
            }
            if limit.quota.is_some() && check.payment == Payment::Reserved {
                self.bill_reservation(rule, check, now);
                check.payment = Payment::ReservedInLedger;
            } else if check.is_reserved() && !rule.settles() {
                self.report_cost(rule, limit, check, check.cost, now);
            }
            delayed |= rule.delay.is_some();
        }
        if delayed && decision.allowed() && decision.delay() > Span::ZERO {
            self.queue.hold(now + decision.delay(), decision.waiting_keys());
        }
    }
}

#[inline]
pub(crate) fn refuses(rule: &Rule, check: &Check) -> bool {
    check.over.is_some() && check.action(rule) == Action::Refuse && !check.asks_ledger()
}

/// A delay is debt: the request takes its tokens now and waits until they have arrived. Later
/// requests find the debt deeper, which keeps them in order.
#[inline]
pub(crate) fn judge_tokens(rule: &Rule, limit: &Limit, check: &mut Check, now: Time) {
    let wait = check.bucket.wait(check.allowance, check.need(), now);
    let longest_delay = rule.delay.map_or(Span::ZERO, |delay| delay.max.0);
    (check.over, check.wait) = match wait {
        _ if check.cost > limit.burst || limit.burst == 0.0 => {
            (Some(Reason::TooCostly), Span::ZERO)
        }
        wait if wait > longest_delay => (Some(Reason::Spent), wait - longest_delay),
        wait => (None, wait),
    };
}

#[inline]
pub(crate) fn priority(check: &Check) -> Priority {
    let Check { bucket, allowance, .. } = check;
    Priority::new(
        bucket.at + allowance.rate.time_for(allowance.burst - bucket.level),
        bucket.level < check.need() || check.over.is_some(),
    )
}

/// Of the rules that draw on one bucket, the one with the highest cost pays for all.
fn charge_shared_buckets_once(decision: &mut Decision) {
    let Some(rules) = decision.rules.as_deref() else { return };
    let mut rest = decision.checks.as_mut_slice();
    while let Some((first, later)) = rest.split_first_mut() {
        if rules
            .limits()
            .get(first.limit)
            .is_some_and(|limit| rules.rule(limit.rule).bucket.is_some())
        {
            for other in later.iter_mut() {
                if other.key == first.key && first.is_reserved() && other.is_reserved() {
                    let cheaper = if other.cost > first.cost { &mut *first } else { other };
                    cheaper.payment = Payment::None;
                }
            }
        }
        rest = later;
    }
}

fn show_shared_levels(decision: &mut Decision) {
    for at in 0..decision.checks.len() {
        let Some(&Check { key, payment: Payment::None, over: None, .. }) = decision.checks.get(at)
        else {
            continue;
        };
        let paid = decision
            .checks
            .iter()
            .find(|payer| payer.key == key && payer.is_reserved())
            .map(|payer| payer.bucket);
        if let (Some(bucket), Some(check)) = (paid, decision.checks.get_mut(at)) {
            check.bucket = bucket;
        }
    }
}
