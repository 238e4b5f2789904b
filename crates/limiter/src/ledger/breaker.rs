//! Leaves a failing ledger alone, for longer each time, apart from one call to see if it is back.

use rltbe_engine::{Span, Time};
use rltbe_ledger::TIMEOUT;

/// They must come in a row.
const FAILURES_UNTIL_DOWN: u32 = 3;
const FIRST_PAUSE: Span = Span::SECOND;
const LONGEST_PAUSE: Span = Span::secs(30.0);

#[derive(Clone, Copy, Default)]
pub(super) struct Breaker {
    failures: u32,
    pause: Span,
    retry_at: Time,
    probing: bool,
}

impl Breaker {
    pub fn is_down(&self) -> bool {
        self.failures >= FAILURES_UNTIL_DOWN
    }

    pub fn may_call(&self, now: Time) -> bool {
        !self.is_down() || now >= self.retry_at
    }

    /// Whether it has been so long since the ledger could have been tried that it may well be back.
    pub fn is_stale(&self, now: Time) -> bool {
        self.is_down() && now.since(self.retry_at) > LONGEST_PAUSE
    }

    /// Whether it is down, and that is recent news.
    pub fn is_known_down(&self, now: Time) -> bool {
        self.is_down() && !self.is_stale(now)
    }

    pub fn until_retry(&self, now: Time) -> Span {
        self.retry_at.since(now)
    }

    /// A ledger that may well be back counts as up again, until one more call fails.
    pub fn calling(&mut self, now: Time) {
        if self.is_stale(now) {
            self.failures = FAILURES_UNTIL_DOWN - 1;
        } else if self.is_down() {
            self.retry_at = now + TIMEOUT;
            self.probing = true;
        }
    }

    /// `jitter` is from 0 to 1.
    pub fn note(&mut self, answered: bool, jitter: f64, now: Time) {
        if answered {
            *self = Self::default();
            return;
        }
        self.failures = self.failures.saturating_add(1);
        // Calls that were already under way fail together, and are one failure.
        if self.failures == FAILURES_UNTIL_DOWN || std::mem::take(&mut self.probing) {
            self.pause = (self.pause * 2.0).max(FIRST_PAUSE).min(LONGEST_PAUSE);
            self.retry_at = now + self.pause * (0.5 + jitter / 2.0);
        }
    }
}
