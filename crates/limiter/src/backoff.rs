//! Backoff: longer and longer waits for a key that will not wait.

use crate::decision::Authority;
use crate::table::{Entry, Priority};
use crate::{Check, Limiter, Reason};
use rltbe_engine::{Allowance, Bucket, Span, Time};
use rltbe_rules::{Limit, file::Backoff};

/// Requests that arrive this soon after a refusal were sent before it was received.
const IN_FLIGHT: Span = Span::millis(500.0);
/// A key is only punished above this many times its rate, which spares an office that is a little over.
const TOLERATED_RATES: f64 = 2.0;
/// A burst above that rate is put down to chance, and at least this many requests.
const TOLERATED_REQUESTS: f64 = 8.0;
/// A wait is up to this much longer than its turn says, so that clients do not return together.
const JITTER: f64 = 0.25;

/// Kept for a key from its first refusal.
pub(crate) struct Strikes {
    /// Drained by every request, counted in requests, and refilled at the tolerated rate.
    patience: Bucket,
    /// When the key was given its present wait, and when that ends.
    told_at: Time,
    until: Time,
    count: u8,
    barred: bool,
}

impl Entry for Strikes {
    fn last_seen(&self) -> Time {
        self.patience.at
    }
}

impl Strikes {
    /// Refuses a key that is serving a wait, whatever its bucket holds.
    pub fn enforce(&self, check: &mut Check, now: Time) {
        if self.barred && now < self.until && check.over != Some(Reason::TooCostly) {
            let for_tokens = if check.over.is_some() { check.wait } else { Span::ZERO };
            (check.over, check.wait) = (Some(Reason::Backoff), for_tokens.max(self.until - now));
            check.authority = Authority::Isolate;
        }
    }

    pub fn pardon(&mut self) {
        (self.until, self.count, self.barred) = (self.told_at, 0, false);
        self.patience.level = f64::MAX;
    }

    /// A key that stays out of trouble for as long again as its last wait starts afresh.
    fn forgiven_at(&self) -> Time {
        self.until + self.until.since(self.told_at)
    }
}

impl Limiter {
    pub(crate) fn note_attempt(
        &mut self,
        backoff: Backoff,
        limit: &Limit,
        check: &mut Check,
        now: Time,
    ) {
        let refused = matches!(check.over, Some(Reason::Spent | Reason::Backoff));
        // A request that costs nothing says nothing about the pace of those that do.
        if check.cost == 0.0 {
            return;
        }
        let lump = check.allowance.burst.max(check.allowance.rate.over(IN_FLIGHT)) / check.cost;
        let allowance = Allowance {
            rate: check.allowance.rate * (TOLERATED_RATES / check.cost),
            burst: lump.max(TOLERATED_REQUESTS),
        };
        let new = || Strikes {
            patience: Bucket::full(allowance, now),
            told_at: now,
            until: now,
            count: 0,
            barred: false,
        };
        let slot = if refused {
            self.strikes.get_or_insert(check.key_for(limit), now, new)
        } else {
            self.strikes.get_mut(check.key_for(limit))
        };
        let Some(slot) = slot else { return };
        let strikes = &mut slot.value;

        let level = strikes.patience.level(allowance, now) - 1.0;
        strikes.patience.set(allowance, level.max(0.0), now);
        if now > strikes.forgiven_at() {
            strikes.count = 0;
        }
        if !refused {
            return;
        }
        if now >= strikes.until {
            // The key waited, or has not been asked to. Retry-After counts whole seconds.
            let told = Span::secs(check.wait.whole_secs().max(1) as f64);
            (strikes.told_at, strikes.until, strikes.barred) = (now, now + told, false);
        } else if level < 0.0 && now.since(strikes.told_at) > IN_FLIGHT {
            let turn = backoff.base().0
                * (f64::from(1u32 << strikes.count.min(31)) * (1.0 + JITTER * self.random.f64()));
            // At the top the jitter goes downward, so that it still spreads clients and `max` holds.
            let most = backoff.max().0 * (1.0 - JITTER * self.random.f64());
            let wait = turn.min(most.max(backoff.base().0));
            let until = if strikes.barred { strikes.until.max(now + wait) } else { now + wait };
            *strikes = Strikes {
                told_at: now,
                until,
                count: strikes.count.saturating_add(1),
                barred: true,
                ..*strikes
            };
            strikes.enforce(check, now);
        }
        slot.priority = Priority::new(strikes.forgiven_at(), strikes.barred);
    }
}
