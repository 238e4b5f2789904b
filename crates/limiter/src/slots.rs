//! Concurrency: how many requests each client has in flight on this isolate.

use crate::{Check, Reason};
use rltbe_engine::Span;
use std::collections::HashMap;

/// By the client's hash, so that a client has one count across a rule's tiers.
#[derive(Default)]
pub(crate) struct Slots(HashMap<u64, u32>);

impl Slots {
    /// Refuses a client that has `most` requests in flight already.
    pub fn judge(&self, most: u32, check: &mut Check) {
        let taken = self.0.get(&check.hash).copied().unwrap_or(0);
        check.free_slots = most.saturating_sub(taken);
        if check.free_slots == 0 && check.over.is_none() {
            check.over = Some(Reason::Busy);
            check.wait = Span::SECOND;
        }
    }

    pub fn take(&mut self, check: &mut Check) {
        *self.0.entry(check.hash).or_default() += 1;
        check.holds_slot = true;
        check.free_slots = check.free_slots.saturating_sub(1);
    }

    /// Does nothing if the check holds no slot.
    pub fn free(&mut self, check: &mut Check) {
        if !std::mem::take(&mut check.holds_slot) {
            return;
        }
        check.free_slots += 1;
        match self.0.get_mut(&check.hash) {
            Some(taken) if *taken > 1 => *taken -= 1,
            _ => drop(self.0.remove(&check.hash)),
        }
    }
}
