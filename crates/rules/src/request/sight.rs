//! What a host can see of a request. A rule that needs more is never half applied: it does not load,
//! or else its requests get a 503.

use crate::file::Rule;
use crate::{Error, Fault, Match, Rules, steps};
use rltbe_engine::Span;

/// A gateway takes a limiter that is silent for ten seconds to be down. The rest of that is for lookups
/// and the ledger.
const LONGEST_GATEWAY_DELAY: Span = Span::secs(5.0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sight {
    pub body: bool,
    /// The client's country, continent and network, and the rest of `request.cf`.
    pub place: bool,
    /// A host that sees the response can also set a cookie on it.
    pub response: bool,
    /// Whether it can hold a request through any `delay`.
    pub long_delay: bool,
}

/// What a rule may need, and a host may lack.
#[derive(Clone, Copy)]
pub(super) enum Need {
    Body,
    Place,
    Cf,
    Response,
    Cookie,
    LongDelay,
}

impl Need {
    fn noun(self) -> &'static str {
        match self {
            Self::Body => "the request's body",
            Self::Place => "the client's country, continent or network",
            Self::Cf => "Cloudflare's `request.cf`",
            Self::Response => "the response",
            Self::Cookie => "a cookie on the response",
            Self::LongDelay => "a delay of over 5 seconds",
        }
    }

    /// The noun, and why this host fails it.
    fn lacking(self) -> String {
        let why = match self {
            Self::LongDelay => "a gateway does not wait for",
            Self::Cookie => "this host cannot set",
            _ => "this host does not see",
        };
        format!("{}, which {why}", self.noun())
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Body => {
                "Use a header, the path or the address, or put the Worker or the Node middleware in front of the API"
            }
            Self::Place => "Use `ip`, or a header that your CDN sets",
            Self::Cf => "Use a header that your CDN sets, or the Worker",
            Self::Cookie => {
                "Leave out `pass`, or use the Worker, the Node middleware or the Envoy filter"
            }
            Self::Response => {
                "Leave out `count`, `settle`, `concurrency` and `adaptive`, and write `cost: llm` as `{ reserve: llm }`. Or use the Worker, the Node middleware or the Envoy filter"
            }
            Self::LongDelay => {
                "Give `delay` a `max` of 5s or less, or use the Worker, the Node middleware or the Envoy filter"
            }
        }
    }

    pub fn fault(self) -> Fault {
        let noun = self.noun();
        Fault::Rejected(503, format!("A rate limit needs {noun}, which cannot be had here."))
    }
}

impl Default for Sight {
    fn default() -> Self {
        Self::ALL
    }
}

impl Sight {
    pub const ALL: Self = Self { body: true, place: true, response: true, long_delay: true };
    /// That of a host which a gateway asks.
    pub const HEAD: Self = Self { body: false, place: false, response: false, long_delay: false };

    /// What both can see.
    pub fn and(self, other: Self) -> Self {
        Self {
            body: self.body && other.body,
            place: self.place && other.place,
            response: self.response && other.response,
            long_delay: self.long_delay && other.long_delay,
        }
    }

    pub fn suffices_for(self, rule: &Rule) -> bool {
        self.lacks(rule).is_none()
    }

    fn lacks(self, rule: &Rule) -> Option<Need> {
        if !self.body && rule.reads_body() {
            Some(Need::Body)
        } else if !self.place && rule.reads_place() {
            Some(Need::Place)
        } else if !self.place && rule.reads_cf() {
            Some(Need::Cf)
        } else {
            self.lacks_afterwards(rule)
        }
    }

    /// What the rule needs once it has allowed a request.
    #[inline]
    fn lacks_afterwards(self, rule: &Rule) -> Option<Need> {
        if !self.response && rule.pass.is_some() {
            return Some(Need::Cookie);
        }
        if !self.response && rule.follows_response() {
            return Some(Need::Response);
        }
        let waits_long = || rule.delay.is_some_and(|delay| delay.max.0 > LONGEST_GATEWAY_DELAY);
        (!self.long_delay && waits_long()).then_some(Need::LongDelay)
    }

    /// Fails if the rule could allow a request, but not see it through.
    #[inline]
    pub fn can_follow(self, rule: &Rule) -> Result<(), Fault> {
        self.lacks_afterwards(rule).map_or(Ok(()), |need| Err(need.fault()))
    }

    fn lacks_for(self, exemption: &Match) -> Option<Need> {
        if !self.body && exemption.mentions(&Match::names_body) {
            return Some(Need::Body);
        }
        if !self.place && exemption.mentions(&|it| !it.cf.0.is_empty()) {
            return Some(Need::Cf);
        }
        (!self.place && exemption.mentions(&Match::names_place)).then_some(Need::Place)
    }

    /// The first rule or exemption that needs more than this.
    pub fn misfit(self, rules: &Rules) -> Option<Error> {
        let error = |list, at, need: Need| {
            Error::new(
                steps![list, at],
                format!("this needs {}. {}", need.lacking(), need.remedy()),
            )
        };
        let mut listed = rules.list.iter().enumerate();
        listed.find_map(|(at, rule)| Some(error("rules", at, self.lacks(rule)?))).or_else(|| {
            let mut exempt = rules.exempt.iter().enumerate();
            exempt.find_map(|(at, it)| Some(error("exempt", at, self.lacks_for(it)?)))
        })
    }

    /// A sentence for each rule that needs more than this.
    pub fn warnings(self, rules: &Rules) -> Vec<String> {
        let warning = |rule: &Rule| {
            let need = self.lacks(rule)?;
            let outcome = if rule.refuses() { "they get a 503" } else { "it cannot judge them" };
            Some(format!(
                "The rule \"{}\" needs {}. Some requests come without that, as a gateway's do, and {outcome}. {}.",
                rule.name,
                need.noun(),
                need.remedy()
            ))
        };
        rules.list.iter().filter_map(warning).collect()
    }
}
