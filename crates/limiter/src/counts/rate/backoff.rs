//! Backoff: longer and longer waits for a key that will not wait.

use super::RateCheck;
use crate::Reason;
use crate::counts::{Authority, Reservation};
use crate::ids::LocalKey;
use crate::table::{Entry, Priority, Table};
use rltbe_engine::{Allowance, Bucket, Span, Time, Tokens};
use rltbe_rules::file::Backoff;

/// Requests that arrive this soon after a refusal were sent before it was received.
const IN_FLIGHT: Span = Span::millis(500.0);
/// A key is only punished above this many times its rate, which spares an office that is a little over.
const TOLERATED_RATES: f64 = 2.0;
/// A burst above that rate is put down to chance, and at least this many requests.
const TOLERATED_REQUESTS: f64 = 8.0;
/// A wait is up to this much longer than its turn says, so that clients do not return together.
const JITTER: f64 = 0.25;

/// The keys that have been refused under a rule with `backoff`.
pub(super) struct Bans {
    keys: Table<Strikes>,
    random: fastrand::Rng,
}

/// Kept for a key from its first refusal.
struct Strikes {
    /// Drained by every request, counted in requests, and refilled at the tolerated rate.
    tolerance: Bucket,
    /// When the key was given its present wait, and when that ends.
    told_at: Time,
    until: Time,
    count: u8,
    /// The wait is a punishment, and not only the time until the next token.
    is_banned: bool,
}

impl Entry for Strikes {
    fn last_seen(&self) -> Time {
        self.tolerance.at
    }
}

impl Bans {
    pub fn new(seed: u64) -> Self {
        Self { keys: Table::default(), random: fastrand::Rng::with_seed(seed) }
    }

    pub fn resize(&mut self, keys: usize) {
        self.keys.resize(keys);
    }

    pub fn evictions(&self) -> u64 {
        self.keys.evictions()
    }

    /// Refuses a key that is banned, whatever its bucket holds.
    pub fn enforce(&self, reservation: &mut Reservation, check: &RateCheck, now: Time) {
        if let Some(strikes) = self.keys.get(key_of(reservation, check)) {
            strikes.enforce(reservation, now);
        }
    }

    pub fn pardon(&mut self, reservation: &Reservation, check: &RateCheck) {
        if let Some(slot) = self.keys.get_mut(key_of(reservation, check)) {
            let strikes = &mut slot.value;
            strikes.until = strikes.told_at;
            strikes.count = 0;
            strikes.is_banned = false;
            strikes.tolerance.level = f64::MAX;
        }
    }

    /// Takes a request that has been decided, and bans its key if that keeps retrying early.
    pub fn note_attempt(
        &mut self,
        backoff: Backoff,
        reservation: &mut Reservation,
        check: &RateCheck,
        now: Time,
    ) {
        // A request that costs nothing says nothing about the pace of those that do.
        if reservation.cost == 0.0 {
            return;
        }
        let is_refused = matches!(reservation.over, Some(Reason::Spent | Reason::Backoff));
        let tolerated = tolerated_pace(check.allowance, reservation.cost);
        let slot = if is_refused {
            self.keys
                .get_or_insert(key_of(reservation, check), now, || Strikes::new(tolerated, now))
        } else {
            self.keys.get_mut(key_of(reservation, check))
        };
        let Some(slot) = slot else { return };
        let strikes = &mut slot.value;

        let tolerance_left = strikes.tolerance.level(tolerated, now) - 1.0;
        strikes.tolerance.set(tolerated, tolerance_left.max(0.0), now);
        if now > strikes.forgiven_at() {
            strikes.count = 0;
        }
        if !is_refused {
            return;
        }
        if now >= strikes.until {
            // The key waited, or has not been asked to. Retry-After counts whole seconds.
            strikes.told_at = now;
            strikes.until = now + Span::secs(reservation.wait.whole_secs().max(1) as f64);
            strikes.is_banned = false;
        } else if tolerance_left < 0.0 && now.since(strikes.told_at) > IN_FLIGHT {
            strikes.ban(backoff, &mut self.random, now);
            strikes.enforce(reservation, now);
        }
        slot.priority = Priority::new(strikes.forgiven_at(), strikes.is_banned);
    }
}

/// Each rule has its own strikes, even if it shares its bucket.
fn key_of(reservation: &Reservation, check: &RateCheck) -> LocalKey {
    reservation.key.with(check.rule_id.0)
}

/// How fast a key may send, in requests, before it is punished.
fn tolerated_pace(Allowance { rate, burst }: Allowance, cost: Tokens) -> Allowance {
    let at_once = burst.max(rate.over(IN_FLIGHT)) / cost;
    Allowance { rate: rate * (TOLERATED_RATES / cost), burst: at_once.max(TOLERATED_REQUESTS) }
}

impl Strikes {
    fn new(tolerated: Allowance, now: Time) -> Self {
        let tolerance = Bucket::full(tolerated, now);
        Self { tolerance, told_at: now, until: now, count: 0, is_banned: false }
    }

    fn enforce(&self, reservation: &mut Reservation, now: Time) {
        if self.is_banned && now < self.until && reservation.over != Some(Reason::TooCostly) {
            let for_tokens = if reservation.over.is_some() { reservation.wait } else { Span::ZERO };
            reservation.deny(Reason::Backoff, for_tokens.max(self.until - now));
            reservation.authority = Authority::Isolate;
        }
    }

    /// Each ban is twice as long as the last.
    fn ban(&mut self, backoff: Backoff, random: &mut fastrand::Rng, now: Time) {
        let doublings = f64::from(1u32 << self.count.min(31));
        let length = backoff.base().0 * (doublings * (1.0 + JITTER * random.f64()));
        // At the top the jitter goes downward, so that it still spreads clients and `max` holds.
        let longest = backoff.max().0 * (1.0 - JITTER * random.f64());
        let end = now + length.min(longest.max(backoff.base().0));
        self.until = if self.is_banned { self.until.max(end) } else { end };
        self.told_at = now;
        self.count = self.count.saturating_add(1);
        self.is_banned = true;
    }

    /// A key that stays out of trouble for as long again as its last wait starts afresh.
    fn forgiven_at(&self) -> Time {
        self.until + self.until.since(self.told_at)
    }
}
