//! One rule.

use super::{Cost, Count};
use crate::value::{Amount, Duration, Fraction, Frequency, List, Name};
use crate::{KeyPart, Match};

section! {
    #[serde(expecting = "a rule, such as { \"name\": \"api\", \"rate\": \"100/s\" }")]
    pub struct Rule {
        /// Shown to clients and in metrics. Levels are kept across changes for as long as the name is.
        pub name: Name,
        /// How fast tokens arrive. Required, unless `concurrency` stands in its place.
        pub rate: Option<Frequency>,
        /// How many tokens the bucket holds. Default: the count in `rate`, at least 1.
        pub burst: Option<Amount>,
        /// What tells clients apart. Default: ip. With [] all share one bucket.
        #[serde(default = "by_address")]
        pub key: List<KeyPart>,
        #[serde(default)]
        pub missing: Missing,
        /// The requests that this rule applies to. Default: all.
        #[serde(default, rename = "match")]
        pub when: Match,
        /// The first that matches replaces `rate` and `burst`, and has a bucket of its own.
        #[serde(default)]
        pub tiers: List<Tier>,
        #[serde(default)]
        pub cost: Cost,
        pub count: Option<Count>,
        /// The most requests in flight for one key, on each isolate.
        pub concurrency: Option<u32>,
        pub delay: Option<Delay>,
        pub backoff: Option<Backoff>,
        pub adaptive: Option<Adaptive>,
        #[serde(default)]
        pub action: Action,
        /// The status of a refusal. Default: 429.
        pub status: Option<u16>,
        /// Rules that name the same bucket share the tokens used.
        pub bucket: Option<Name>,
        #[serde(default)]
        pub mode: Mode,
        #[serde(default)]
        pub on_ledger_error: OnLedgerError,
    }

    #[serde(expecting = "a tier, with a name, a match and a rate")]
    pub struct Tier {
        pub name: Name,
        #[serde(rename = "match")]
        pub when: Match,
        pub rate: Frequency,
        /// Default: the count in this tier's `rate`, at least 1.
        pub burst: Option<Amount>,
    }

    /// What to do when a part of the key is absent or empty.
    #[derive(Copy, Default)]
    pub enum Missing {
        /// The client's address stands in.
        #[default]
        Ip,
        /// The rule does not apply.
        Skip,
        /// The request gets a 400.
        Reject,
    }

    /// What happens to a request over the limit.
    #[derive(Copy, Default)]
    pub enum Action {
        #[default]
        Refuse,
        /// It is counted and reported, and the client sees nothing.
        Shadow,
        /// It is forwarded with the header RLTBE-Degraded.
        Degrade,
    }

    /// How the limit holds across isolates.
    #[derive(Copy, Default)]
    pub enum Mode {
        /// Each isolate estimates what the key uses elsewhere. Nothing is shared.
        #[default]
        Estimated,
        /// Isolates report samples to the ledger, after the response.
        Synced,
        /// The ledger decides, and the request waits for it.
        Exact,
    }

    /// What a synced or exact rule does while the ledger does not answer.
    #[derive(Copy, Default)]
    pub enum OnLedgerError {
        /// It acts as an estimated rule.
        #[default]
        Estimate,
        Allow,
        /// It refuses with a 503.
        Refuse,
    }

    /// Requests wait for their tokens, in order, instead of being refused.
    #[derive(Copy)]
    #[serde(expecting = "a delay, such as { \"max\": \"2s\" }")]
    pub struct Delay {
        /// A request that would wait longer is refused.
        pub max: Duration,
    }

    /// A key that keeps retrying early, at over twice its rate, waits twice as long each time.
    #[derive(Copy)]
    #[serde(expecting = "a backoff, such as { \"base\": \"1s\", \"max\": \"5min\" }")]
    pub struct Backoff {
        /// The first wait. Default: 1s.
        pub base: Option<Duration>,
        /// The longest wait. Default: 5min, or `base` if that is longer.
        pub max: Option<Duration>,
    }

    /// The rate falls while the origin answers 5xx or 429 or is slow, and then recovers.
    #[derive(Copy)]
    #[serde(expecting = "settings, such as { \"min\": 0.2, \"latency\": \"500ms\" }")]
    pub struct Adaptive {
        /// The least part of the rate that is kept. Default: 0.2.
        pub min: Option<Fraction>,
        /// An answer that takes longer to start counts as a failure.
        pub latency: Option<Duration>,
    }
}

fn by_address() -> List<KeyPart> {
    List(vec![KeyPart::IP])
}

impl Rule {
    /// A limit per address, with every other field at its default.
    pub fn new(name: Name, rate: Frequency) -> Self {
        Self {
            name,
            rate: Some(rate),
            burst: None,
            key: by_address(),
            missing: Missing::default(),
            when: Match::default(),
            tiers: List::default(),
            cost: Cost::default(),
            count: None,
            concurrency: None,
            delay: None,
            backoff: None,
            adaptive: None,
            action: Action::default(),
            status: None,
            bucket: None,
            mode: Mode::default(),
            on_ledger_error: OnLedgerError::default(),
        }
    }

    /// Whether the charge is a reservation, which the response corrects.
    #[inline]
    pub fn settles(&self) -> bool {
        self.count.is_some() || matches!(self.cost, Cost::Settled { .. })
    }

    /// Whether one stranger can spend the tokens of another, who need share no secret or address.
    pub fn strangers_share_key(&self) -> bool {
        !self.key.iter().any(KeyPart::is_personal)
    }
}

impl Backoff {
    pub fn base(self) -> Duration {
        let second = Duration(rltbe_engine::Span::SECOND);
        self.base.unwrap_or(Duration(second.0.min(self.max.unwrap_or(second).0)))
    }

    pub fn max(self) -> Duration {
        self.max.unwrap_or(Duration(self.base().0.max(rltbe_engine::Span::secs(300.0))))
    }
}

impl Adaptive {
    pub fn min(self) -> f64 {
        self.min.map_or(0.2, |min| min.0)
    }
}
