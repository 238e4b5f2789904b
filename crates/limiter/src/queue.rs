//! The places for delayed requests, which all of an isolate's keys share.

use crate::Decision;
use rltbe_engine::{Span, Time};
use std::collections::{BTreeMap, HashMap};

const PLACES: usize = 2000;

#[derive(Default)]
pub(crate) struct Queue {
    /// The keys that each request waits under, by the millisecond at which it goes on and a serial number.
    places: BTreeMap<(u64, u64), Vec<u64>>,
    taken_by: HashMap<u64, usize>,
    serial: u64,
}

impl Decision {
    pub(crate) fn waiting_keys(&self) -> Vec<u64> {
        let waiting = self.checks.iter().filter(|it| it.wait > Span::ZERO && it.over.is_none());
        let mut keys: Vec<u64> = waiting.map(|check| check.key).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }
}

impl Queue {
    /// A key may hold as many places as it leaves free, so no key can take more than half.
    pub fn has_room(&self, key: u64) -> bool {
        self.taken_by.get(&key).unwrap_or(&0) + self.places.len() < PLACES
    }

    pub fn hold(&mut self, until: Time, keys: Vec<u64>) {
        for key in &keys {
            *self.taken_by.entry(*key).or_default() += 1;
        }
        self.serial += 1;
        self.places.insert((until.as_millis() as u64, self.serial), keys);
    }

    pub fn leave(&mut self, until: Time, keys: &[u64]) {
        let millis = until.as_millis() as u64;
        let mut due = self.places.range((millis, 0)..(millis + 1, 0));
        if let Some((&place, _)) = due.find(|(_, held)| *held == keys) {
            self.free(place);
        }
    }

    #[inline]
    pub fn release(&mut self, now: Time) {
        while let Some((&place, _)) = self.places.first_key_value()
            && place.0 <= now.as_millis() as u64
        {
            self.free(place);
        }
    }

    fn free(&mut self, place: (u64, u64)) {
        for key in self.places.remove(&place).unwrap_or_default() {
            if let Some(others @ 1..) = self.taken_by.remove(&key).map(|taken| taken - 1) {
                self.taken_by.insert(key, others);
            }
        }
    }
}
