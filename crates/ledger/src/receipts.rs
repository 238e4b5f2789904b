//! What has become of each sender's calls, so that each counts once however often it comes.
//!
//! Every message says which calls its sender is done with. Their receipts are dropped, and the *floor*
//! that is left in their place turns away any copy that is still on its way.

use rltbe_engine::Tokens;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The receipts that an object keeps in memory are in two generations of at most this size.
const MOST_RECENT: usize = 32_768;

/// Names one call.
#[derive(Clone, Copy)]
pub struct CallId {
    pub sender: u64,
    /// As in [`Calls`](crate::calls::Calls).
    pub floor: u64,
    pub number: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Nothing, for a call that was refused or undone.
    pub charged: Option<Tokens>,
    /// The version of the key's last reset when it was charged.
    pub reset: u64,
}

/// By sender: its floor, and its receipts by number.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipts(BTreeMap<u64, (u64, BTreeMap<u64, Receipt>)>);

impl Receipts {
    /// A call below the floor has nothing left to undo, as if it had been refused.
    pub fn find(&self, id: CallId) -> Option<Receipt> {
        let (floor, open) = self.0.get(&id.sender)?;
        if id.number < *floor { Some(Receipt::default()) } else { open.get(&id.number).copied() }
    }

    /// Returns how many entries that added, or took away.
    pub fn keep(&mut self, id: CallId, receipt: Receipt) -> isize {
        let before = self.0.get(&id.sender).map_or(0, |(_, open)| open.len());
        let (floor, open) = self.0.entry(id.sender).or_default();
        *floor = id.floor.max(*floor);
        *open = open.split_off(floor);
        open.insert(id.number, receipt);
        open.len() as isize - before as isize
    }

    /// How many receipts there are, which is at least one for each sender.
    pub fn len(&self) -> usize {
        self.0.values().map(|(_, open)| open.len()).sum()
    }
}

/// Receipts that are not worth a row: those of rates, and of questions that were refused. An object
/// that restarts forgets them. It then takes a repeated call for a new one, and finds nothing to undo.
#[derive(Default)]
pub struct Recent {
    newer: Receipts,
    newer_len: usize,
    older: Receipts,
}

impl Recent {
    pub fn find(&self, id: CallId) -> Option<Receipt> {
        self.newer.find(id).or_else(|| self.older.find(id))
    }

    pub fn keep(&mut self, id: CallId, charged: Option<Tokens>) {
        if self.newer_len >= MOST_RECENT {
            self.older = std::mem::take(&mut self.newer);
            self.newer_len = 0;
        }
        let added = self.newer.keep(id, Receipt { charged, reset: 0 });
        self.newer_len = self.newer_len.saturating_add_signed(added);
    }
}
