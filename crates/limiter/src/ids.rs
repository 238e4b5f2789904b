//! The secrets from which an isolate makes its ids, and the two kinds of id that stay out of the ledger.

use rltbe_rules::value::Period;
use rltbe_rules::{BucketId, Secret};

/// Where a bucket or a count is kept in this isolate's tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocalKey(pub u64);

/// What hints call a bucket. It is the same in every isolate, even where they share no secret.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct HintKey(pub u64);

/// Any pass lets its holder try secrets without asking anyone, so a shorter one signs none.
pub const SHORTEST_PASS_SECRET: usize = 24;

pub(crate) struct Secrets {
    /// This isolate's alone.
    pub own: Secret,
    /// `RLTBE_SECRET`.
    pub shared: Option<Secret>,
    /// Made from `RLTBE_SECRET`, if that is long enough.
    pub for_passes: Option<Secret>,
    /// What hints are hashed with when no secret is shared.
    pub public: Secret,
    /// Random and odd.
    multiplier: u64,
}

impl LocalKey {
    /// A key for something that belongs with this one, and must be kept apart from it.
    #[inline]
    pub fn with(self, difference: u64) -> Self {
        Self(self.0 ^ difference)
    }
}

impl Secrets {
    pub fn new(seed: &[u8]) -> Self {
        let own = Secret::new(seed);
        let multiplier = own.hash(0, b"multiplier") | 1;
        Self { own, shared: None, for_passes: None, public: Secret::new(&[]), multiplier }
    }

    /// For clients and buckets. Without a shared secret their ids differ between isolates, so that the
    /// log gives nothing away.
    #[inline]
    pub fn for_ids(&self) -> Secret {
        self.shared.unwrap_or(self.own)
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.shared.map(Secret::fingerprint)
    }

    /// Whoever knows the shared secret still cannot aim at one chain of this isolate's table. A chain is
    /// chosen by the high bits, which a random odd multiplier spreads for any keys that do not depend on it.
    #[inline]
    pub fn local_key(&self, bucket: BucketId) -> LocalKey {
        LocalKey(bucket.0.wrapping_mul(self.multiplier))
    }

    /// Counts by the day and by the month are different things, even under one rule's name.
    pub fn quota_key(&self, bucket: BucketId, period: Period) -> LocalKey {
        self.local_key(bucket).with(period as u64)
    }
}
