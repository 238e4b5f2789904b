//! Quotas in an isolate: what it has heard from the ledger of each key, when it asks again, and what
//! it tells the ledger afterwards.

use super::link::trust;
use super::outbox::Outbox;
use super::{Billed, Terms};
use crate::decide::judge_tokens;
use crate::decision::Payment;
use crate::table::{Entry, Priority};
use crate::{Check, Limiter, Reason};
use rltbe_engine::{Bucket, SLACK, Span, Time, Tokens};
use rltbe_ledger::calls::{self, Call, Level, Window, cut_guess};
use rltbe_ledger::shard;
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Mode, OnLedgerError, Rule};
use rltbe_rules::value::Period;

/// Under a synced quota, an isolate admits at most this part of what is left without asking.
const UNASKED: f64 = 1.0 / 64.0;
/// An isolate that is shut down takes what it has gathered with it. So it gathers for this part of
/// the time that it has been counting, which keeps the loss under 1% of what it admits.
const PART_OF_AGE: f64 = 0.01;
const SHORTEST_GATHERING: Span = Span::millis(300.0);
const LONGEST_GATHERING: Span = Span::secs(10.0);
/// How long a client is told to wait for open reservations to settle.
const WAIT_FOR_RESERVATIONS: Span = Span::secs(3.0);
/// And for an operator to put the secret right.
const WAIT_FOR_SECRET: Span = Span::secs(10.0);

/// One key's use of a quota in the running period.
pub(super) struct Meter {
    window: Window,
    pub heard: Option<Heard>,
    /// Admitted here, and not yet in an answer of the ledger.
    unheard: Tokens,
}

/// What the ledger last said.
#[derive(Clone, Copy, Default)]
pub(super) struct Heard {
    used: Tokens,
    held: Tokens,
    at: Time,
    /// It refused a request then.
    is_refusal: bool,
}

impl Meter {
    /// What is unheard of in the period that holds `at`.
    pub fn unheard_at(&self, at: Time) -> Tokens {
        if self.window.holds(at) { self.unheard.max(0.0) } else { 0.0 }
    }
}

impl Entry for Meter {
    fn last_seen(&self) -> Time {
        self.heard.map_or(self.window.start, |heard| heard.at)
    }
}

impl Check {
    /// Judges a quota with this much left, and `held` more in open reservations. Its bucket's clock is
    /// set to the end of the period, so that nothing arrives before then.
    fn judge_quota_at(
        &mut self,
        left: Tokens,
        held: Tokens,
        rule: &Rule,
        limit: &Limit,
        now: Time,
    ) {
        let Some(terms) = &self.terms else { return };
        if terms.is_guess {
            self.cost = cut_guess(self.cost, left);
        }
        self.bucket = Bucket { level: left, at: terms.local_end() - Span::millis(1.0) };
        self.allowance = limit.allowance;
        if terms.is_exempt {
            return;
        }
        judge_tokens(rule, limit, self, now);
        if self.over == Some(Reason::Spent) && held > 0.0 && self.cost <= left + held + SLACK {
            self.over = Some(Reason::Reserved);
            self.wait = self.wait.min(WAIT_FOR_RESERVATIONS);
        }
    }

    /// Judges a quota afresh by the ledger's answer, at the time of the request.
    pub(super) fn judge_quota_by(&mut self, level: Level, rule: &Rule, limit: &Limit, at: Time) {
        let (Some(terms), Some(quota)) = (&mut self.terms, level.quota) else { return };
        // A running period ends as it was planned, and only the ledger is sure to know that.
        terms.window = quota.window;
        terms.stamp = quota.stamp;
        self.judge_quota_at(level.found, quota.held, rule, limit, at);
    }
}

impl Limiter {
    pub(crate) fn meter_key(&self, digest: u64, period: Period) -> u64 {
        self.local_key(digest) ^ period as u64
    }

