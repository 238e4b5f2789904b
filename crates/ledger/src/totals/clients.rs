//! A sample of the clients of a stretch of time, for telling how many of them were refused.
//!
//! It keeps those with the smallest hashes. So samples from any number of isolates add up to a fair
//! one of the whole, in which a client counts once however much it sends and wherever.

use serde::{Deserialize, Serialize};

const SAMPLE: usize = 128;
const REFUSED: u32 = 1;

/// In order. The lowest bit of each hash says whether that client was ever refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clients(Vec<u32>);

impl Clients {
    #[inline]
    pub fn note(&mut self, hash: u64, was_refused: bool) {
        let client = hash as u32 & !REFUSED;
        let place = self.0.partition_point(|known| *known < client);
        match self.0.get_mut(place) {
            Some(known) if *known & !REFUSED == client => *known |= u32::from(was_refused),
            _ if place < SAMPLE => {
                self.0.truncate(SAMPLE - 1);
                self.0.insert(place, client | u32::from(was_refused));
            }
            _ => {}
        }
    }

    pub fn add(&mut self, other: &Self) {
        for &client in &other.0 {
            self.note(client.into(), client & REFUSED != 0);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many of the sample were refused, and how large it is.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.0.iter().filter(|client| *client & REFUSED != 0).count(), self.0.len())
    }

    /// Whether there may have been more clients than it holds.
    pub(super) fn is_partial(&self) -> bool {
        self.0.len() >= SAMPLE
    }
}
