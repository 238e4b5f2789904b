//! Checks of the ledger and the disk.

use super::{Source, Totals, Verdict, failed, last_error, ok, sentence, warning};
use crate::ledger_client::{NEW_SECRET, NOTABLE_SKEW, skew_in_words};
use crate::{Hosted, Store, remedies};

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
