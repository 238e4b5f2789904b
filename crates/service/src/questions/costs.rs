//! Costs that a program gives in place of the rules' own.

use crate::routes::{as_text, bad_request};
use rltbe_limiter::Tokens;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::value::number;
use serde_json::Value;

/// As large as a quota can be.
const LARGEST: Tokens = 1e14;

#[derive(Default)]
pub enum Costs {
    #[default]
    NotGiven,
    ForAll(Tokens),
    /// By the names of some rules.
    ForEach(Vec<(String, Tokens)>),
}

impl Costs {
    /// `is_known` says whether a name may have a cost. A slip in one must not leave its rule at the usual cost.
    pub fn read(given: Option<&Value>, is_known: &dyn Fn(&str) -> bool) -> Result<Self, Problem> {
        let named = |(name, cost): (&String, &Value)| {
            if !is_known(name) {
                let why = format!(
                    "`cost` names \"{name:.60}\", which is not one of the rules asked about."
                );
                return Err(bad_request(why));
            }
            Ok((name.clone(), tokens(cost)?))
        };
        match given {
            None => Ok(Self::NotGiven),
            Some(Value::Object(costs)) => {
                costs.iter().map(named).collect::<Result<_, _>>().map(Self::ForEach)
            }
            Some(cost) => tokens(cost).map(Self::ForAll),
        }
    }

    pub fn under(&self, rule: &Rule) -> Option<Tokens> {
        self.find(|name| rule.is_named(name))
    }

    /// The cost for all, or else that of the first name which is wanted.
    pub fn find(&self, is_wanted: impl Fn(&str) -> bool) -> Option<Tokens> {
        match self {
            Self::NotGiven => None,
            Self::ForAll(cost) => Some(*cost),
            Self::ForEach(costs) => costs.iter().find(|(name, _)| is_wanted(name)).map(|it| it.1),
        }
    }
}

fn tokens(value: &Value) -> Result<Tokens, Problem> {
    let cost = value.as_f64().or_else(|| number(&as_text(value)));
    cost.filter(|cost| (0.0..=LARGEST).contains(cost))
        .ok_or_else(|| bad_request("A cost is a number from 0 to 1e14."))
}
