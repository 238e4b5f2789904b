//! Other algorithms, given the same requests. Those with one shared count pay nothing for sharing it.

use rltbe_limiter::{Allowance, Bucket, Time, Tokens};
use rltbe_rules::value::Frequency;
use std::collections::VecDeque;

pub const NAMES: [&str; 6] = [
    "exact bucket",
    "bucket per isolate",
    "even split",
    "fixed window",
    "sliding log",
    "sliding counter",
];

pub struct Baselines {
    allowance: Allowance,
    window: Frequency,
    exact: Option<Bucket>,
    fixed: Windows,
    sliding: Windows,
    log: VecDeque<(Time, Tokens)>,
    logged: Tokens,
}

/// The buckets of the baselines that live in an isolate and die with it.
#[derive(Default)]
pub struct Local {
    whole: Option<Bucket>,
    split: Option<Bucket>,
}

#[derive(Default)]
struct Windows {
    number: f64,
    current: Tokens,
    previous: Tokens,
}

impl Windows {
    /// `position` counts windows; the last one weighs `carry` of the part that still overlaps.
    fn take(&mut self, position: f64, carry: f64, cost: Tokens, most: Tokens) -> bool {
        let number = position.floor();
        if number != self.number {
            *self = Self {
                number,
                current: 0.0,
                previous: if number == self.number + 1.0 { self.current } else { 0.0 },
            };
        }
        let fits = self.current + carry * self.previous * (1.0 - position.fract()) + cost <= most;
        self.current += if fits { cost } else { 0.0 };
        fits
    }
}

pub fn take(bucket: &mut Option<Bucket>, allowance: Allowance, cost: Tokens, now: Time) -> bool {
    let bucket = bucket.get_or_insert(Bucket::full(allowance, now));
    let fits = bucket.holds(allowance, cost.min(allowance.burst), now);
    if fits {
        bucket.charge(allowance, cost, now);
    }
    fits
}

impl Baselines {
    pub fn new(allowance: Allowance, rate: Frequency) -> Self {
        // A window must have room for a whole request.
        let window = Frequency {
            count: rate.count.max(1.0),
            period: rate.period * (1.0 / rate.count).max(1.0),
        };
        Self {
            allowance,
            window,
            exact: None,
            fixed: Windows::default(),
            sliding: Windows::default(),
            log: VecDeque::new(),
            logged: 0.0,
        }
    }

    /// Which of [`NAMES`] admit the request.
    pub fn admit(
        &mut self,
        local: &mut Local,
        isolates: usize,
        cost: Tokens,
        now: Time,
    ) -> [bool; 6] {
        let allowance = self.allowance;
        let Frequency { count, period } = self.window;
        let part = Allowance {
            rate: allowance.rate * (1.0 / isolates as f64),
            burst: (allowance.burst / isolates as f64).max(1.0),
        };
        let position = now.as_millis() / period.as_millis();
        while let Some((_, expired)) = self.log.pop_front_if(|(at, _)| now - *at >= period) {
            self.logged -= expired;
        }
        let logs = self.logged + cost <= count;
        if logs {
            self.log.push_back((now, cost));
            self.logged += cost;
        }
        [
            take(&mut self.exact, allowance, cost, now),
            take(&mut local.whole, allowance, cost, now),
            take(&mut local.split, part, cost, now),
            self.fixed.take(position, 0.0, cost, count),
            logs,
            self.sliding.take(position, 1.0, cost, count),
        ]
    }
}
