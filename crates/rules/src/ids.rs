//! The numbers by which rules, clients and buckets are known. Each is a keyed hash, so it gives
//! away nothing of what it names. The ledger stores all four.

use serde::{Deserialize, Serialize};
use std::fmt;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub u64);

        /// Sixteen hexadecimal digits, as it is shown and stored.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

id! {
    /// A rule. It comes from the rule's `id` or name, so it stays the same when the file changes.
    RuleId
}

id! {
    /// A set of buckets, one for each client: those of a rule, of a tier, or of rules that share a `bucket`.
    LimitId
}

id! {
    /// One client under one rule, in whichever tier. Operators know it as the `hash`.
    ClientId
}

id! {
    /// One client's bucket in one set.
    BucketId
}

impl RuleId {
    /// The set that a rule has when it has no tier and shares no bucket.
    pub fn own_limit(self) -> LimitId {
        LimitId(self.0)
    }
}

impl ClientId {
    /// Its bucket in the rule's [own set](RuleId::own_limit). A quota is always counted there.
    pub fn own_bucket(self) -> BucketId {
        BucketId(self.0)
    }
}
