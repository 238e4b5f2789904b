//! How far the samples of a `synced` key may overstate what it has used.
//!
//! An isolate reports in steps, so each one that has reported may be ahead by up to a step. That adds up
//! when many isolates each see a little of a client. The client gets the benefit of the doubt until even
//! that is spent. From then on it is known to be over its limit, and owes all that was reported.

use crate::calls::Sampling;
use rltbe_engine::Tokens;
use serde::{Deserialize, Serialize};

/// Standard errors allowed for.
const SURETY: f64 = 3.0;

/// It starts afresh whenever the key's bucket is full.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Doubt {
    /// A bit for each isolate that has reported. Many share a bit.
    senders: u64,
    tokens: Tokens,
    is_over: bool,
}

impl Doubt {
    pub fn tokens(self) -> Tokens {
        self.tokens
    }

    pub fn note_sample(&mut self, sender: u64, Sampling { step, allowed_for }: Sampling) {
        if self.is_over {
            return;
        }
        self.senders |= 1 << (sender % 64);
        // As many senders as would most likely leave this many bits clear.
        let clear = f64::from(self.senders.count_zeros()).max(0.25);
        let senders = 64.0 * (64.0 / clear).ln();
        let steps = senders.min(SURETY * senders.sqrt()) + 1.0;
        self.tokens = (steps * step - allowed_for).max(0.0);
    }

    /// Takes the bucket's level after a charge.
    pub fn note_level(&mut self, level: Tokens) {
        if level + self.tokens < 0.0 {
            *self = Self { is_over: true, ..Self::default() };
        }
    }
}
