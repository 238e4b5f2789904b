//! One key in this isolate: what it has done since the last beat.

use super::heavy::{Heavy, Item, Terms, fading};
use super::{LEAST_ISOLATES, ON_TIME, Use};
use crate::counts::RateCheck;
use crate::table::Entry;
use rltbe_engine::{Allowance, Span, Time, Tokens};

/// What the fleet's bucket holds on top of the burst, in time at the rate, since news comes in lumps.
const SLACK: Span = Span::secs(3.0);
/// The same for the evidence, which needs only to allow for the isolates' clocks.
const TOLERANCE: Span = Span::millis(500.0);
/// Debt is remembered up to this much of the rate, and one request for each isolate.
const DEBT: Span = Span::secs(10.0);
/// Demand is averaged over this long, or over as long as the limit takes to allow ten requests.
const LEAST_MEMORY: Span = Span::secs(3.0);
const REQUESTS_REMEMBERED: f64 = 10.0;
/// Spending this part of a burst can bring the next beat forward.
const STEP: f64 = 0.1;
/// Such a beat waits this long for each isolate that sees the key, so that writes seldom collide.
const PAUSE_EACH: Span = Span::millis(20.0);
/// The others hear within this long that a reservation which they know of has settled.
pub const SETTLED_WITHIN: Span = Span::secs(1.0);

/// A key's limit, as the fleet applies it.
#[derive(Clone, Copy, Default)]
pub struct Limit {
    rule: u16,
    pub allowance: Allowance,
    longest_delay: Span,
}

#[derive(Default)]
pub struct Local {
    pub hash: u64,
    /// Its place among the summary's keys, if it is one of them.
    pub heavy: Option<u16>,
    limit: Limit,
    last_seen: Time,
    /// The cost of its larger requests.
    pub grain: Tokens,
    /// Since the last beat, starting at `news_from`.
    pub spent: Tokens,
    pub asked: Tokens,
    opened: Tokens,
    is_suspected: bool,
    news_from: Time,
    /// This isolate's part of the summary's demand, and how that fades.
    pub demand: f32,
    memory: f32,
    /// At the last beat, the cache had it as this isolate's alone.
    pub is_alone: bool,
    /// It was suspected at the last beat, and the summary had no room for it.
    pub is_left_out: bool,
}

impl Entry for Local {
    fn last_seen(&self) -> Time {
        self.last_seen
    }
}

impl Limit {
    #[inline]
    pub fn of(check: &RateCheck) -> Self {
        let rule = check.rule_id.0 as u16;
        Self { rule, allowance: check.whole, longest_delay: check.longest_delay }
    }

    /// What the fleet's bucket holds.
    #[inline]
    pub fn capacity(self) -> Tokens {
        self.allowance.burst + self.allowance.rate.over(SLACK)
    }

    /// The excess above which a key is over its limit.
    #[inline]
    pub fn threshold(self) -> Tokens {
        self.allowance.burst + self.allowance.rate.over(self.longest_delay + TOLERANCE)
    }
}

impl Local {
    pub fn new(hash: u64, heavy: Option<u16>) -> Self {
        Self { hash, heavy, ..Self::default() }
    }

    #[inline]
    pub fn note(&mut self, check: &RateCheck, Use { asked, spent, opened }: Use, now: Time) {
        // What was within a larger burst says nothing about a smaller one.
        if check.whole.burst < self.limit.allowance.burst {
            self.asked = 0.0;
            self.spent = 0.0;
        }
        self.limit = Limit::of(check);
        self.last_seen = now;
        if !self.has_news() {
            self.news_from = now;
        }
        self.asked += asked;
        self.spent += spent;
        self.opened += opened;
        self.is_suspected |= check.is_suspected;
        self.grain = (asked * (1.0 - check.cut)).max(0.9 * self.grain);
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.asked != 0.0 || self.spent != 0.0 || self.opened != 0.0
    }

    #[inline]
    pub fn memory(&self) -> Span {
        self.limit.allowance.rate.time_for(REQUESTS_REMEMBERED * self.grain).max(LEAST_MEMORY)
    }

    /// How many requests across the fleet one request here stands for. A client that has just moved here
    /// has asked for more since the last beat than the summary shows.
    #[inline]
    pub fn multiple(here: Option<&Self>, key: &Heavy, isolates: f64) -> f64 {
        let own = here.map_or(0.0, |here| here.asked.max(here.demand.into()));
        (f64::from(key.demand) / own).min(isolates.max(LEAST_ISOLATES)).max(1.0)
    }

    #[inline]
    fn step(&self) -> Tokens {
        (STEP * self.limit.allowance.burst).max(1.0)
    }

    /// Most reservations are soon settled, so they are no reason to hurry.
    #[inline]
    fn less_open(&self, tokens: Tokens) -> Tokens {
        tokens - self.opened.max(0.0)
    }

    /// Whether a reservation that the summary has as open has since been settled.
    #[inline]
    pub fn has_settled(&self) -> bool {
        self.heavy.is_some() && self.opened < 0.0
    }

    /// For a key that no other isolate is known to see: whether they should hear of it now.
    #[inline]
    pub fn is_due(&self) -> bool {
        let spent = self.less_open(self.spent);
        match self.heavy {
            None => spent >= self.step(),
            Some(_) if self.is_alone => {
                spent >= self.step() + self.limit.allowance.rate.over(ON_TIME)
            }
            // One more read will show whether it is here alone.
            Some(_) => self.less_open(self.asked) >= self.step(),
        }
    }

    /// For a key that others see too, in a summary of this `age`: the pause before the next beat, if its bucket is low.
    #[inline]
    pub fn pause_if_low(&self, key: &Heavy, age: Span, isolates: f64) -> Option<Span> {
        let Allowance { rate, burst } = self.limit.allowance;
        let multiple = Self::multiple(Some(self), key, isolates);
        let spent =
            multiple * if key.is_convicted() { self.spent } else { self.less_open(self.spent) };
        let is_low = key.used + spent - rate.over(age) > burst / 2.0;
        (is_low && spent >= self.step()).then_some(PAUSE_EACH * multiple)
    }

    /// Ends the stretch since the last beat, and says what happened in it.
    pub fn take_news(&mut self, elapsed: Span, isolates: f64, now: Time) -> Item {
        let Limit { rule, allowance, longest_delay } = self.limit;
        let terms = Terms {
            rule,
            per_second: allowance.rate.over(Span::SECOND) as f32,
            burst: allowance.burst as f32,
            threshold: self.limit.threshold() as f32,
            // An isolate whose write of a refund is lost may have no later beat to mend that.
            most_in_doubt: (allowance.burst + isolates * self.grain) as f32,
            memory: self.memory().as_secs() as f32,
        };
        let debt = allowance.rate.over(DEBT + longest_delay) + isolates * self.grain;
        let at = now.min(self.news_from + ON_TIME);
        let news = Item {
            hash: self.hash,
            terms,
            spent: std::mem::take(&mut self.spent),
            asked: std::mem::take(&mut self.asked),
            opened: std::mem::take(&mut self.opened),
            most_used: 2.0 * self.limit.capacity() + debt,
            is_suspected: std::mem::take(&mut self.is_suspected),
            from: self.news_from,
            at,
        };
        self.demand *= fading(elapsed, self.memory.max(LEAST_MEMORY.as_secs() as f32));
        self.demand += news.asked as f32 * fading(now.since(at), terms.memory);
        self.demand = self.demand.max(0.0);
        self.memory = terms.memory;
        news
    }
}
