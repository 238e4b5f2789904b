//! One isolate's limiter. It does no I/O: time and seed are arguments, and calls to the ledger
//! come out as values for the host to carry.
//!
//! A request goes through [`Limiter::decide`] (the modules `select`, then `decide`), is answered
//! from its [`Decision`], and is corrected by [`Limiter::responded`] and [`Limiter::ended`].
//!
//! ```
//! use rltbe_limiter::{Decision, Limiter, Time, rules::{Described, Rules}};
//!
//! let rules = Rules::from_json(r#"{ "rules": { "name": "api", "rate": "1/s" } }"#)?;
//! let (mut limiter, mut decision) = (Limiter::new(rules, b"seed"), Decision::default());
//! let request = Described::new("GET", "/").from("192.0.2.1");
//! let mut ask = || limiter.decide(&request, Time::ZERO, &mut decision).map(|()| decision.allowed());
//! assert_eq!([ask(), ask()], [Ok(true), Ok(false)]);
//! # Ok::<(), rltbe_limiter::rules::Error>(())
//! ```

mod adaptive;
pub mod answer;
mod backoff;
mod decide;
mod decision;
mod guessing;
mod head_count;
pub mod hints;
pub mod ledger;
mod outcome;
pub mod overrides;
mod pages;
mod queue;
mod select;
mod settle;
mod slots;
mod table;

pub use decision::{Budget, Check, Decision, Reason};
pub use guessing::Hold;
pub use head_count::{HeadCount, Peer};
pub use outcome::Outcome;
pub use rltbe_engine::{Allowance, Bucket, Connection, Rate, SLACK, Span, Time, Tokens};
pub use rltbe_meter::Usage;
pub use rltbe_rules as rules;
pub use settle::{Receipt, ResponseHead};

use rltbe_rules::file::Isolates;
use rltbe_rules::{Rules, Secret};
use std::rc::Rc;
use table::Table;

/// Few keys are being punished or synced at once, so those tables are smaller than the main one.
fn side_keys(rules: &Rules) -> usize {
    (rules.max_keys() / 8).min(25_000)
}

pub struct Limiter {
    rules: Rc<Rules>,
    secret: Secret,
    fleet_secret: Option<Secret>,
    /// What hints are hashed with when there is no fleet secret.
    no_secret: Secret,
    random: fastrand::Rng,
    keys: Table<decide::Key>,
    bans: backoff::Bans,
    slots: slots::Slots,
    queue: queue::Queue,
    origin_health: adaptive::OriginHealth,
    link: ledger::Link,
    /// Why there is no ledger, if there is none, in a sentence.
    pub ledger_lack: Option<String>,
    pub overrides: overrides::Overrides,
    pub head_count: HeadCount,
    pub hints: hints::Hints,
}

impl Limiter {
    /// `seed` must be unknown to clients, and different for each isolate.
    pub fn new(rules: impl Into<Rc<Rules>>, seed: &[u8]) -> Self {
        let (rules, secret) = (rules.into(), Secret::new(seed));
        let side_keys = side_keys(&rules);
        Self {
            secret,
            fleet_secret: None,
            no_secret: Secret::new(&[]),
            random: fastrand::Rng::with_seed(secret.hash(0, b"random")),
            keys: Table::new(rules.max_keys()),
            bans: backoff::Bans::new(side_keys),
            slots: slots::Slots::default(),
            queue: queue::Queue::default(),
            origin_health: adaptive::OriginHealth::default(),
            link: ledger::Link::new(side_keys, secret.hash(0, b"sender")),
            ledger_lack: None,
            overrides: Default::default(),
            head_count: HeadCount::new(secret.hash(0, b"isolate")),
            hints: hints::Hints::new(secret.hash(0, b"isolate") as u32),
            rules,
        }
    }

    /// For a limiter that sees every request: it keeps quotas by itself, and tells no ledger.
    pub fn alone(mut self) -> Self {
        self.link.is_absent = true;
        self.resize_tables();
        self
    }

    pub fn rules(&self) -> &Rc<Rules> {
        &self.rules
    }

    /// Changes the rules. Those that keep their names keep their levels.
    pub fn reload(&mut self, rules: impl Into<Rc<Rules>>) {
        self.rules = rules.into();
        self.resize_tables();
        self.overrides.forget_sizes();
        self.origin_health.keep_only(&self.rules);
    }

    /// With no ledger behind them, the side tables must hold every key too.
    fn resize_tables(&mut self) {
        let most = self.rules.max_keys();
        let side_keys = if self.link.is_absent { most } else { side_keys(&self.rules) };
        self.keys.resize(most);
        self.bans.resize(side_keys);
        self.link.resize(side_keys);
    }

    /// Sets the secret that all isolates share, so that they agree on the digest of a key.
    pub fn share_secret(&mut self, secret: Option<&str>) {
        let secret = secret.map(|secret| Secret::new(secret.as_bytes()));
        if std::mem::replace(&mut self.fleet_secret, secret) != secret {
            self.link.forget_secret();
        }
    }

    /// Tells one shared secret from another, and says nothing else about it.
    pub fn secret_fingerprint(&self) -> Option<u64> {
        self.fleet_secret.map(|secret| secret.hash(0, b"fingerprint"))
    }

    /// N: how many requests across the fleet each new connection here stands for.
    #[inline]
    pub fn isolates(&self, now: Time) -> f64 {
        match self.rules.fleet.isolates {
            Isolates::Declared(count) => count.into(),
            Isolates::Auto => self.head_count.isolates(now),
        }
    }

    pub fn keys_held(&self) -> usize {
        self.keys.len()
    }

    /// Whether any bucket, quota or ban was dropped for room while it still mattered.
    pub fn has_forgotten(&self) -> bool {
        self.keys.evictions() + self.bans.evictions() + self.link.meters_evicted() > 0
    }

    /// How many keys were dropped before their buckets had refilled.
    pub fn evictions(&self) -> u64 {
        self.keys.evictions()
    }
}
