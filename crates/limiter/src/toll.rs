//! What a request pays for having its credential checked.
//!
//! A refused request is charged to no rule. If that held for made-up credentials too, anyone could
//! cause lookups without end. So such a request still pays the rules that need no credential.

use crate::decide::{Key, refuses};
use crate::{Check, Decision, Limiter, Reason, ResponseHead};
use rltbe_engine::Time;
use rltbe_rules::file::Rule;

fn takes_toll(rule: &Rule, check: &Check) -> bool {
    rule.quota.is_none()
        && !check.over.is_some_and(Reason::has_no_bucket)
        && !rule.needs_credential()
}

impl Decision {
    fn keep_toll(&mut self) {
        let Some(rules) = &self.rules else { return };
        self.checks.retain(|check| {
            let limit = rules.limits().get(check.limit);
            limit.is_some_and(|limit| takes_toll(rules.rule(limit.rule), check))
        });
        self.rejection = None;
    }

    /// For a refused request: the toll, to be decided in its turn. If a rule that takes toll refuses
    /// already, there is none, and that becomes the refusal.
    pub fn toll(&mut self) -> Option<Self> {
        if self.checks().any(|(rule, _, check)| takes_toll(rule, check) && refuses(rule, check)) {
            let is_blocked = self.checks.iter().any(|check| check.over == Some(Reason::Blocked));
            let block = self.rejection.take_if(|_| is_blocked);
            self.keep_toll();
            self.rejection = block;
            return None;
        }
        let mut toll = self.clone();
        toll.keep_toll();
        for check in &mut toll.checks {
            let Check { limit, own_limit, digest, hash, key, hinted, cost, .. } = *check;
            *check =
                Check { limit, own_limit, digest, hash, key, hinted, cost, ..Check::default() };
        }
        Some(toll)
    }
}

/// Tokens that a request holds during its lookup, so that others which arrive meanwhile find them gone.
pub struct Deposit(Decision);

impl Limiter {
    /// Settles a toll as if the origin had answered with `status`, though its health is not judged.
    pub fn answered_in_place(&mut self, toll: &mut Decision, status: u16, now: Time) {
        toll.answered = true;
        self.responded(toll, &ResponseHead { status, header: &|_| None }, now);
        self.ended(toll, None, now);
    }

    /// `selected` is the part of a selection that could be made without the lookup.
    pub fn deposit(&mut self, selected: &Decision, now: Time) -> Deposit {
        let mut deposit = Deposit(selected.clone());
        deposit.0.keep_toll();
        self.judge(&mut deposit.0, now);
        self.move_deposit(&mut deposit, 1.0, now);
        deposit
    }

    pub fn return_deposit(&mut self, mut deposit: Deposit, now: Time) {
        self.move_deposit(&mut deposit, -1.0, now);
    }

    fn move_deposit(&mut self, Deposit(held): &mut Deposit, sign: f64, now: Time) {
        for check in held.checks.iter_mut().filter(|check| check.is_reserved()) {
            if let Some(slot) = self.keys.get_or_insert(check.key, now, || Key::new(check, now)) {
                slot.value.charge(check, sign * check.cost, now);
            }
        }
    }
}
