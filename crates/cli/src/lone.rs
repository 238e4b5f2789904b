//! A rules file as one limiter that sees every request. That is exact already, so it needs no
//! estimate and no ledger.

use crate::output::open_rules;
use rltbe_limiter::{Decision, LedgerAccess, Limiter, Selection, Time};
use rltbe_rules::{OWN_ROUTES, Request, Rules};
use std::{path::Path, rc::Rc};

pub const MOST_KEYS: u32 = 600_000;

pub fn rules(path: &Path) -> anyhow::Result<Rc<Rules>> {
    Ok(open_rules(path)?.1.with_max_keys(MOST_KEYS).into())
}

pub fn limiter(rules: &Rc<Rules>) -> Limiter {
    let mut limiter = Limiter::new(rules.clone(), b"replay");
    limiter.set_ledger(LedgerAccess::Unneeded);
    limiter
}

/// Decides as the Worker does. False if the request is not the rules' to judge.
pub fn decide(
    limiter: &mut Limiter,
    request: &impl Request,
    now: Time,
    decision: &mut Decision,
) -> bool {
    if request.target().path.starts_with(OWN_ROUTES)
        || limiter.select(request, now, decision) != Selection::Complete
    {
        return false;
    }
    limiter.reserve(decision, now);
    if decision.rejection().is_some_and(|problem| problem.status == 401)
        && let Some(mut charge) = Limiter::charge_for_guess(decision)
    {
        limiter.reserve(&mut charge, now);
        match charge.allowed() {
            true => limiter.settle_guess(&mut charge, 401, now),
            false => *decision = charge,
        }
    }
    true
}
