//! Proof that a key has asked for more than one exact bucket would have given it.
//!
//! In any stretch of time, an exact bucket gives at most its burst and what the rate adds. So the fleet
//! keeps one stretch for each key, from some moment until now, and adds only news that is known to
//! lie within it. News that is late or lost can make the excess too small, but never too large.

use super::ON_TIME;
use rltbe_engine::{Span, Time, Tokens};
use serde::{Deserialize, Serialize};

/// The stretch of a quiet key starts this long ago, so that news which is on time falls within it.
const REACH: Span = ON_TIME;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The tokens asked for in the stretch, less those that the rate has added in it.
    pub excess: Tokens,
    since: Time,
}

impl Evidence {
    pub fn none(now: Time) -> Self {
        Self { excess: 0.0, since: now }
    }

    /// Lengthens the stretch by `elapsed`, or starts a new one if that says more.
    pub fn advance(&mut self, per_second: f64, elapsed: Span, now: Time) {
        self.excess -= per_second * elapsed.as_secs();
        let empty = Self { excess: -per_second * REACH.as_secs(), since: now - REACH };
        if self.excess < empty.excess {
            *self = empty;
        }
    }

    /// Adds what was `asked` for at or after `from`. Old news counts only if it is worth the longer stretch.
    pub fn add(&mut self, asked: Tokens, from: Time, per_second: f64, now: Time) {
        let gain = asked - per_second * self.since.since(from).as_secs();
        if asked <= 0.0 {
            self.excess += asked;
        } else if gain > 0.0 || now.since(from) <= REACH {
            *self = Self { excess: self.excess + gain, since: self.since.min(from) };
        }
    }

    /// How far the excess has come towards `threshold`, from 0 to 1.
    pub fn progress(&self, threshold: Tokens, per_second: f64, now: Time) -> f64 {
        let recent = per_second * now.since(self.since).min(REACH).as_secs();
        ((self.excess + recent) / (threshold + per_second * REACH.as_secs())).clamp(0.0, 1.0)
    }
}
