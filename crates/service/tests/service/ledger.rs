//! Both ends of the ledger.

use crate::fleet::{Fleet, get};
use rltbe_service::memory::Fault;
use rltbe_service::{Step, Store};
use serde_json::json;

#[test]
fn parallel_requests_on_many_isolates_get_exactly_the_limit() {
    let fleet = Fleet::new(8, json!({ "name": "api", "rate": "5/day", "mode": "exact" }));
    let start =
        |turn: usize| fleet.world.clock.spawn(fleet.isolates[turn % 8].clone().admit(get("/")));
    let pending: Vec<_> = (0..40).map(start).collect();
    let steps = pending.into_iter().map(|step| fleet.world.finish(step).unwrap());
    assert_eq!(steps.filter(|step| matches!(step, Step::Forward(_))).count(), 5);
}

#[test]
fn several_ledgers_are_asked_at_once() {
    let rule = |name| json!({ "name": name, "rate": "5/day", "mode": "exact" });
    let fleet = Fleet::without_live_rules(1, json!([rule("a"), rule("b"), rule("c")]));
    fleet.forward(0, get("/"));
    assert_eq!(fleet.secs(), 0.01);
}

#[test]
fn a_ledger_that_hangs_is_given_up_on_left_alone_and_tried_again() {
    let rule = json!({ "name": "api", "rate": "9/day", "mode": "exact" });
    let fleet = Fleet::without_live_rules(1, rule);
    fleet.spoil(Store::Ledger, Fault::Hangs);
    let timed = |_| (fleet.status(0, get("/")), fleet.secs());
    assert_eq!([0; 4].map(timed), [(503, 2.0), (503, 4.0), (503, 6.0), (503, 6.0)]);
    fleet.mend(Store::Ledger);
    fleet.wait(5.0);
    assert_eq!(fleet.status(0, get("/")), 200);
    assert!(fleet.metric(0, "rltbe_ledger_errors_total") >= 3.0);
}

#[test]
fn synced_spending_is_reported_with_no_request_waiting() {
    let fleet =
        Fleet::without_live_rules(10, json!({ "name": "api", "rate": "20/day", "mode": "synced" }));
    let is_allowed = |turn: &usize| {
        fleet.wait(0.1);
        let before = fleet.secs();
        let status = fleet.status(turn % 10, get("/"));
        assert_eq!(fleet.secs(), before);
        status == 200
    };
    let allowed = (0..400).filter(is_allowed).count();
    assert!((20..=50).contains(&allowed), "{allowed} of the 200 that ten lone buckets would allow");
}

#[test]
fn a_host_that_borrows_the_ledger_learns_which_failures_are_not_to_be_repeated() {
    use rltbe_service::{IoError, Response, ledger};

    let passed_on = |error: &IoError| {
        Response { status: error.status(), body: "why".into(), retry_after: None }
            .into_ledger_answer()
    };
    for error in &[IoError::Overloaded, IoError::TimedOut(ledger::TIMEOUT)] {
        assert_eq!(passed_on(error).as_ref(), Err(error));
    }
    let failed = IoError::failed("why");
    assert_eq!(passed_on(&failed), Err(IoError::failed("the ledger answered 503: why")));
}
