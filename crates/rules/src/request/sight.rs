//! What a host can see of a request. A rule that needs more is never half applied: it does not load,
//! or else its requests get a 503.

use crate::file::Rule;
use crate::{Error, Fault, Match, Rules, steps};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sight {
    pub body: bool,
    /// The client's country, continent and network.
    pub place: bool,
    pub response: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Unseen {
    Body,
    Place,
    Response,
}

impl Unseen {
    fn noun(self) -> &'static str {
        match self {
            Self::Body => "the request's body",
            Self::Place => "the client's country, continent or network",
            Self::Response => "the response",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Body => {
                "Use a header, the path or the address, or put the Worker or the Node middleware in front of the API"
            }
            Self::Place => {
                "Use `ip`, or a header that your CDN sets, or put the Worker in front of the API"
            }
            Self::Response => {
                "Leave out `count`, `settle`, `concurrency` and `adaptive`, and write `cost: llm` as `{ reserve: llm }`. Or use the Worker, the Node middleware or the Envoy filter"
            }
        }
    }

    pub fn fault(self) -> Fault {
        let noun = self.noun();
        Fault::Rejected(
            503,
            format!("A rate limit needs {noun}, which the limiter cannot see here."),
        )
    }
}

impl Default for Sight {
    fn default() -> Self {
        Self::ALL
    }
}

impl Sight {
    pub const ALL: Self = Self { body: true, place: true, response: true };
    /// That of a host which a gateway asks.
    pub const HEAD: Self = Self { body: false, place: false, response: false };

    /// What both can see.
    pub fn and(self, other: Self) -> Self {
        Self {
            body: self.body && other.body,
            place: self.place && other.place,
            response: self.response && other.response,
        }
    }

    fn lacks(self, rule: &Rule) -> Option<Unseen> {
        if !self.body && rule.reads_body() {
            Some(Unseen::Body)
        } else if !self.place && rule.reads_place() {
            Some(Unseen::Place)
        } else {
            (!self.response && rule.follows_response()).then_some(Unseen::Response)
        }
    }

    fn lacks_for(self, exemption: &Match) -> Option<Unseen> {
        if !self.body && exemption.mentions(&|it| !it.body.0.is_empty()) {
            return Some(Unseen::Body);
        }
        (!self.place && exemption.mentions(&Match::names_place)).then_some(Unseen::Place)
    }

    /// The first rule or exemption that needs more than this.
    pub fn misfit(self, rules: &Rules) -> Option<Error> {
        let error = |list, at, unseen: Unseen| {
            let noun = unseen.noun();
            let remedy = unseen.remedy();
            Error::new(
                steps![list, at],
                format!("this needs {noun}, which this host does not see. {remedy}"),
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
            let unseen = self.lacks(rule)?;
            let outcome = if rule.refuses() { "they get a 503" } else { "it cannot judge them" };
            Some(format!(
                "The rule \"{}\" needs {}. Some requests come without that, as a gateway's do, and {outcome}. {}.",
                rule.name,
                unseen.noun(),
                unseen.remedy()
            ))
        };
        rules.list.iter().filter_map(warning).collect()
    }
}
