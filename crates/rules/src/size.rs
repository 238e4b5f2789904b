//! How much a limit lets through.

use crate::file::Rule;
use crate::value::{Amount, Frequency, Quota};
use rltbe_engine::{Allowance, Rate, Span, Tokens};
use std::{fmt, rc::Rc};

/// A quota is a bucket that stands still until its period ends, and then fills at this rate.
const AT_ONCE: Rate = Rate::new(1e18, Span::millis(1.0));

/// The figures of a rule, of a tier or of one customer.
#[derive(Clone, Debug, PartialEq)]
pub struct Size {
    pub frequency: Option<Frequency>,
    pub quota: Option<Quota>,
    /// For a quota, its count.
    pub burst: Tokens,
    /// Its item of `RateLimit-Policy`. A quota has none, since that depends on the period.
    pub policy: Rc<str>,
}

/// A size as someone gives it for one client.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields, expecting = "a limit, such as { \"rate\": \"500/s\" }")]
pub struct Figures {
    pub rate: Option<Frequency>,
    pub burst: Option<Amount>,
    pub quota: Option<Quota>,
}

impl Figures {
    pub fn size(self, rule: &str) -> Result<Size, &'static str> {
        let Self { rate, burst, quota } = self;
        if rate.is_some() == quota.is_some() || quota.is_some() && burst.is_some() {
            return Err("give `rate`, with or without `burst`, or else `quota`");
        }
        Ok(Size::new(rule, rate, burst, quota))
    }
}

impl Size {
    /// What to say of a size that does not [fit](Self::fits).
    pub const MISFIT: &str =
        "give a `rate` for a rate, and a `quota` of the same period for a quota";

    /// Whether it can take the place of the rule's own.
    pub fn fits(&self, rule: &Rule) -> bool {
        let period = |quota: Option<Quota>| quota.map(|quota| quota.period);
        self.frequency.is_some() == rule.rate.is_some() && period(self.quota) == period(rule.quota)
    }

    pub(crate) fn new(
        name: &str,
        frequency: Option<Frequency>,
        given: Option<Amount>,
        quota: Option<Quota>,
    ) -> Self {
        let burst = quota.map_or(burst(frequency, given), |quota| quota.count);
        let policy = match frequency.map(whole_numbers) {
            Some((count, secs)) => {
                format!("\"{name}\";q={count};w={secs};rltbe-burst={}", burst as u64)
            }
            None => String::new(),
        };
        Self { frequency, quota, burst, policy: policy.into() }
    }

    /// A rate that allows nothing. No token ever fits its bucket, however they arrive.
    pub(crate) fn no_rate(name: &str) -> Self {
        let policy = format!("\"{name}\";q=0;w=1").into();
        Self { frequency: Some(Frequency::per_second(1.0)), quota: None, burst: 0.0, policy }
    }

    /// The size of a rule that limits concurrency alone.
    pub(crate) fn of_slots(name: &str, slots: u32) -> Self {
        let policy = format!("\"{name}\";q={slots};qu=\"concurrent-requests\"").into();
        Self { frequency: None, quota: None, burst: 1.0, policy }
    }

    /// False if the rule limits concurrency alone.
    #[inline]
    pub fn has_tokens(&self) -> bool {
        self.frequency.is_some() || self.quota.is_some()
    }

    pub(crate) fn allowance(&self) -> Allowance {
        Allowance { rate: self.frequency.map_or(AT_ONCE, Frequency::rate), burst: self.burst }
    }
}

/// "200 at once, then 100 a second", or "10000 each calendar month".
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.frequency, self.quota) {
            (Some(rate), _) => write!(f, "{} at once, then {rate}", self.burst),
            (None, Some(quota)) => quota.fmt(f),
            (None, None) => Ok(()),
        }
    }
}

pub(crate) fn burst(rate: Option<Frequency>, burst: Option<Amount>) -> Tokens {
    burst.map_or(rate.map_or(1.0, |rate| rate.count.max(1.0)), |burst| burst.0)
}

/// The same rate as a whole count in whole seconds: 0.5/s is 1 in 2.
fn whole_numbers(Frequency { count, period }: Frequency) -> (u64, u64) {
    const LARGEST: u64 = 999_999_999_999_999;
    let is_whole = |number: f64| number >= 0.5 && (number - number.round()).abs() < 1e-6;
    let secs = period.as_secs();
    let exact =
        (1..=1000).map(f64::from).find(|times| is_whole(count * times) && is_whole(secs * times));
    let times = exact.unwrap_or((1000.0 / count).max(1000.0));
    (
        ((count * times).round() as u64).min(LARGEST),
        ((secs * times).round() as u64).clamp(1, LARGEST),
    )
}
