//! Checks of the ledger, the disk and the cache.

use super::{Source, Totals, Verdict, failed, last_error, ok, sentence, warning};
use crate::beats::NOTHING_STORED;
use crate::ledger_client::{NEW_SECRET, NOTABLE_SKEW, skew_in_words};
use crate::{Hosted, Store, remedies};
use rltbe_ledger::totals::Board;
use rltbe_limiter::rules::file::Isolates;

/// In seconds. Beats are at most four apart.
const STALE_HINTS: f64 = 15.0;

pub fn ledger(on: Hosted, totals: &Totals) -> Verdict {
    let remedy = remedies::reach_ledger(on.host.platform(), on.host.has(Store::Ledger));
    match (&totals.source, totals.overview.recent.ledger_errors) {
        (Source::Isolate, _) => {
            ok("There is no ledger, so these checks know only one isolate's traffic.")
        }
        (Source::LedgerDown(why), _) => failed(format!(
            "The ledger did not answer, so strict rules give a 503, and these are one isolate's figures: {} {remedy}",
            sentence(&why.to_string())
        )),
        (Source::Fleet, 0) => ok("The ledger answers."),
        (Source::Fleet, errors) => warning(format!(
            "Calls to the ledger that failed in the last five minutes: {errors}. {} {remedy}",
            last_error(on, "ledger_error")
        )),
    }
}

pub fn secret(_: Hosted, totals: &Totals) -> Verdict {
    match totals.overview.board.secret_changed_at {
        Some(_) => failed(NEW_SECRET),
        None => ok("No quota is known to be stopped by a new RLTBE_SECRET."),
    }
}

pub fn storage(on: Hosted, _: &Totals) -> Verdict {
    on.host
        .storage_fault()
        .map_or_else(|| ok("No write to a disk of this host has failed."), failed)
}

pub fn clock(_: Hosted, totals: &Totals) -> Verdict {
    let skew = totals.overview.board.clock_skew();
    if skew > NOTABLE_SKEW.as_secs() {
        warning(skew_in_words(skew))
    } else {
        ok("No host's clock is known to be wrong.")
    }
}

pub fn hints(on: Hosted, totals: &Totals) -> Verdict {
    let board = &totals.overview.board;
    if age_of_hints(on, board).is_some_and(|age| age > STALE_HINTS) {
        failed(
            "Hints are not arriving, so each isolate is on its own. Look for Cloudflare Access in front of the Worker, or a Cache Rule that bypasses the cache. On workers.dev, try your own domain.",
        )
    } else if on.service.beats.stores_nothing() && on.rules().fleet.isolates == Isolates::Auto {
        failed(NOTHING_STORED)
    } else {
        ok(sentence(&hints_in_words(on, board)))
    }
}

fn age_of_hints(on: Hosted, board: &Board) -> Option<f64> {
    let (age, _) = board.hints().filter(|_| on.rules().fleet.hints && on.host.has(Store::Cache))?;
    Some(age)
}

pub fn hints_in_words(on: Hosted, board: &Board) -> String {
    match board.hints() {
        _ if !on.rules().fleet.hints => "Hints are off".to_owned(),
        _ if !on.host.has(Store::Cache) => "Hints are off: this host has no cache".to_owned(),
        None => "No hints yet: they start with the first request".to_owned(),
        Some((age, keys)) if age <= STALE_HINTS => {
            format!("Hints are {age:.1} s old; heavy keys: {keys}")
        }
        Some((age, _)) => format!("No hints for {age:.0} s"),
    }
}
