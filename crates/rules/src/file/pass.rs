//! Passes, and the Turnstile with which a browser earns one.

use crate::value::{Duration, Frequency, Written};
use rltbe_engine::Span;

const TURNSTILE: &str = "https://challenges.cloudflare.com";
const PER_ADDRESS: Frequency = Frequency { count: 30.0, period: Span::secs(3600.0) };

/// A signed cookie. Its holder is judged in a bucket of its own, in place of the key's.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[cfg_attr(
    feature = "schema",
    derive(schemars::JsonSchema),
    schemars(with = "Written<PassKind, PassFields>")
)]
#[serde(from = "Written<PassKind, PassFields>")]
pub struct Pass {
    pub by: PassKind,
    pub lifetime: Duration,
    pub rate: Option<Frequency>,
    pub per_address: Frequency,
}

section! {
    /// How a pass is earned.
    #[derive(Copy)]
    pub enum PassKind {
        /// By a response that `count.reset` matches. It holds in every rule with this pass and the same key.
        Login,
        /// By a browser that is refused, and then passes Turnstile.
        Challenge,
        /// By being allowed, so that the rule counts visitors and not their steps.
        Admission,
    }

    struct PassFields {
        by: PassKind,
        /// How long it lasts. Default: 90days for a login, 30min for a challenge, 15min for an admission.
        #[serde(rename = "for")]
        lifetime: Option<Duration>,
        /// The limit of each holder. Default: the rule's.
        rate: Option<Frequency>,
        /// How many passes one address may earn. Default: 30/h.
        per_address: Option<Frequency>,
    }

    /// The Turnstile widget for `pass: challenge`.
    pub struct Turnstile {
        pub site_key: String,
        /// The name of the secret that holds the widget's secret key.
        pub secret: String,
        /// For tests: a server that stands in for https://challenges.cloudflare.com.
        url: Option<String>,
    }
}

impl From<Written<PassKind, PassFields>> for Pass {
    fn from(written: Written<PassKind, PassFields>) -> Self {
        let PassFields { by, lifetime, rate, per_address } = match written {
            Written::Short(by) => PassFields { by, lifetime: None, rate: None, per_address: None },
            Written::Long(fields) => fields,
        };
        Self {
            by,
            lifetime: lifetime.unwrap_or(by.usual_lifetime()),
            rate,
            per_address: per_address.unwrap_or(PER_ADDRESS),
        }
    }
}

impl PassKind {
    fn usual_lifetime(self) -> Duration {
        Duration(Span::secs(match self {
            Self::Login => 90.0 * 86_400.0,
            Self::Challenge => 30.0 * 60.0,
            Self::Admission => 15.0 * 60.0,
        }))
    }
}

impl Pass {
    /// The fields that only a rule which gives the pass has a use for, unless they are at their defaults.
    pub(crate) fn own_terms(&self) -> Option<(Duration, Frequency)> {
        let terms = (self.lifetime, self.per_address);
        (terms != (self.by.usual_lifetime(), PER_ADDRESS)).then_some(terms)
    }
}

impl Turnstile {
    /// A scheme and a host.
    pub fn url(&self) -> &str {
        self.url.as_deref().map_or(TURNSTILE, |url| url.trim_end_matches('/'))
    }
}
