//! When recurring work is next due. An isolate has no timers, so each request looks.

use rltbe_engine::{Span, Time};

/// It is due at once until it has been set.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    next: Time,
}

impl Schedule {
    pub fn next(self) -> Time {
        self.next
    }

    #[inline]
    pub fn is_due(self, now: Time) -> bool {
        now >= self.next
    }

    pub fn set(&mut self, next: Time) {
        self.next = next;
    }

    /// True if the work is due. The caller must then do it, and it is next due after `pause`.
    #[inline]
    pub fn take_turn(&mut self, pause: Span, now: Time) -> bool {
        let is_due = self.is_due(now);
        if is_due {
            self.next = now + pause;
        }
        is_due
    }
}
