//! Evidence, in constant memory, that a key's traffic comes over many connections.

/// A client with no more connections than this to an isolate is never taken to have others.
pub const TRUSTED_CONNECTIONS: u32 = 32;

/// With fewer slots, a few equal connections push each other out and look like a crowd.
const SLOTS: usize = 8;

/// A connection this many times heavier than the crowd is no sample of it.
const HEAVY: f32 = 8.0;

/// A well-mixed hash of what identifies a client's connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Connection(pub u64);

impl Connection {
    fn tag(self) -> u16 {
        self.0 as u16
    }
}

/// Says whether more than [`TRUSTED_CONNECTIONS`] connections were seen in this era or the last.
///
/// Each connection sets one of 96 bits, so the count can be low but never high.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    bits: [u32; 3],
    count: u8,
    crowded_before: bool,
    /// How much of the era has passed, in 65,536ths.
    age: u16,
}

impl Census {
    #[inline]
    pub fn crowded(&self) -> bool {
        self.crowded_before || u32::from(self.count) > TRUSTED_CONNECTIONS
    }

    #[inline]
    pub fn note(&mut self, connection: Connection) {
        let place = ((connection.0 >> 32) * 96) >> 32;
        if let Some(word) = self.bits.get_mut((place / 32) as usize) {
            let bit = 1 << (place % 32);
            self.count += u8::from(*word & bit == 0);
            *word |= bit;
        }
    }

    pub fn age(&mut self, eras: f32) {
        let age = u32::from(self.age).saturating_add((eras * 65536.0) as u32);
        match u16::try_from(age) {
            Ok(age) => self.age = age,
            Err(_) => {
                let crowded_before = eras < 2.0 && u32::from(self.count) > TRUSTED_CONNECTIONS;
                *self = Self { crowded_before, ..Self::default() };
            }
        }
    }
}

/// The cost asked for in all, and by each of the heaviest connections, heaviest first.
///
/// The last slot is a waiting room: its tenant moves up if it outweighs the slot above, and is
/// worn down by other newcomers if it does not.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weights {
    total: f32,
    tags: [u16; SLOTS],
    weights: [f32; SLOTS],
}

impl Weights {
    #[inline]
    pub fn total(&self) -> f32 {
        self.total
    }

    pub fn fade(&mut self, factor: f32) {
        self.total *= factor;
        for weight in self.weights.iter_mut() {
            *weight *= factor;
        }
    }

    /// Adds `cost`, and says whether the connection is one of a crowd.
    #[inline]
    pub fn add(&mut self, connection: Connection, cost: f32) -> bool {
        self.total += cost;
        let tag = connection.tag();
        // Comparing all the tags at once is quicker than a search that stops, which mispredicts.
        let found = self
            .tags
            .iter()
            .rev()
            .fold(1, |found: u32, &known| found << 1 | u32::from(known == tag));
        let mut slot = (found.trailing_zeros() as usize).min(SLOTS - 1);
        let (Some(tenant), Some(weight)) = (self.tags.get_mut(slot), self.weights.get_mut(slot))
        else {
            return false;
        };
        if *tenant == tag {
            *weight += cost;
        } else if *weight > cost {
            *weight -= cost;
            return true;
        } else {
            *tenant = tag;
            *weight = cost;
        }
        let weight = *weight;
        while slot > 0 && self.weights.get(slot - 1).is_some_and(|&above| above < weight) {
            self.tags.swap(slot, slot - 1);
            self.weights.swap(slot, slot - 1);
            slot -= 1;
        }
        let [.., lightest, _] = self.weights;
        lightest > 0.0 && weight < HEAVY * lightest
    }

    /// The relative error of taking these connections as a sample: √(Σx²) ÷ Σx. It is 1 for one
    /// connection and 1/√n for n equal ones. A connection with no slot counts as the lightest with one.
    #[inline]
    pub fn error(&self) -> f32 {
        let [known @ .., _] = &self.weights;
        let [.., lightest] = *known;
        let sum: f32 = known.iter().sum();
        let squares: f32 = known.iter().map(|weight| weight * weight).sum();
        let error = libm::sqrtf(squares + (self.total - sum) * lightest) / self.total;
        if error > 0.0 { error } else { 1.0 }
    }
}
