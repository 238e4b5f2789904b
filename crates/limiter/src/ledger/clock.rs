//! The ledger's time, as an isolate reckons it. Periods, resets and overrides go by that time, so that
//! a host whose own clock is wrong still counts in the right period.

use rltbe_engine::{Span, Time};

/// A smaller error is left alone, so that good clocks give whole seconds.
const TOLERATED: Span = Span::millis(500.0);

#[derive(Default)]
pub(crate) struct Clock {
    /// How far the ledger is ahead.
    pub offset: Span,
    /// The offset that the first reply showed. Whatever was dated before then is wrong by that much.
    pub first_offset: Option<Span>,
}

impl Clock {
    /// Takes the time in a reply, which the ledger made between `sent` and `received`.
    pub fn note(&mut self, ledger_time: Time, sent: Time, received: Time) {
        let least = ledger_time - received;
        let most = ledger_time - sent;
        if self.offset < least - TOLERATED || self.offset > most + TOLERATED {
            self.offset = Span::millis(((least + most).as_millis() / 2.0).round());
        }
        self.first_offset.get_or_insert(self.offset);
    }
}
