//! A quota, as it applies to one request.

use crate::Check;
use rltbe_engine::{Span, Time, Tokens};
use rltbe_ledger::calls::{QuotaLimit, Stamp, Window};
use rltbe_rules::Limit;
use rltbe_rules::file::Rule;
use serde::{Deserialize, Serialize};

/// Its times are the ledger's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub limit: QuotaLimit,
    /// The period that holds the request, as far as the isolate knows.
    pub window: Window,
    /// Tells the ledger on which side of a reset the request is.
    pub stamp: Stamp,
    /// How far the ledger's clock was ahead. `None` if the isolate had yet to hear it.
    pub offset: Option<Span>,
    /// The cost is a guess, so the request may have less if less is left.
    pub is_guess: bool,
    /// The cost is a reservation, which others may wait for.
    pub is_held: bool,
    pub is_exempt: bool,
}

/// All that is needed to correct what a quota has billed.
#[derive(Serialize, Deserialize)]
pub(crate) struct Billed {
    pub digest: u64,
    pub cost: Tokens,
    pub terms: Terms,
}

impl Terms {
    /// `None` unless the limit is a quota. Its times are set when it is judged.
    pub fn new(rule: &Rule, limit: &Limit, reset: u64, is_exempt: bool) -> Option<Box<Self>> {
        let quota = limit.quota?;
        let limit = QuotaLimit {
            rule: limit.owner,
            count: quota.count,
            period: quota.period,
            first_day: 1,
            keep: rule.keep.map_or(quota.period.usual_keep(), |keep| keep.0),
            label: None,
            at: Time::ZERO,
        };
        Some(Box::new(Self {
            limit,
            window: Window { start: Time::ZERO, end: Time::ZERO, share: 1.0 },
            stamp: Stamp { reset, at: Time::ZERO },
            offset: None,
            is_guess: false,
            is_held: false,
            is_exempt,
        }))
    }

    /// What this period allows.
    pub fn quota(&self) -> Tokens {
        self.window.part_of(self.limit.count)
    }

    /// The same, with the request's time moved by this much.
    pub fn shifted(&self, offset: Span) -> Self {
        let mut shifted = self.clone();
        shifted.limit.at = self.limit.at + offset;
        shifted.stamp.at = self.stamp.at + offset;
        shifted
    }

    /// The end of the period, by the isolate's clock.
    pub fn local_end(&self) -> Time {
        self.window.end - self.offset.unwrap_or_default()
    }
}

impl Billed {
    pub fn of(check: &Check) -> Option<Self> {
        Some(Self { digest: check.digest, cost: check.cost, terms: *check.terms.clone()? })
    }
}
