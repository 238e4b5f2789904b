//! Where two features meet, apart from the bill.

use crate::fleet::{Fleet, get, header, json_of, with_customers, with_key};
use rltbe_service::Store;
use rltbe_service::memory::Fault;
use rltbe_service::rules::Described;
use serde_json::json;

#[test]
fn customers_in_use_push_out_those_that_have_expired() {
    let fleet = Fleet::new(
        1,
        with_customers(json!({ "name": "api", "key": "customer:id", "rate": "99/s" })),
    );
    let visit = |key: String| {
        fleet.enrol(&key, json!({ "id": key }));
        assert_eq!(fleet.status(0, with_key(&key)), 200);
    };
    for number in 0..40_000 {
        visit(format!("old-{number}"));
    }
    fleet.wait(120.0);
    for turn in 0..2000 {
        visit(format!("new-{}", turn % 100));
    }
    assert_eq!(fleet.metric(0, "rltbe_lookups_total"), 40_100.0);
}

#[test]
fn a_small_request_waits_behind_a_large_one() {
    let rule = json!({ "name": "api", "rate": "10000/s", "cost": { "header": "cost" }, "delay": { "max": "5s" } });
    let fleet = Fleet::new(1, rule);
    let delay = |cost| fleet.forward(0, get("/").with("cost", cost)).delay.as_secs();
    assert_eq!(["10000", "10000", "1"].map(delay), [0.0, 1.0, 1.001]);
}

#[test]
fn a_request_that_costs_nothing_does_not_wipe_a_record_of_early_retries() {
    let cost = json!({ "reserve": 1, "settle": "llm" });
    let fleet = Fleet::new(
        1,
        json!({ "name": "api", "rate": "1/s", "cost": cost, "backoff": { "base": "1h" } }),
    );
    let paid = || Described { method: "POST".to_owned(), ..get("/") };
    for _ in 0..100 {
        fleet.status(0, paid());
        fleet.status(0, get("/"));
        fleet.wait(0.05);
    }
    assert!(fleet.answer(0, paid()).body.contains("made the wait longer"));
}

#[test]
fn the_cost_given_to_check_holds_before_the_customer_is_known() {
    let rules = json!([
        { "name": "dear", "rate": "89/day", "cost": 50 },
        { "name": "plan", "key": "customer:id", "rate": "9/s" },
    ]);
    let fleet = Fleet::new(1, with_customers(rules));
    fleet.enrol("k", json!({ "id": "acme" }));
    assert_eq!(fleet.status(0, get("/")), 200);
    let question =
        json!({ "endpoint": "/", "ip": "192.0.2.1", "headers": { "x-api-key": "k" }, "cost": 1 });
    assert_eq!(json_of(&fleet.admin(0, "POST check", &question.to_string()))["allowed"], true);
}

#[test]
fn slots_belong_to_the_key_and_not_to_a_tier() {
    let tier = json!({ "name": "big", "match": { "path": "/big" }, "rate": "9/s" });
    let fleet =
        Fleet::new(1, json!({ "name": "api", "rate": "9/s", "concurrency": 1, "tiers": tier }));
    assert_eq!(["/a", "/big"].map(|path| fleet.status(0, get(path))), [200, 429]);
}

#[test]
fn a_change_to_the_rules_waits_for_a_store_that_takes_one_write_a_second() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/s" }));
    assert_eq!(
        fleet.admin(0, "PUT rules", r#"{ "rules": { "name": "api", "rate": "1/s" } }"#).status,
        200
    );
    // The store fails just after the rollback has read it, for most of a second.
    let world = fleet.world.clone();
    let working = Fleet::conditions(None);
    let failing = Fleet::conditions(Some(Fault::Fails));
    fleet.world.clock.run(async move {
        for (secs, conditions) in [(0.005, failing), (0.9, working)] {
            world.clock.sleep(rltbe_service::limiter::Span::secs(secs)).await;
            world.provide(Store::Config, conditions);
        }
    });
    let began = fleet.secs();
    let reply = fleet.admin(0, "POST rollback", "");
    assert_eq!((reply.status, header(&reply.headers, "RLTBE-Revision")), (200, Some("2")));
    assert!(fleet.secs() - began > 1.0);
}

#[test]
fn rules_that_seem_to_be_stored_undo_a_change_that_this_location_has_not_seen() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/s" }));
    let rules = r#"{ "rules": { "name": "api", "rate": "1/s" } }"#;
    fleet.admin(0, "PUT rules", rules);
    let stored = || fleet.world.entries.borrow()["rules"].0.clone();
    let first = stored();
    let world = fleet.world.clone();
    // The other change shows in the store just after this one has read it.
    fleet.world.clock.run(async move {
        world.clock.sleep(rltbe_service::limiter::Span::secs(0.015)).await;
        world.entries.borrow_mut().insert("rules".to_owned(), ("another".to_owned(), None));
    });
    assert_eq!(fleet.admin(0, "PUT rules", rules).status, 200);
    fleet.wait(1.0);
    assert_eq!(stored(), first);
}

#[test]
fn a_synced_rule_that_refuses_in_an_outage_does_not_refuse_the_next_clients_long_after_it() {
    let rule =
        json!({ "name": "api", "rate": "9/s", "mode": "synced", "on_ledger_error": "refuse" });
    let fleet = Fleet::new(1, rule);
    fleet.spoil(Store::Ledger, Fault::Fails);
    let after_a_while = |secs| (fleet.wait(secs), fleet.status(0, get("/"))).1;
    assert_eq!([0.1; 9].map(after_a_while).last(), Some(&503));
    fleet.mend(Store::Ledger);
    fleet.wait(600.0);
    assert_eq!(fleet.at_once((0..3).map(|_| (0, get("/")))), [200; 3]);
}
