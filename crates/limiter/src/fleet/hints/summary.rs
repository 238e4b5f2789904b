//! What the isolates of one location know together, in the form that passes through the cache.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use rltbe_engine::{Span, Time};
use std::collections::BinaryHeap;

pub const MOST_KEYS: usize = 512;
const MOST_RECEIPTS: usize = 512;
const FORMAT: u32 = 1;
/// A key is dropped once its demand has faded to this part of its limit.
const FORGOTTEN: f32 = 0.005;
/// A summary from further in the future than this comes from no isolate's clock.
const CLOCK_ERROR: Span = Span::secs(30.0);

/// Any copy is whole in itself: its receipts say which news its keys include. So an isolate can
/// build on whichever copy it finds, and no news counts twice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// How many beats have led to this copy. Of two copies, the longer history is the better.
    pub beats: u32,
    pub at: Time,
    /// An isolate, and the last of its batches that is included. The latest writer is last.
    pub receipts: Vec<(u32, u32)>,
    /// In order of hash.
    pub keys: Vec<Heavy>,
}

/// One key across the fleet. It carries its own rate, so any isolate can bring it up to date.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heavy {
    pub hash: u64,
    /// Tokens spent, and not yet made up for by the rate.
    pub used: f32,
    /// Tokens asked for, whether allowed or not. It fades by a factor of e in `memory` seconds.
    pub demand: f32,
    pub per_second: f32,
    pub memory: f32,
}

/// What is left after `elapsed`, of a demand with this `memory`.
pub fn fading(elapsed: Span, memory: f32) -> f32 {
    (-elapsed.as_secs() as f32 / memory).exp()
}

/// Keeps the `most` heaviest items, in their order.
pub fn keep_heaviest<T>(items: &mut Vec<T>, most: usize, load: impl Fn(&T) -> f32) {
    if items.len() > most {
        // No load is negative, so their bits are in the same order as they are.
        let mut ranks = items
            .iter()
            .map(|item| load(item).to_bits())
            .zip(0..)
            .collect::<BinaryHeap<(u32, usize)>>();
        let heaviest_dropped = std::iter::from_fn(|| ranks.pop()).nth(most);
        let mut places = 0..;
        items.retain(|item| Some(load(item).to_bits()).zip(places.next()) > heaviest_dropped);
    }
}

impl Heavy {
    /// The demand, in multiples of the limit.
    pub fn load(&self) -> f32 {
        self.demand / (self.per_second * self.memory)
    }

    fn is_sound(&self) -> bool {
        let is_amount = |number: f32| (0.0..f32::INFINITY).contains(&number);
        [self.used, self.demand, self.per_second, self.memory, self.load()]
            .into_iter()
            .all(is_amount)
    }
}

impl Summary {
    pub fn get(&self, hash: u64) -> Option<&Heavy> {
        self.at_place(self.place_of(hash))
    }

    pub fn place_of(&self, hash: u64) -> Option<u16> {
        self.keys.binary_search_by_key(&hash, |key| key.hash).ok()?.try_into().ok()
    }

    #[inline]
    pub fn at_place(&self, place: Option<u16>) -> Option<&Heavy> {
        self.keys.get(usize::from(place?))
    }

    pub fn entry(&mut self, hash: u64) -> Option<&mut Heavy> {
        let at = self.keys.binary_search_by_key(&hash, |key| key.hash).unwrap_or_else(|at| {
            self.keys.insert(at, Heavy { hash, ..Heavy::default() });
            at
        });
        self.keys.get_mut(at)
    }

    pub fn receipt(&self, isolate: u32) -> Option<u32> {
        self.receipts.iter().find(|(known, _)| *known == isolate).map(|(_, batch)| *batch)
    }

    pub fn sign(&mut self, isolate: u32, batch: u32) {
        self.receipts.retain(|(known, _)| *known != isolate);
        self.receipts.drain(..self.receipts.len().saturating_sub(MOST_RECEIPTS - 1));
        self.receipts.push((isolate, batch));
    }

    /// Refills and fades every key. The summary's clock never goes back.
    pub fn advance(&mut self, now: Time) {
        let elapsed = now.since(self.at);
        for key in &mut self.keys {
            key.used = (key.used - key.per_second * elapsed.as_secs() as f32).max(0.0);
            key.demand *= fading(elapsed, key.memory);
        }
        self.at = self.at.max(now);
        self.beats = self.beats.saturating_add(1);
    }

    /// Drops the keys that have gone quiet, and then the lightest until the rest fit.
    pub fn trim(&mut self) {
        self.keys.retain(|key| key.is_sound() && key.load() >= FORGOTTEN);
        keep_heaviest(&mut self.keys, MOST_KEYS, Heavy::load);
        if self.keys.is_empty() {
            self.receipts.clear();
        }
    }

    /// Base64 of 32-bit little-endian words: the format, `beats`, the time in two, the number of
    /// receipts, two for each receipt, and six for each key.
    pub fn encode(&self) -> String {
        let halves = |number: u64| [number as u32, (number >> 32) as u32];
        let mut words = vec![FORMAT, self.beats];
        words.extend(halves(self.at.as_millis() as u64));
        words.push(self.receipts.len() as u32);
        words.extend(self.receipts.iter().flat_map(|&(isolate, batch)| [isolate, batch]));
        for key in &self.keys {
            words.extend(halves(key.hash));
            words.extend([key.used, key.demand, key.per_second, key.memory].map(f32::to_bits));
        }
        BASE64.encode(words.into_iter().map(u32::to_le_bytes).collect::<Vec<_>>().as_flattened())
    }

    /// `None` for anything that [`Self::encode`] could not have written by `now`.
    pub fn decode(text: &str, now: Time) -> Option<Self> {
        let whole = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let bytes = BASE64.decode(text).ok()?;
        let words: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let (&[FORMAT, beats, low, high, receipts], rest) = words.split_first_chunk()? else {
            return None;
        };
        let (receipts, keys) = rest.split_at_checked((receipts as usize).checked_mul(2)?)?;
        let (keys, []) = keys.as_chunks() else { return None };
        let key = |&[low, high, ref numbers @ ..]: &[u32; 6]| {
            let [used, demand, per_second, memory] = numbers.map(f32::from_bits);
            Heavy { hash: whole(low, high), used, demand, per_second, memory }
        };
        let summary = Self {
            beats,
            at: Time::from_millis(whole(low, high) as f64),
            receipts: receipts
                .as_chunks()
                .0
                .iter()
                .map(|&[isolate, batch]| (isolate, batch))
                .collect(),
            keys: keys.iter().map(key).collect(),
        };
        let is_sound = summary.at <= now + CLOCK_ERROR
            && summary.receipts.len() <= MOST_RECEIPTS
            && summary.keys.len() <= MOST_KEYS
            && summary.keys.is_sorted_by(|a, b| a.hash < b.hash)
            && summary.keys.iter().all(Heavy::is_sound);
        is_sound.then_some(summary)
    }
}
