//! Background work: the head count and the export of telemetry.

use crate::fleet::{Fleet, get, header};
use rltbe_service::memory::Fault;
use rltbe_service::rules::Described;
use rltbe_service::{Host, Store};
use serde_json::json;

/// Gives each isolate ten new connections a second, and returns the first isolate's N.
fn isolates_counted(fleet: &Fleet, secs: usize) -> f64 {
    for turn in 0..secs * 10 {
        for on in 0..fleet.isolates.len() {
            fleet
                .send(on, Described { connection: format!("{} {turn}", fleet.secs()), ..get("/") });
        }
        fleet.wait(0.1);
    }
    let first = &fleet.isolates[0];
    first.service.limiter().fleet().isolates(first.host.now())
}

#[test]
fn the_head_count_follows_the_cache_and_says_once_that_it_is_gone() {
    for fault in [Fault::Fails, Fault::Hangs] {
        let fleet = Fleet::new(8, json!({ "name": "api", "rate": "1000/s" }));
        assert!((7.0..=8.0).contains(&isolates_counted(&fleet, 30)));
        assert!(fleet.logged("head_count_unavailable").is_empty());
        fleet.spoil(Store::Cache, fault);
        assert_eq!(isolates_counted(&fleet, 60), 1.0);
        assert_eq!(fleet.logged("head_count_unavailable").len(), 8);
        fleet.mend(Store::Cache);
        assert!((7.0..=8.0).contains(&isolates_counted(&fleet, 30)));
    }
}

#[test]
fn a_declared_fleet_writes_nothing_to_the_cache() {
    let rules = json!({ "fleet": { "isolates": 3 }, "rules": { "name": "api", "rate": "1000/s" } });
    let fleet = Fleet::new(2, rules);
    assert_eq!(isolates_counted(&fleet, 10), 3.0);
    assert!(fleet.world.entries.borrow().is_empty());
}

#[test]
fn counts_reach_the_ledger_once_however_it_fails() {
    for fault in [Fault::Fails, Fault::Hangs, Fault::LosesAnswers] {
        let fleet = Fleet::new(3, json!({ "name": "api", "rate": "1000/s" }));
        fleet.spoil(Store::Ledger, fault);
        isolates_counted(&fleet, 20);
        assert_eq!(fleet.metric(0, "rltbe_check_state{check=\"ledger\"}"), 2.0);
        fleet.mend(Store::Ledger);
        isolates_counted(&fleet, 10);
        fleet.wait(9.0);
        assert_eq!(fleet.metric(1, "rltbe_allowed_total{rule=\"api\"}"), 900.0);
    }
}

#[test]
fn an_export_gathers_for_five_seconds_and_carries_the_collectors_headers() {
    let otlp = json!({ "endpoint": "https://collector.example/", "headers": "PAIRS", "sample": 1 });
    let rules = json!({ "telemetry": { "otlp": otlp }, "rules": { "name": "api", "rate": "9/s" } });
    let fleet = Fleet::new(1, rules);
    fleet.world.settings.borrow_mut().insert("PAIRS", "a=Basic%20x=, b = 2".to_owned());
    assert!(header(&fleet.forward(0, get("/")).request, "traceparent").is_some());
    fleet.wait(4.0);
    fleet.forward(0, get("/"));
    assert!(fleet.world.posts.borrow().is_empty());
    fleet.wait(60.0);
    let posts = fleet.world.posts.borrow();
    let urls: Vec<_> = posts.iter().map(|(url, _)| url).collect();
    assert_eq!(
        urls,
        ["https://collector.example/v1/traces", "https://collector.example/v1/metrics"]
    );
    assert_eq!(["a", "b"].map(|name| header(&posts[0].1, name)), [Some("Basic x="), Some("2")]);
}
