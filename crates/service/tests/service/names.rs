//! The top-level `name`: two limiters on the same stores.

use crate::fleet::{Fleet, get};
use rltbe_service::rules::Described;
use serde_json::{Value, json};

fn named(name: &str, rate: &str) -> Value {
    json!({ "name": name, "rules": { "name": "api", "rate": rate, "mode": "exact" } })
}

/// Isolates 0 and 1 are of the limiter `a`, and 2 is of `b`.
fn two_limiters() -> Fleet {
    let mut fleet = Fleet::new(2, named("a", "1/day"));
    fleet.isolates.push(fleet.world.start(&named("b", "1/day").to_string()));
    fleet
}

#[test]
fn ledger_rows_and_totals_are_kept_apart() {
    let fleet = two_limiters();
    assert_eq!([0, 1, 2].map(|on| fleet.status(on, get("/"))), [200, 429, 200]);
    fleet.wait(6.0);
    assert_eq!([0, 2].map(|on| fleet.metric(on, "rltbe_denied_total{rule=\"api\"}")), [1.0, 0.0]);
}

#[test]
fn live_rules_are_kept_apart_and_cannot_change_the_name() {
    let fleet = two_limiters();
    assert_eq!(fleet.admin(0, "PUT rules", &named("a", "7/day").to_string()).status, 200);
    assert_eq!(
        [1, 2].map(|on| fleet.admin(on, "GET rules", "").body.contains("7/day")),
        [true, false]
    );
    let refusal = fleet.admin(0, "PUT rules", &named("b", "7/day").to_string());
    assert!(
        refusal.status == 400 && refusal.body.contains("as in the deployed rules"),
        "{refusal:?}"
    );

    fleet.world.settings.borrow_mut().insert("RLTBE_RULES", named("c", "3/day").to_string());
    fleet.isolates[0].on().configure();
    assert!(fleet.admin(0, "GET rules", "").body.contains("3/day"));
}

#[test]
fn a_slip_in_the_deployed_rules_does_not_lead_into_the_live_rules_of_another_name() {
    let mut fleet = Fleet::new(1, json!({ "name": "built-in", "rate": "1/s" }));
    let slip = named("staging", "5/fortnight").to_string();
    assert_eq!(fleet.admin(0, "POST deploy", "limit=7").status, 200);
    fleet.world.settings.borrow_mut().insert("RLTBE_RULES", slip);
    let new = fleet.add(&json!({ "rules": { "name": "built-in", "rate": "1/s" } }));
    for _ in 0..2 {
        assert_eq!(
            (fleet.status(new, get("/")), fleet.admin(new, "DELETE rules", "").status),
            (503, 503)
        );
        fleet.wait(20.0);
    }
    assert!(fleet.admin(0, "GET rules", "").body.contains("7/s"));
}

#[test]
fn a_limiter_has_one_cache_entry_whatever_the_hostname() {
    let fleet = two_limiters();
    for (on, url) in ["https://one.example/", "https://two.example:8443/", "https://one.example/"]
        .iter()
        .enumerate()
    {
        for _ in 0..2 {
            fleet.send(on, Described::new("GET", url));
        }
        fleet.wait(0.1);
    }
    let entries = fleet.world.entries.borrow();
    let listed = |(text, _): &(String, _)| serde_json::from_str::<Vec<Value>>(text).unwrap().len();
    assert_eq!(entries.values().map(listed).collect::<Vec<_>>(), [2, 1]);
}
