//! What this isolate has told the others. A write can be lost, or a copy that has it can lose a race
//! later, so each batch is kept for a while and added to any summary that lacks it.

use super::LIFETIME;
use super::heavy::Item;
use super::summary::Summary;
use rltbe_engine::{Span, Time};
use std::collections::VecDeque;

const MOST_ITEMS: usize = 8192;
/// How long a batch is kept once it has been seen in the cache.
const IN_CASE: Span = Span::secs(15.0);

#[derive(Default)]
pub struct News {
    /// Oldest first, each with the number of its batch.
    items: VecDeque<(u32, Item)>,
    batches: u32,
    /// The last batch that a read has shown in the cache.
    confirmed: u32,
}

impl News {
    pub fn add_batch(&mut self, items: Vec<Item>, now: Time) {
        self.batches += u32::from(!items.is_empty());
        self.items.extend(items.into_iter().map(|item| (self.batches, item)));
        self.items.drain(..self.items.len().saturating_sub(MOST_ITEMS));
        let is_old = |(batch, item): &mut (u32, Item)| {
            now.since(item.at) > if *batch <= self.confirmed { IN_CASE } else { LIFETIME }
        };
        while self.items.pop_front_if(is_old).is_some() {}
    }

    pub fn confirm(&mut self, batch: u32) {
        self.confirmed = self.confirmed.max(batch.min(self.batches));
    }

    /// Adds what `summary` lacks. One with no receipt from this isolate may have dropped it for
    /// room, and so gets only what was never seen in the cache.
    pub fn tell(&self, isolate: u32, summary: &mut Summary) {
        let included = summary.receipt(isolate).unwrap_or(self.confirmed);
        let first = self.items.partition_point(|(batch, _)| *batch <= included);
        for (_, news) in self.items.range(first..) {
            summary.add(news, isolate);
        }
        if first < self.items.len() {
            summary.sign(isolate, self.batches);
        }
    }
}
