//! Whether the cache gives back what is written to it. A write that fails says nothing, so only reads can tell.

use super::HeadCount;
use rltbe_engine::{Span, Time};

/// A write should show within this long. Hints that are later hold little in a large fleet.
const PATIENCE: Span = Span::secs(1.0);
/// A fault takes this many reads in a row that lack a write.
const LEAST_MISSES: u32 = 3;
/// What has been found of the cache stands for this long. So one that fails only under load counts as failing.
const FINDING_LASTS: Span = Span::secs(15.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CacheFault {
    StoresNothing,
    /// It has an entry, and overwrites show late or never.
    Late,
    Hangs,
}

#[derive(Default)]
pub struct CacheWatch {
    last_beat: Option<Time>,
    /// When this isolate made the write that it is looking for. Any later one will do.
    awaited: Time,
    /// Since when reads have lacked what they should have had, and how many they were.
    behind_since: Time,
    misses: u32,
    worked_at: Option<Time>,
    fault: Option<(CacheFault, Time)>,
}

impl CacheWatch {
    /// Takes the time at which the entry that was read had been written, if there was one. A write follows.
    pub(super) fn note_beat(&mut self, written_at: Option<Time>, now: Time) {
        let last_beat = self.last_beat.replace(now);
        if last_beat.is_some() && written_at >= Some(self.awaited) {
            self.worked_at = Some(now);
            self.fault.take_if(|(_, found_at)| now.since(*found_at) >= FINDING_LASTS);
            self.start_afresh(now);
        } else if last_beat.is_none_or(|last| now.since(last) >= HeadCount::LIFETIME) {
            // The entry may have run out meanwhile, so this read says nothing.
            self.start_afresh(now);
        } else {
            self.note_miss(written_at.is_some(), now);
        }
    }

    fn start_afresh(&mut self, now: Time) {
        self.awaited = now;
        self.behind_since = now;
        self.misses = 0;
    }

    fn note_miss(&mut self, has_entry: bool, now: Time) {
        if now.since(self.awaited) >= PATIENCE {
            self.awaited = now;
        } else if has_entry {
            return;
        }
        self.misses = self.misses.saturating_add(1);
        if self.misses >= LEAST_MISSES && now.since(self.behind_since) >= PATIENCE {
            let fault = if has_entry { CacheFault::Late } else { CacheFault::StoresNothing };
            self.fault = Some((fault, now));
        }
    }

    /// A read has had no answer by its deadline.
    pub fn note_hang(&mut self, now: Time) {
        self.fault = Some((CacheFault::Hangs, now));
    }

    #[inline]
    pub fn fault(&self) -> Option<CacheFault> {
        self.fault.map(|(fault, _)| fault)
    }

    /// Whether a recent beat has shown that the cache works, or that it does not.
    pub fn is_known(&self, now: Time) -> bool {
        let found_at = self.fault.map(|(_, at)| at).or(self.worked_at);
        found_at.is_some_and(|at| now.since(at) < FINDING_LASTS)
    }

    /// For how long the cache had been behind this isolate's writes, at the last beat. `None` before the first.
    pub fn lag(&self) -> Option<Span> {
        Some(self.last_beat?.since(self.behind_since))
    }
}
