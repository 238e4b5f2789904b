//! A zone's key in one location, and the fields of a rule that say the same.

use crate::condition::{Condition, one_or_list};
use crate::syntax::{Directive, Place};
use crate::variables::{Cases, Piece, Variables, merged, present};
use serde_json::{Map, Value, json};

const MOST_PARTS: usize = 12;

#[derive(PartialEq)]
pub struct Key {
    /// Empty also for the requests that nginx answers before it counts them.
    pub cases: Result<Cases, String>,
    /// No internal redirect can change it.
    pub is_steady: bool,
    pub caveats: Vec<(Place, String)>,
}

impl Key {
    pub fn of(zone: &Directive, variables: Variables) -> Self {
        let answered = answered(variables);
        let cases = variables.evaluate(zone.arg(0)).and_then(|cases| {
            if cases.iter().any(|(_, key)| key.len() > MOST_PARTS) {
                return Err(format!("it has more than {MOST_PARTS} parts"));
            }
            let counted =
                cases.into_iter().map(|(when, key)| (when.unless([answered.clone()]), key));
            merged(counted.chain([(answered.clone(), Vec::new())]))
        });
        let trail = variables.trail;
        Self { cases, is_steady: !trail.is_changeable.get(), caveats: trail.caveats.take() }
    }

    pub fn is_never_empty(&self) -> bool {
        let is_always_there =
            |piece: &Piece| matches!(piece, Piece::Text(_) | Piece::Field(_, None));
        self.cases.iter().flatten().all(|(_, key)| key.iter().any(is_always_there))
    }
}

/// The requests that an `if` with a `return`, or a redirect, answers.
fn answered(variables: Variables) -> Condition {
    let when = |at: usize, step: &Directive| {
        let earlier = variables.before(at);
        let of = |inner: &Directive| match &*inner.name {
            "return" => Ok(Condition::always()),
            _ if inner.is_redirect() => earlier.fits("$uri", inner.arg(0), false),
            _ => Ok(Condition::never()),
        };
        let answers =
            Condition::any(step.and_conditional().map(of).collect::<Result<Vec<_>, _>>()?);
        let is_conditional = step.name == "if" && !answers.is_never();
        Ok(if is_conditional { earlier.holds(step)?.and(answers) } else { answers })
    };
    Condition::any(variables.steps.iter().enumerate().map(|(at, step)| {
        when(at, step).unwrap_or_else(|why: String| {
            let why = format!("nginx answers these requests before it counts them; the rules count them, since {why}");
            variables.trail.caveats.borrow_mut().push((step.place(), why));
            Condition::never()
        })
    }))
}

/// nginx counts a key unless all of it is empty, so each part that may be absent makes two cases.
/// Where the key holds the address, or is that one part, `missing` says the same in one rule.
pub fn with_and_without(when: Condition, key: Vec<Piece>) -> Vec<(Condition, Vec<Piece>)> {
    if key.len() == 1
        || key.iter().any(|piece| matches!(piece, Piece::Field("ip" | "binary_ip", _)))
    {
        return vec![(when, key)];
    }
    let mut cases = vec![(when, Vec::new())];
    for piece in key {
        let is_there = if let Piece::Field(field, name @ Some(_)) = &piece {
            present(field, name)
        } else {
            Condition::always()
        };
        let both = |(when, key): (Condition, Vec<Piece>)| {
            [
                (when.clone().and(is_there.clone()), [key.clone(), vec![piece.clone()]].concat()),
                (when.unless([is_there.clone()]), key),
            ]
        };
        cases = cases.into_iter().flat_map(both).filter(|(when, _)| !when.is_never()).collect();
    }
    cases
}

/// The `key` and `missing` of a rule.
pub fn fields(key: &[Piece]) -> Map<String, Value> {
    let parts = key.iter().filter_map(|piece| match piece {
        Piece::Text(_) => None,
        Piece::Field("ip" | "binary_ip", _) => Some("ip:32,128".to_owned()),
        Piece::Field("request_uri", _) => Some("path".to_owned()),
        Piece::Field(field, name) => {
            Some(name.as_ref().map_or(field.to_string(), |name| format!("{field}:{name}")))
        }
    });
    let skips =
        matches!(key, [Piece::Field(_, Some(_))]).then(|| ("missing".to_owned(), json!("skip")));
    [("key".to_owned(), one_or_list(parts.collect()))].into_iter().chain(skips).collect()
}
