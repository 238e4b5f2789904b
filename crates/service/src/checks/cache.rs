//! The check of the cache, which carries the head count and the hints.

use super::{Totals, Verdict, failed, ok, sentence, warning};
use crate::{Hosted, Store, remedies};
use rltbe_ledger::totals::Board;
use rltbe_limiter::fleet::{CacheFault, STALE};
use rltbe_limiter::rules::file::{Isolates, Mode};

const CAUSES: &str =
    "Look for Cloudflare Access in front of the Worker, or a Cache Rule that bypasses the cache.";

pub fn hints(on: Hosted, totals: &Totals) -> Verdict {
    let board = &totals.overview.board;
    let is_stale = age_of_hints(on, board).is_some_and(|age| age > STALE.as_secs());
    let Some(fault) = own_fault(on).or(is_stale.then_some(CacheFault::Stale)) else {
        return ok(sentence(&hints_in_words(on, board)));
    };
    let rules = on.rules();
    let estimated =
        || rules.list.iter().filter(|it| it.rate.is_some() && it.mode() == Mode::Estimated);
    if estimated().all(|rule| ledger_stands_in(on) && rule.could_be_synced()) {
        warning(fault_in_words(on, fault))
    } else {
        failed(fault_in_words(on, fault))
    }
}

/// What is wrong with the cache and what follows from it, if this isolate has found a fault.
pub fn cache_trouble(on: Hosted) -> Option<String> {
    own_fault(on).map(|fault| fault_in_words(on, fault))
}

fn own_fault(on: Hosted) -> Option<CacheFault> {
    let fault = on.limiter().fleet().cache.fault();
    fault.filter(|_| on.rules().fleet.isolates == Isolates::Auto)
}

fn ledger_stands_in(on: Hosted) -> bool {
    let limiter = on.limiter();
    limiter.fleet().has_hints() && limiter.has_ledger()
}

fn fault_in_words(on: Hosted, fault: CacheFault) -> String {
    let fault = match fault {
        CacheFault::StoresNothing => "The cache stores nothing here",
        CacheFault::Stale => "Hints are not arriving",
    };
    if ledger_stands_in(on) {
        format!(
            "{fault}, so estimated rules act as synced ones, unless they have `adaptive` or `concurrency`. {CAUSES}"
        )
    } else if on.rules().fleet.wants_hints() {
        let add_ledger = remedies::add_ledger(on.host.platform());
        format!(
            "{fault}, so each isolate allows the whole limit. {CAUSES} Or {add_ledger}, and set RLTBE_SECRET: the ledger then holds the limits."
        )
    } else {
        format!(
            "{fault}, so each isolate allows the whole limit. {CAUSES} Or declare fleet.isolates."
        )
    }
}

fn age_of_hints(on: Hosted, board: &Board) -> Option<f64> {
    let (age, _) = board.hints().filter(|_| on.limiter().fleet().has_hints())?;
    Some(age)
}

pub fn hints_in_words(on: Hosted, board: &Board) -> String {
    match board.hints() {
        _ if !on.rules().fleet.wants_hints() => "Hints are off".to_owned(),
        _ if !on.host.has(Store::Cache) => "Hints are off: this host has no cache".to_owned(),
        None => "No hints yet: they start with the first request".to_owned(),
        _ if own_fault(on) == Some(CacheFault::StoresNothing) => {
            "No hints: the cache stores nothing".to_owned()
        }
        Some((age, keys)) if age <= STALE.as_secs() => {
            format!("Hints are {age:.1} s old; heavy keys: {keys}")
        }
        Some((age, _)) => format!("No hints for {age:.0} s"),
    }
}
