//! Synced rates: an isolate reports samples of what it admits, and takes the ledger's level back.

use super::link::Link;
use super::outbox::Entry as Posted;
use crate::table::{Entry, Priority, Table};
use crate::{Check, Limiter};
use rltbe_engine::{Allowance, Bucket, Rate, Span, Time, Tokens};
use rltbe_ledger::calls::{self, Action, Level, RateLimit, Report};
use rltbe_rules::Limit;

/// A synced key is reported in steps of this part of its burst.
const STEP: f64 = 0.1;
/// The ledger holds this many bursts for a synced key, because sampled reports arrive in lumps.
pub(crate) const LEDGER_BURSTS: f64 = 1.5;
/// After a debt, an isolate stays wary for as long as this many bursts take to arrive.
const WARY_BURSTS: f64 = 10.0;
/// A key that is new to an isolate may be deep in debt elsewhere, so the isolate asks at once, as
/// often as this allows. That matters most just after it starts, and costs little later.
const INTRODUCTIONS: Allowance = Allowance { rate: Rate::new(1.0, Span::secs(10.0)), burst: 8.0 };

pub(super) struct SyncedKeys {
    keys: Table<Synced>,
    introductions: Bucket,
}

struct Synced {
    at: Time,
    /// The cost still to be admitted before the next report. It starts anywhere within a step, so
    /// that an isolate which admits less than a step reports one with just that probability.
    to_next: Tokens,
    /// Admitted since the last report was sent.
    unreported: Tokens,
    wary_until: Time,
}

impl Entry for Synced {
    fn last_seen(&self) -> Time {
        self.at
    }
}

fn step(allowance: Allowance) -> Tokens {
    (allowance.burst * STEP).max(1.0).min(allowance.burst)
}

pub(super) fn synced_limit(limit: &Limit) -> RateLimit {
    let burst = limit.allowance.burst * LEDGER_BURSTS;
    RateLimit::new(Allowance { burst, ..limit.allowance }, None)
}

impl SyncedKeys {
    pub fn new(keys: usize) -> Self {
        Self { keys: Table::new(keys), introductions: Bucket::full(INTRODUCTIONS, Time::ZERO) }
    }

    pub fn resize(&mut self, keys: usize) {
        self.keys.resize(keys);
    }

    pub fn reset(&mut self, key: u64) {
        if let Some(slot) = self.keys.get_mut(key) {
            slot.value.wary_until = Time::ZERO;
        }
    }
}

impl Link {
    /// What a synced key may hold here: one step while it is known to run into debt.
    pub fn capacity(&self, key: u64, limit: &Limit, now: Time) -> Tokens {
        let wary = self.synced.keys.get(key).is_some_and(|synced| now < synced.wary_until);
        if wary { step(limit.allowance) } else { limit.allowance.burst }
    }

    /// Counts what a synced key was admitted, and reports each step that it completes.
    pub fn spend(
        &mut self,
        limit: &Limit,
        check: &Check,
        cost: Tokens,
        random: &mut fastrand::Rng,
        now: Time,
    ) {
        if self.is_down(check.digest) {
            return;
        }
        let SyncedKeys { keys, introductions } = &mut self.synced;
        let step = step(limit.allowance);
        let introduces =
            introductions.holds(INTRODUCTIONS, 1.0, now) && keys.get(check.key).is_none();
        let new = || Synced {
            at: now,
            to_next: step * (1.0 - random.f64()),
            unreported: 0.0,
            wary_until: Time::ZERO,
        };
        let Some(slot) = keys.get_or_insert(check.key, now, new) else { return };
        let synced = &mut slot.value;
        synced.at = now;
        synced.to_next = synced.to_next.min(step) - cost;
        synced.unreported += cost;
        slot.priority = Priority::new(synced.wary_until, false);
        if synced.to_next <= 0.0 {
            let completed = step * (1.0 + (-synced.to_next / step).floor());
            synced.to_next += completed;
            synced.unreported = 0.0;
            self.post_synced(limit, check, Action::Report(Report::of(completed)), now);
        } else if introduces {
            introductions.charge(INTRODUCTIONS, 1.0, now);
            self.post_synced(limit, check, Action::Read, now);
        }
    }

    /// Charges or refunds a synced key at once, and not in steps.
    pub fn tell(&mut self, limit: &Limit, check: &Check, cost: Tokens, now: Time) {
        if !self.is_down(check.digest) {
            self.post_synced(limit, check, Action::Report(Report::of(cost)), now);
        }
    }

    /// Nothing is reported to a ledger that is down, so a query must show that it is back.
    pub(super) fn probe(&mut self, limit: &Limit, check: &Check, now: Time) {
        let breaker = self.breaker(check.digest);
        if breaker.is_down() && breaker.may_call(now) {
            self.post_synced(limit, check, Action::Read, now);
        }
    }

    fn post_synced(&mut self, limit: &Limit, check: &Check, action: Action, now: Time) {
        let call = self.call(check, calls::Limit::Rate(synced_limit(limit)), action, now);
        if let Some(outbox) = self.outbox(call.shard()) {
            outbox.post(Posted { call, synced: Some((limit.allowance, now)) });
        }
    }
}

impl Limiter {
    /// Takes the ledger's level for a synced key, as it was after a call that was made at `sent`.
    pub(super) fn hear_synced(
        &mut self,
        digest: u64,
        level: Level,
        (allowance, sent): (Allowance, Time),
        now: Time,
    ) {
        let key = self.local_key(digest);
        let Some(slot) = self.link.synced.keys.get_mut(key) else { return };
        let synced = &mut slot.value;

        let left = level.found - level.charged.unwrap_or(0.0);
        synced.wary_until = if left < 0.0 {
            now + allowance.rate.time_for(WARY_BURSTS * allowance.burst - left)
        } else {
            Time::ZERO
        };
        slot.priority = Priority::new(synced.wary_until, left < 0.0);
        let level = left + allowance.rate.over(now.since(sent)) - synced.unreported;
        if let Some(slot) =
            self.keys.get_mut(key).filter(|slot| level < slot.value.bucket.level(allowance, now))
        {
            slot.value.bucket.set(allowance, level, now);
            slot.priority =
                Priority::new(now + allowance.rate.time_for(allowance.burst - level), level < 1.0);
        }
    }
}