    /// Judges a quota by what this isolate knows, and says if the ledger must be asked.
    pub(crate) fn judge_quota(&self, rule: &Rule, limit: &Limit, check: &mut Check, now: Time) {
        let Some(terms) = &mut check.terms else { return };
        let at = self.ledger_time(now);
        terms.limit.at = at;
        terms.stamp.at = at;
        terms.offset = self.link.clock.first_offset.map(|_| self.link.clock.offset);
        let meter = self.link.meters.get(check.key).filter(|meter| meter.window.holds(at));
        let whole = || Window::around(at, terms.limit.period, terms.limit.first_day);
        terms.window = meter.map_or_else(whole, |meter| meter.window);
        let heard = meter.and_then(|meter| meter.heard);
        let unheard = meter.map_or(0.0, |meter| meter.unheard_at(at));
        let Heard { used, held, .. } = heard.unwrap_or_default();
        let left = terms.quota() - used;
        check.judge_quota_at(left - unheard, held, rule, limit, now);

        if self.link.is_secret_wrong(check.digest, now) && rule.action != Action::Shadow {
            check.over = Some(Reason::SecretChanged);
            check.wait = WAIT_FOR_SECRET;
        } else if !check.is_exempt() && !self.link.is_absent {
            let refuses = rule.action == Action::Refuse;
            let asks = match heard {
                _ if refuses && check.over == Some(Reason::TooCostly) => false,
                Some(heard) if refuses && heard.is_refusal && check.cost > left + SLACK => {
                    now.since(heard.at) > trust(rule)
                }
                Some(_) if rule.mode() == Mode::Synced => {
                    // With nothing admitted there are no reports to show that the ledger is back.
                    let must_probe = rule.on_ledger_error() == OnLedgerError::Refuse
                        && self.link.is_down(check.digest);
                    must_probe || refuses && check.cost + unheard > left * UNASKED
                }
                _ => true,
            };
            self.link.refer(rule, check, asks, now);
        }
        self.reserve_quota(rule, check, now);
    }

    /// A quota that never refuses goes on counting when it is used up. None but a shadow serves what
    /// there is no room to count.
    fn reserve_quota(&self, rule: &Rule, check: &mut Check, now: Time) {
        let mut counts = check.over.is_none() || check.action(rule) != Action::Refuse;
        let outbox = self.link.outboxes.get(shard(check.digest));
        let is_full = |(outbox, terms): (&Outbox, &Terms)| {
            !terms.is_exempt && !outbox.has_room_for(check.digest, terms)
        };
        if counts && !check.asks_ledger() && outbox.zip(check.terms.as_deref()).is_some_and(is_full)
        {
            counts = false;
            if rule.action != Action::Shadow {
                check.over = Some(Reason::CannotBill);
                check.wait = self.link.breaker(check.digest).until_retry(now);
            }
        }
        check.payment = if counts { Payment::Reserved } else { Payment::None };
    }

    /// Adds to what a key has used here. A cost that belongs to an earlier period changes no meter.
    pub(crate) fn meter(&mut self, check: &mut Check, cost: Tokens, now: Time) {
        check.bucket.charge(check.allowance, cost, now);
        if let Some(terms) = &check.terms {
            check.is_new |= self.add_unheard(check.key, terms, cost, now);
        }
    }

    /// True if the key had no meter.
    fn add_unheard(&mut self, key: u64, terms: &Terms, cost: Tokens, now: Time) -> bool {
        let is_present = terms.window.holds(self.ledger_time(now));
        let new = || Meter { window: terms.window, heard: None, unheard: 0.0 };
        let Some(slot) = self.link.meters.get_or_insert(key, now, new) else { return false };
        let is_new = slot.priority.is_unset();
        if is_present && !slot.value.window.holds(terms.limit.at) {
            slot.value = new();
        }
        if slot.value.window.holds(terms.limit.at) {
            slot.value.unheard += if terms.is_exempt { 0.0 } else { cost };
            slot.priority = Priority::new(terms.local_end(), slot.value.unheard != 0.0);
        }
        is_new
    }

    /// Takes the answer to a call, which moves `confirmed` tokens from unheard to used.
    fn hear(&mut self, call: &Call, level: Level, confirmed: Tokens, now: Time) {
        let (calls::Limit::Quota(limit), Some(quota)) = (&call.limit, level.quota) else { return };
        let local_end = quota.window.end - self.link.clock.offset;
        let slot = self.link.meters.get_mut(self.meter_key(call.digest, limit.period));
        let Some(slot) = slot.filter(|slot| slot.value.window.holds(limit.at)) else { return };
        let meter = &mut slot.value;
        let used = quota.used + level.charged.unwrap_or(0.0);
        let is_refusal = matches!(call.action, calls::Action::Ask(_)) && level.charged.is_none();
        meter.heard = Some(Heard { used, held: quota.held, at: now, is_refusal });
        meter.unheard -= confirmed;
        meter.window = quota.window;
        slot.priority = Priority::new(local_end, meter.unheard != 0.0 || used + 1.0 > limit.count);
    }

