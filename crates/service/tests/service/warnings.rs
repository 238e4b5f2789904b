//! Mistakes in a deploy that would otherwise go unseen.

use crate::fleet::{Fleet, get};
use rltbe_service::limiter::ResponseHead;
use rltbe_service::rules::Described;
use serde_json::json;

fn warns(fleet: &Fleet, about: &str) -> bool {
    fleet.admin(0, "GET status", "").body.contains(about)
}

#[test]
fn requests_with_no_address_are_counted_logged_once_and_shown() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/h" }));
    fleet.forward(0, get("/"));
    assert!(!warns(&fleet, "Remove visitor IP headers"));
    for _ in 0..3 {
        _ = fleet.forward(0, Described::new("GET", "/"));
    }
    assert_eq!(fleet.metric(0, "rltbe_without_address_total"), 3.0);
    assert_eq!(fleet.logged("address_missing").len(), 1);
    assert!(warns(&fleet, "Remove visitor IP headers"));
}

#[test]
fn invalid_rules_show_in_a_metric_until_they_are_mended() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/h" }));
    for (rate, invalid) in [("9/fortnight", 1.0), ("9/week", 0.0)] {
        fleet.set("RLTBE_RULES", &json!({ "rules": { "name": "api", "rate": rate } }).to_string());
        assert_eq!(fleet.metric(0, "rltbe_rules_invalid"), invalid);
    }
}

#[test]
fn successes_that_give_no_cost_are_counted_by_rule() {
    let cost = json!({ "reserve": 1, "settle": "json:used" });
    let fleet = Fleet::new(1, json!({ "name": "llm", "rate": "99/h", "cost": cost }));
    for (status, body) in [(200, r#"{"used":2}"#), (200, r#"{"spent":2}"#), (500, "{}")] {
        let on = fleet.isolates[0].on();
        let mut ticket = fleet.forward(0, get("/")).ticket.unwrap();
        on.tickets().responded(&mut ticket, &ResponseHead { status, header: &|_| None });
        on.tickets().read(&ticket, body.as_bytes());
        on.tickets().ended(ticket, 0.0);
    }
    assert_eq!(fleet.metric(0, "rltbe_unsettled_total{rule=\"llm\"}"), 1.0);
}
