//! Limits the guessing of credentials.
//!
//! A refused request is charged to no rule. If that held for made-up credentials too, anyone could
//! guess keys, and cause lookups, without end. So such a request is still charged to the rules that
//! need no credential.

use crate::decide::{Key, refuses};
use crate::{Check, Decision, Limiter, Reason, ResponseHead};
use rltbe_engine::Time;
use rltbe_rules::file::Rule;

fn limits_guesses(rule: &Rule, check: &Check) -> bool {
    rule.quota.is_none()
        && !check.over.is_some_and(Reason::has_no_bucket)
        && !rule.needs_credential()
}

impl Decision {
    fn keep_limits_on_guesses(&mut self) {
        let Some(rules) = &self.rules else { return };
        self.checks.retain(|check| {
            let limit = rules.limits().get(check.limit);
            limit.is_some_and(|limit| limits_guesses(rules.rule(limit.rule), check))
        });
        self.rejection = None;
    }

    /// For a request with a wrong credential: the limits that it must still be charged to, as a selection
    /// that is yet to be decided. `None` if one of them refuses it already, and that becomes its refusal.
    pub fn charge_for_guess(&mut self) -> Option<Self> {
        if self.checks().any(|(rule, _, check)| limits_guesses(rule, check) && refuses(rule, check))
        {
            let is_blocked = self.checks.iter().any(|check| check.over == Some(Reason::Blocked));
            let block = self.rejection.take_if(|_| is_blocked);
            self.keep_limits_on_guesses();
            self.rejection = block;
            return None;
        }
        let mut charge = self.clone();
        charge.keep_limits_on_guesses();
        for check in &mut charge.checks {
            let Check { limit, own_limit, digest, hash, key, hinted, cost, .. } = *check;
            *check =
                Check { limit, own_limit, digest, hash, key, hinted, cost, ..Check::default() };
        }
        Some(charge)
    }
}

/// Tokens that a request holds during its lookup, so that others which arrive meanwhile find them gone.
pub struct Hold(Decision);

impl Limiter {
    /// Settles the charge for a guess as if the origin had answered with `status`. That says nothing of the
    /// origin's health.
    pub fn settle_guess(&mut self, charge: &mut Decision, status: u16, now: Time) {
        charge.answered = true;
        self.responded(charge, &ResponseHead { status, header: &|_| None }, now);
        self.ended(charge, None, now);
    }

    /// `selected` is the part of a selection that could be made without the lookup.
    pub fn hold(&mut self, selected: &Decision, now: Time) -> Hold {
        let mut held = selected.clone();
        held.keep_limits_on_guesses();
        self.judge(&mut held, now);
        self.charge_locally(&mut held, 1.0, now);
        Hold(held)
    }

    pub fn release_hold(&mut self, Hold(mut held): Hold, now: Time) {
        self.charge_locally(&mut held, -1.0, now);
    }

    /// Charges each check's cost this many times, to this isolate's buckets alone.
    fn charge_locally(&mut self, held: &mut Decision, times: f64, now: Time) {
        for check in held.checks.iter_mut().filter(|check| check.is_reserved()) {
            if let Some(slot) = self.keys.get_or_insert(check.key, now, || Key::new(check, now)) {
                slot.value.charge(check, times * check.cost, now);
            }
        }
    }
}
