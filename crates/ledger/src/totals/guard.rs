//! The guard of a change to the rules. It lives with the fleet's totals, so one place decides.

use super::{Bin, History};
use rltbe_engine::{Span, Time};
use serde::{Deserialize, Serialize};

/// How far the refused share may rise.
const MARGIN: f64 = 0.05;
/// What the share was is taken over this long before the change.
const BEFORE: Span = Span::secs(300.0);
/// The share is judged for stretches of at least a bin's length and this many requests.
const LEAST_REQUESTS: u64 = 20;
const STRETCHES_IN_A_ROW: u32 = 3;
/// An isolate that is told to undo the change has this long, and then another is told.
const TURN: Span = Span::secs(15.0);
const GIVE_UP_AFTER: Span = Span::secs(600.0);

/// The change that is guarded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Watch {
    pub revision: u64,
    /// That of its rules, in case two changes were given one number.
    pub fingerprint: String,
    pub until: Time,
}

/// An order to one isolate, with the refused share before the change and since.
#[derive(Clone, Serialize, Deserialize)]
pub struct Undo {
    pub watch: Watch,
    pub shares: (f64, f64),
}

#[derive(Serialize, Deserialize)]
pub struct Guard {
    undo: Undo,
    began: Time,
    /// When the stretch began, and its requests: those refused, and all.
    stretch: (Time, u64, u64),
    too_high: u32,
    next_turn: Time,
}

fn requests<'a>(bins: impl Iterator<Item = &'a Bin>) -> (u64, u64) {
    let tallies = bins.map(|bin| (bin.tally.refused, bin.tally.allowed));
    tallies.fold((0, 0), |(refused, all), (more, allowed)| (refused + more, all + more + allowed))
}

fn share((refused, all): (u64, u64)) -> f64 {
    refused as f64 / all.max(1) as f64
}

impl Guard {
    pub fn new(watch: Watch, history: &History, now: Time) -> Self {
        let recent = history.bins().iter().filter(|bin| now.since(bin.at) <= BEFORE);
        let undo = Undo { watch, shares: (share(requests(recent)), 0.0) };
        let (began, stretch) = (Bin::start(now), (now, 0, 0));
        Self { undo, began, stretch, too_high: 0, next_turn: Time::ZERO }
    }

    pub fn watch(&self) -> Watch {
        self.undo.watch.clone()
    }

    fn has_tripped(&self) -> bool {
        self.too_high >= STRETCHES_IN_A_ROW
    }

    pub fn is_over(&self, now: Time) -> bool {
        let grace = if self.has_tripped() { GIVE_UP_AFTER } else { Span::ZERO };
        now > self.undo.watch.until + grace
    }

    /// Takes a batch of counts. Gives an order if its isolate is to undo the change.
    pub fn count(&mut self, batch: &History, now: Time) -> Option<Undo> {
        if !self.has_tripped() {
            let (refused, all) = requests(batch.bins().iter().filter(|bin| bin.at >= self.began));
            let (start, refused, all) =
                (self.stretch.0, self.stretch.1 + refused, self.stretch.2 + all);
            self.stretch = (start, refused, all);
            if all >= LEAST_REQUESTS && now - start >= Bin::LENGTH {
                let (before, since) = (self.undo.shares.0, share((refused, all)));
                self.too_high = if since > before + MARGIN { self.too_high + 1 } else { 0 };
                (self.undo.shares.1, self.stretch) = (since, (now, 0, 0));
            }
        }
        let is_turn = self.has_tripped() && now >= self.next_turn;
        if is_turn {
            self.next_turn = now + TURN;
        }
        is_turn.then(|| self.undo.clone())
    }
}
