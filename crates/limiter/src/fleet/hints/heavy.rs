//! One key across the fleet, and the news that changes it.

use super::ON_TIME;
use super::evidence::Evidence;
use rltbe_engine::{Span, Time, Tokens};
use serde::{Deserialize, Serialize};

/// A key is dropped once its bucket is full and its demand has faded to this part of its limit.
const FORGOTTEN: f32 = 0.005;
/// A suspected key ranks above any that is within its limit, and below any that is over.
const SUSPECTED: f32 = 1.5;

/// A key's limit. It travels with the key, so that any isolate can bring the key up to date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Tells one rule from another.
    pub rule: u16,
    pub per_second: f32,
    pub burst: f32,
    /// An excess above this would have emptied an exact bucket.
    pub threshold: f32,
    /// Open reservations may have been refunded since, so up to this much of them convicts nobody.
    pub most_in_doubt: f32,
    /// Demand fades by a factor of e in this many seconds.
    pub memory: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heavy {
    pub hash: u64,
    pub terms: Terms,
    /// Tokens spent, and not yet made up for by the rate.
    pub used: Tokens,
    /// Tokens asked for lately, whether allowed or not.
    pub demand: f32,
    evidence: Evidence,
    /// Tokens reserved for requests that have yet to settle.
    open: f32,
    /// The isolate that all its news has come from, if there is just one.
    pub only_isolate: Option<u32>,
    /// Some isolate has refused it, or estimates that it is over its limit.
    is_suspected: bool,
}

/// What one key did in one isolate between two beats. A refund is negative.
#[derive(Clone, Copy)]
pub struct Item {
    pub hash: u64,
    pub terms: Terms,
    pub spent: Tokens,
    pub asked: Tokens,
    pub opened: Tokens,
    /// Debt beyond this is forgiven.
    pub most_used: Tokens,
    pub is_suspected: bool,
    /// None of it happened before this.
    pub from: Time,
    /// Most of it had happened by then.
    pub at: Time,
}

/// What is left after `elapsed`, of a demand with this `memory`.
pub fn fading(elapsed: Span, memory: f32) -> f32 {
    (-elapsed.as_secs() as f32 / memory).exp()
}

impl Terms {
    /// A demand, in multiples of the limit.
    #[inline]
    pub fn load(&self, demand: f32) -> f32 {
        demand / (self.per_second * self.memory)
    }
}

impl Heavy {
    /// A key that is about to take its first news.
    pub fn new(news: &Item, isolate: u32, now: Time) -> Self {
        Self {
            hash: news.hash,
            terms: news.terms,
            used: 0.0,
            demand: 0.0,
            evidence: Evidence::none(now),
            open: 0.0,
            only_isolate: Some(isolate),
            is_suspected: false,
        }
    }

    fn load(&self) -> f32 {
        self.terms.load(self.demand)
    }

    #[inline]
    fn in_doubt(&self) -> Tokens {
        self.open.min(self.terms.most_in_doubt).into()
    }

    #[inline]
    fn is_above(&self, threshold: Tokens) -> bool {
        self.evidence.excess - self.in_doubt() > threshold
    }

    #[inline]
    pub fn is_convicted(&self) -> bool {
        self.is_above(self.terms.threshold.into())
    }

    /// The most that an exact bucket could have left, or `None` if the key is over its limit. The rule at hand
    /// may have a higher `threshold` than the one that last had news.
    #[inline]
    pub fn most_left(&self, threshold: Tokens) -> Option<Tokens> {
        let threshold = threshold.max(self.terms.threshold.into());
        let left = threshold - self.evidence.excess + f64::from(self.open);
        (!self.is_above(threshold)).then_some(left)
    }

    pub fn advance(&mut self, elapsed: Span, now: Time) {
        let per_second = f64::from(self.terms.per_second);
        self.used = (self.used - per_second * elapsed.as_secs()).max(0.0);
        self.demand *= fading(elapsed, self.terms.memory);
        self.evidence.advance(per_second, elapsed, now);
        self.is_suspected &= self.load() > 1.0;
    }

    pub fn add(&mut self, news: &Item, isolate: u32, now: Time) {
        // A client that kept to a larger burst must not find itself in debt under a smaller one.
        let lowered_by = f64::from(self.terms.burst - news.terms.burst);
        if lowered_by > 0.0 && !self.is_convicted() {
            self.used = (self.used - lowered_by).max(0.0);
            self.evidence.excess -= lowered_by;
        }
        let Terms { per_second, memory, .. } = news.terms;
        self.terms = news.terms;

        // The rate has made up for some of what was spent long ago.
        let late = now.since(news.at);
        let weight = (ON_TIME.as_secs().max(memory.into()) / late.as_secs()).min(1.0);
        self.used = (self.used + news.spent * weight).min(news.most_used).max(0.0);
        self.demand = (self.demand + news.asked as f32 * fading(late, memory)).max(0.0);
        self.evidence.add(news.asked, news.from, per_second.into(), now);
        self.open = (self.open + news.opened as f32).max(0.0);
        self.evidence.excess = self.evidence.excess.min(news.most_used + self.in_doubt());
        self.only_isolate = self.only_isolate.filter(|only| *only == isolate);
        self.is_suspected |= news.is_suspected;
    }

    /// Its claim to a place in the summary. Keys within their limits rank by how much of a burst they have used.
    pub fn rank(&self, now: Time) -> f32 {
        let Terms { per_second, threshold, .. } = self.terms;
        if self.is_convicted() && self.load() > 1.0 {
            1.0 + self.load()
        } else if self.is_suspected {
            SUSPECTED
        } else {
            self.evidence.progress(threshold.into(), per_second.into(), now) as f32
        }
    }

    pub fn is_worth_keeping(&self) -> bool {
        self.is_sound() && (self.load() >= FORGOTTEN || self.evidence.excess > 0.0)
    }

    pub fn is_sound(&self) -> bool {
        let Terms { per_second, burst, threshold, most_in_doubt, memory, .. } = self.terms;
        let is_amount = |number: f32| (0.0..f32::INFINITY).contains(&number);
        [per_second, burst, threshold, most_in_doubt, memory].into_iter().all(is_amount)
            && [self.used as f32, self.demand, self.open, self.load()].into_iter().all(is_amount)
            && self.evidence.excess.is_finite()
    }
}
