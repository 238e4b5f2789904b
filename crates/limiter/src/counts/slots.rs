//! Concurrency: how many requests each client has in flight on this isolate.

use super::{Payment, Reservation};
use crate::{Budget, Reason};
use rltbe_engine::Span;
use rltbe_rules::ClientId;
use std::collections::HashMap;

/// By client, so that it has one count across a rule's tiers.
#[derive(Default)]
pub(crate) struct Slots(HashMap<ClientId, u32>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotCheck {
    most: u32,
    free: u32,
    pub is_held: bool,
}

impl SlotCheck {
    pub fn new(most: u32) -> Self {
        Self { most, free: 0, is_held: false }
    }

    pub fn budget(&self, reservation: &Reservation) -> Budget {
        Budget {
            burst: self.most.into(),
            remaining: self.free.into(),
            is_quota: false,
            debt: 0.0,
            until_full: reservation.wait,
            until_next: reservation.wait,
        }
    }
}

impl Slots {
    pub fn judge(&self, reservation: &mut Reservation, check: &mut SlotCheck) {
        let taken = self.0.get(&reservation.client).copied().unwrap_or(0);
        check.free = check.most.saturating_sub(taken);
        if check.free == 0 && reservation.over.is_none() {
            reservation.deny(Reason::Busy, Span::SECOND);
            reservation.payment = Payment::None;
        }
    }

    pub fn take(&mut self, client: ClientId, check: &mut SlotCheck) {
        *self.0.entry(client).or_default() += 1;
        check.is_held = true;
        check.free = check.free.saturating_sub(1);
    }

    /// Does nothing if the check holds no slot.
    pub fn free(&mut self, client: ClientId, check: &mut SlotCheck) {
        if !check.is_held {
            return;
        }
        check.is_held = false;
        check.free += 1;
        match self.0.get_mut(&client) {
            Some(taken) if *taken > 1 => *taken -= 1,
            _ => drop(self.0.remove(&client)),
        }
    }
}
