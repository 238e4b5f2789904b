//! Whether the cache gives back what is written to it. A write that fails says nothing, so only reads can tell.

use super::HeadCount;
use rltbe_engine::{Span, Time};

/// A fault takes this many reads in a row that show none of this isolate's writes.
const LEAST_MISSES: u32 = 3;
/// Reads that find no entry at all must go on for this long, since a first write may be slow to show.
const EMPTY_FOR: Span = Span::secs(1.0);
/// How far behind the hints may be. Beats are at most four seconds apart.
pub const STALE: Span = Span::secs(15.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheFault {
    StoresNothing,
    /// It has an entry, and takes no overwrites.
    Stale,
}

#[derive(Default)]
pub struct CacheWatch {
    last_beat: Option<Time>,
    /// When this isolate made the first write that no read has caught up with.
    unseen_write: Time,
    /// The reads since then.
    misses: u32,
    /// The last read that caught up.
    worked_at: Option<Time>,
    lag: Span,
    fault: Option<CacheFault>,
}

impl CacheWatch {
    /// Takes the time at which the entry that was read had been written, if there was one. A write follows.
    pub(super) fn note_beat(&mut self, written_at: Option<Time>, now: Time) {
        let last_beat = self.last_beat.replace(now);
        let has_caught_up = last_beat.is_some() && written_at >= Some(self.unseen_write);
        if has_caught_up {
            *self = Self { worked_at: Some(now), ..Self::after_write(now) };
        } else if last_beat.is_none_or(|last| now.since(last) >= HeadCount::LIFETIME) {
            // The entry may have run out meanwhile, so this read says nothing.
            *self = Self { fault: self.fault, ..Self::after_write(now) };
        } else {
            self.misses = self.misses.saturating_add(1);
            self.lag = now.since(self.unseen_write);
            let (fault, patience) = match written_at {
                None => (CacheFault::StoresNothing, EMPTY_FOR),
                Some(_) => (CacheFault::Stale, STALE),
            };
            if self.misses >= LEAST_MISSES && self.lag >= patience {
                self.fault = Some(fault);
            }
        }
    }

    fn after_write(now: Time) -> Self {
        Self { last_beat: Some(now), unseen_write: now, ..Self::default() }
    }

    #[inline]
    pub fn fault(&self) -> Option<CacheFault> {
        self.fault
    }

    /// Whether a recent beat has shown that the cache works, or that it does not.
    pub fn is_known(&self, now: Time) -> bool {
        let shown_at = if self.fault.is_some() { self.last_beat } else { self.worked_at };
        shown_at.is_some_and(|at| now.since(at) < STALE)
    }

    /// How far the cache was behind this isolate's writes at the last beat. `None` before the first.
    pub fn lag(&self) -> Option<Span> {
        self.last_beat.map(|_| self.lag)
    }
}
