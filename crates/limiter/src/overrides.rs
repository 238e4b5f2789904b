//! What operators have said about single clients, as an isolate holds it.

use crate::{Check, Limiter};
use rltbe_engine::Time;
use rltbe_ledger::calls::KnownOverrides;
use rltbe_ledger::overrides::{Effect, Standing};
use rltbe_rules::file::Rule;
use rltbe_rules::{Figures, Limit, Size};
use std::cell::OnceCell;
use std::collections::HashMap;

pub(crate) struct Held {
    pub standing: Standing,
    /// Worked out when the key first comes.
    size: OnceCell<Option<Box<Size>>>,
    /// Which of the client's buckets, one for each tier, have been refilled here since its last reset.
    refilled: Vec<u64>,
}

impl Held {
    /// The size that its figures set, if the rule can take it.
    pub fn size(&self, figures: Figures, rule: &Rule) -> Option<&Size> {
        let size = self.size.get_or_init(|| figures.size(&rule.name).ok().map(Box::new));
        size.as_deref().filter(|size| size.fits(rule))
    }
}

#[derive(Default)]
pub struct Overrides {
    by_hash: HashMap<u64, Held>,
    /// Every change up to this version is here.
    pub version: u64,
    /// The ledger's time, by which effects have ended or not.
    pub now: Time,
}

impl Overrides {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    #[inline]
    pub(crate) fn get(&self, hash: u64) -> Option<&Held> {
        if self.is_empty() { None } else { self.by_hash.get(&hash) }
    }

    pub fn has(&self, hash: u64) -> bool {
        self.get(hash).is_some()
    }

    /// The effect that is in force.
    pub(crate) fn effect(&self, held: &Held) -> Option<Effect> {
        let (effect, until) = held.standing.effect?;
        (self.now < until).then_some(effect)
    }

    pub(crate) fn known(&self, hash: u64) -> KnownOverrides {
        let held = self.get(hash);
        let version = held.map(|held| held.standing.version);
        KnownOverrides {
            version: version.unwrap_or(0).max(self.version),
            applied: held.and_then(|held| self.effect(held)).and(version),
        }
    }

    pub fn learn(&mut self, standing: Standing) {
        let known = self.by_hash.get(&standing.hash);
        if known.is_none_or(|known| known.standing.version < standing.version) {
            let of_same_reset = known.filter(|known| known.standing.reset == standing.reset);
            let refilled = of_same_reset.map(|known| known.refilled.clone()).unwrap_or_default();
            self.by_hash.insert(standing.hash, Held { standing, size: OnceCell::new(), refilled });
        }
    }

    /// As [`Self::learn`], from an answer that a poll may have overtaken.
    pub fn learn_late(&mut self, standing: Standing) {
        if standing.version > self.version || self.has(standing.hash) {
            self.learn(standing);
        }
    }

    pub fn retain(&mut self, keeps: &dyn Fn(&Standing) -> bool) {
        self.by_hash.retain(|_, held| keeps(&held.standing));
    }

    /// A size holds its rule's name, which new rules may have changed.
    pub(crate) fn forget_sizes(&mut self) {
        self.by_hash.values_mut().for_each(|held| held.size = OnceCell::new());
    }
}

impl Limiter {
    /// Forgets what this isolate holds against a key that has been reset, once for each reset.
    #[cold]
    pub(crate) fn reset(&mut self, limit: &Limit, check: &Check, now: Time) {
        match self.overrides.by_hash.get_mut(&check.hash) {
            Some(held) if !held.refilled.contains(&check.key) => held.refilled.push(check.key),
            _ => return,
        }
        if let Some(slot) = self.keys.get_mut(check.key) {
            slot.value = crate::decide::Key::full(limit.allowance, now);
        }
        self.bans.pardon(limit, check);
        self.link.reset(check.key);
    }
}
