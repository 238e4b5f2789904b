//! Instants as ISO 8601.

use chrono::{DateTime, Datelike, Timelike};
use rltbe_engine::Time;
use std::fmt;

/// The last second of the year 9999, beyond which clients' parsers give up.
const LAST: u64 = 253_402_300_799;

/// Whole seconds since 1970, shown as `2026-10-05T12:30:00Z`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn at_or_after(time: Time) -> Self {
        Self(time.since(Time::ZERO).whole_secs().min(LAST))
    }

    pub fn at_or_before(time: Time) -> Self {
        Self((time.since(Time::ZERO).as_secs() as u64).min(LAST))
    }

    /// Most responses have one of these, and this is quicker than a format string.
    pub(super) fn push_to(self, text: &mut String) {
        let time = DateTime::from_timestamp_secs(self.0 as i64).unwrap_or_default().naive_utc();
        let year = time.year().unsigned_abs();
        let pairs = [
            (year / 100, ""),
            (year % 100, "-"),
            (time.month(), "-"),
            (time.day(), "T"),
            (time.hour(), ":"),
            (time.minute(), ":"),
            (time.second(), "Z"),
        ];
        for (pair, then) in pairs {
            text.extend([pair / 10, pair % 10].map(|digit| char::from(b'0' + (digit % 10) as u8)));
            text.push_str(then);
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut text = String::new();
        self.push_to(&mut text);
        f.pad(&text)
    }
}
