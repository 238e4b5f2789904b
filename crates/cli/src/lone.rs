//! A rules file as one limiter that sees every request. That is exact already, so it needs no
//! estimate and no ledger.

use crate::output::open_rules;
use rltbe_limiter::{Decision, Limiter, Time};
use rltbe_rules::{OWN_ROUTES, Request, Rules};
use serde_json::{Map, Value, json};
use std::{path::Path, rc::Rc};

pub const MOST_KEYS: u32 = 600_000;

pub fn rules(path: &Path) -> anyhow::Result<Rc<Rules>> {
    let json = open_rules(path)?.0.json()?;
    let mut file: Map<String, Value> = serde_json::from_str(&json)?;
    file.insert("fleet".to_owned(), json!({ "isolates": 1 }));
    let listed = match file.get_mut("rules") {
        Some(Value::Array(rules)) => rules.iter_mut().collect(),
        lone => Vec::from_iter(lone),
    };
    for rule in listed.into_iter().filter_map(Value::as_object_mut) {
        rule.retain(|field, _| field != "mode" && field != "on_ledger_error");
    }
    Ok(Rules::from_json(&Value::from(file).to_string())?.with_max_keys(MOST_KEYS).into())
}

pub fn limiter(rules: &Rc<Rules>) -> Limiter {
    Limiter::new(rules.clone(), b"replay").alone()
}

/// Decides as the Worker does. False if the request is not the rules' to judge.
pub fn decide(
    limiter: &mut Limiter,
    request: &impl Request,
    now: Time,
    decision: &mut Decision,
) -> bool {
    if request.target().path.starts_with(OWN_ROUTES)
        || limiter.decide(request, now, decision).is_err()
    {
        return false;
    }
    if decision.rejection().is_some_and(|problem| problem.status == 401)
        && let Some(mut charge) = decision.charge_for_guess()
    {
        limiter.reserve(&mut charge, now);
        match charge.allowed() {
            true => limiter.settle_guess(&mut charge, 401, now),
            false => *decision = charge,
        }
    }
    true
}