    pub(super) fn hear_report(&mut self, call: &Call, level: Level, now: Time) {
        let confirmed = match &call.action {
            calls::Action::Report(report) => {
                report.charges.iter().filter(|it| !it.is_exempt).map(|it| it.cost).sum()
            }
            _ => 0.0,
        };
        self.hear(call, level, confirmed, now);
    }

    /// Replaces the isolate's own verdict on a quota with the ledger's, if it gave one.
    pub(super) fn conclude_quota(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        answered: Option<(&Call, Level)>,
        asked_at: Time,
        now: Time,
    ) {
        let reserved = |check: &Check| if check.is_reserved() { check.cost } else { 0.0 };
        let before = reserved(check);
        let Some((call, level)) = answered else {
            self.link.without_ledger(rule, check, now);
            self.reserve_quota(rule, check, now);
            return self.meter(check, reserved(check) - before, now);
        };
        self.hear(call, level, before, now);
        // The ledger has taken the request's time as it is, so it needs no correction.
        if let Some(terms) = &mut check.terms {
            terms.offset.get_or_insert_default();
        }
        check.judge_quota_by(level, rule, limit, asked_at);
        check.payment = Payment::None;
        if let Some(cost) = level.charged {
            check.cost = cost;
            check.payment = Payment::ReservedInLedger;
            check.bucket.charge(check.allowance, cost, asked_at);
        } else if check.over.is_none() {
            check.over = Some(Reason::Reserved);
            check.wait = Span::SECOND;
        }
    }

    /// Tells the ledger of a request that was admitted without asking it.
    pub(crate) fn bill_reservation(&mut self, rule: &Rule, check: &Check, now: Time) {
        let Some(terms) = &check.terms else { return };
        let held = if terms.is_held { check.cost } else { 0.0 };
        self.bill(check.digest, terms, (check.cost, held), rule.mode() == Mode::Exact, now);
    }

    /// Tells the ledger that a reservation is settled, at this much more than it was.
    pub(crate) fn bill_difference(&mut self, rule: &Rule, check: &Check, more: Tokens, now: Time) {
        let Some(terms) = &check.terms else { return };
        let held = if terms.is_held { -check.cost } else { 0.0 };
        self.bill(check.digest, terms, (more, held), rule.mode() == Mode::Exact, now);
    }

    /// Corrects what was billed to `real`. All that is gathered for the key is then due.
    pub(crate) fn rebill(&mut self, billed: Billed, real: Tokens, now: Time) {
        let Billed { digest, cost, terms } = billed;
        self.add_unheard(self.meter_key(digest, terms.limit.period), &terms, real - cost, now);
        self.bill(digest, &terms, (real - cost, 0.0), true, now);
        if let Some(outbox) = self.link.outbox(shard(digest)) {
            outbox.flush_at = outbox.flush_at.and(Some(now));
        }
    }

    fn bill(
        &mut self,
        digest: u64,
        terms: &Terms,
        (cost, held): (Tokens, Tokens),
        is_urgent: bool,
        now: Time,
    ) {
        if self.link.is_absent || cost == 0.0 && held == 0.0 {
            return;
        }
        let first_offset = self.link.clock.first_offset;
        let corrected = first_offset.filter(|_| terms.offset.is_none()).map(|by| terms.shifted(by));
        let terms = corrected.as_ref().unwrap_or(terms);
        let age = now.since(*self.link.gathering_since.get_or_insert(now));
        let wait = (age * PART_OF_AGE).max(SHORTEST_GATHERING).min(LONGEST_GATHERING);

        let Some(outbox) = self.link.outbox(shard(digest)) else { return };
        outbox.flush_at.get_or_insert(now + wait);
        let must_wait = outbox.breaker.is_down() || first_offset.is_none();
        let gathering = outbox.gathering(digest, terms);
        gathering.add(terms, cost, held);
        gathering.is_due |= is_urgent;
        if must_wait {
            gathering.make_room();
        }
    }
}
