//! What a check counts, and what it knows of that count.

use super::Reservation;
use super::quota::QuotaCheck;
use super::rate::RateCheck;
use super::slots::SlotCheck;
use crate::Budget;
use crate::ids::{LocalKey, Secrets};
use rltbe_engine::{Time, Tokens};
use rltbe_ledger::calls;
use rltbe_rules::file::{Mode, Rule};
use rltbe_rules::{BucketId, Limit, Size};

#[derive(Clone, Debug)]
pub(crate) enum Counted {
    /// With slots, if the rule has `concurrency` too.
    Rate(RateCheck, Option<SlotCheck>),
    Quota(Box<QuotaCheck>),
    Slots(SlotCheck),
    /// The rule blocks.
    Nothing,
}

impl Counted {
    #[inline]
    pub fn new(rule: &Rule, limit: &Limit, bucket: BucketId) -> Self {
        match &limit.size {
            Size::Rate(size) => Self::Rate(
                RateCheck::new(rule, limit, size, bucket),
                rule.concurrency.map(SlotCheck::new),
            ),
            Size::Quota(quota) => Self::Quota(QuotaCheck::new(rule, limit.rule_id, *quota).into()),
            Size::Slots(most) => Self::Slots(SlotCheck::new(*most)),
            Size::Blocked => Self::Nothing,
        }
    }

    /// As it was before it was judged.
    pub fn unjudged(&self) -> Self {
        match self {
            Self::Rate(rate, slots) => Self::Rate(rate.unjudged(), *slots),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn local_key(&self, bucket: BucketId, mode: Mode, secrets: &Secrets) -> LocalKey {
        match self {
            // What an isolate knows of the ledger's level says nothing under another burst.
            Self::Rate(rate, _) if mode == Mode::Exact => {
                secrets.local_key(bucket).with(rate.whole.burst.to_bits())
            }
            Self::Quota(quota) => secrets.quota_key(bucket, quota.terms.limit.period),
            Self::Rate(..) | Self::Slots(_) | Self::Nothing => secrets.local_key(bucket),
        }
    }

    /// Takes the version of the client's last reset, and whether what it is served is forgiven.
    pub fn note_override(&mut self, reset: u64, is_forgiven: bool) {
        match self {
            // Hints of what the client spent before its reset go by another name.
            Self::Rate(rate, _) => rate.hint_key.0 ^= reset,
            Self::Quota(quota) => {
                quota.terms.stamp.reset = reset;
                quota.terms.is_exempt = is_forgiven;
            }
            Self::Slots(_) | Self::Nothing => {}
        }
    }

    /// No response will be seen, so nobody is to wait for this request to settle.
    pub fn expect_no_response(&mut self) {
        match self {
            Self::Quota(quota) => quota.terms.is_held = false,
            Self::Rate(..) | Self::Slots(_) | Self::Nothing => {}
        }
    }

    /// The caller has given the cost, so it is no guess.
    pub fn take_cost_as_known(&mut self) {
        match self {
            Self::Quota(quota) => quota.terms.is_guess = false,
            Self::Rate(..) | Self::Slots(_) | Self::Nothing => {}
        }
    }

    /// The most that a request can cost and still pass.
    #[inline]
    pub fn largest_cost(&self) -> Tokens {
        match self {
            Self::Rate(rate, _) => rate.burst,
            Self::Quota(quota) => quota.terms.limit.count,
            Self::Slots(_) | Self::Nothing => 1.0,
        }
    }

    #[inline]
    pub fn budget(&self, reservation: &Reservation, now: Time) -> Budget {
        match self {
            Self::Rate(rate, _) => rate.budget(reservation, now),
            Self::Quota(quota) => quota.budget(now),
            Self::Slots(slots) => slots.budget(reservation),
            Self::Nothing => Budget::default(),
        }
    }

    /// The limit as the ledger is told it. `None` if it is counted here.
    pub fn ledger_limit(&self, mode: Mode) -> Option<calls::Limit> {
        match (self, mode) {
            (_, Mode::Estimated) | (Self::Slots(_) | Self::Nothing, _) => None,
            (Self::Rate(rate, _), Mode::Synced) => Some(calls::Limit::Rate(rate.synced_limit())),
            (Self::Rate(rate, _), Mode::Exact) => Some(calls::Limit::Rate(rate.exact_limit())),
            (Self::Quota(quota), _) => Some(calls::Limit::Quota(quota.terms.limit.clone().into())),
        }
    }

    /// Whether people bill by it. It then counts just what the origin served, whatever its rule's action.
    #[inline]
    pub fn is_billed(&self) -> bool {
        match self {
            Self::Quota(_) => true,
            Self::Rate(..) | Self::Slots(_) | Self::Nothing => false,
        }
    }

    /// Whether a request pays its cost to it.
    #[inline]
    pub fn has_tokens(&self) -> bool {
        match self {
            Self::Rate(..) | Self::Quota(_) => true,
            Self::Slots(_) | Self::Nothing => false,
        }
    }

    #[inline]
    pub fn holds_slot(&self) -> bool {
        match self {
            Self::Rate(_, Some(slots)) | Self::Slots(slots) => slots.is_held,
            Self::Rate(_, None) | Self::Quota(_) | Self::Nothing => false,
        }
    }

    #[inline]
    pub fn rate(&self) -> Option<&RateCheck> {
        if let Self::Rate(rate, _) = self { Some(rate) } else { None }
    }

    #[inline]
    pub fn rate_mut(&mut self) -> Option<&mut RateCheck> {
        if let Self::Rate(rate, _) = self { Some(rate) } else { None }
    }

    #[inline]
    pub fn quota(&self) -> Option<&QuotaCheck> {
        if let Self::Quota(quota) = self { Some(quota) } else { None }
    }

    #[inline]
    pub fn quota_mut(&mut self) -> Option<&mut QuotaCheck> {
        if let Self::Quota(quota) = self { Some(quota) } else { None }
    }

    #[inline]
    pub fn slots_mut(&mut self) -> Option<&mut SlotCheck> {
        match self {
            Self::Rate(_, slots) => slots.as_mut(),
            Self::Slots(slots) => Some(slots),
            Self::Quota(_) | Self::Nothing => None,
        }
    }
}
