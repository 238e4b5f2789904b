//! Live rules.

use crate::fleet::{Fleet, get, header};
use rltbe_service::Store;
use rltbe_service::memory::Fault;
use serde_json::json;

const LIVE: &str = r#"{ "rules": { "name": "live", "rate": "1000/s" } }"#;

fn fleet() -> Fleet {
    Fleet::new(2, json!({ "name": "deployed", "rate": "1000/s" }))
}

fn rule_in_force(fleet: &Fleet, on: usize) -> String {
    let response = fleet.forward(on, get("/")).response;
    fleet.wait(0.1);
    header(&response, "RateLimit").unwrap().split('"').nth(1).unwrap().to_owned()
}

#[test]
fn a_change_holds_at_once_where_it_is_made_and_elsewhere_after_the_next_poll() {
    let fleet = fleet();
    assert_eq!(rule_in_force(&fleet, 1), "deployed");
    assert_eq!(fleet.admin(0, "PUT rules", LIVE).status, 200);
    assert_eq!([0, 1, 1].map(|on| rule_in_force(&fleet, on)), ["live", "deployed", "deployed"]);
    fleet.wait(10.0);
    assert_eq!([1, 1].map(|on| rule_in_force(&fleet, on)), ["deployed", "live"]);
}

#[test]
fn a_stale_read_does_not_undo_a_change_but_a_deleted_entry_does_in_the_end() {
    let fleet = fleet();
    fleet.admin(0, "PUT rules", LIVE);
    fleet.world.entries.borrow_mut().remove("rules");
    for (wait, rule) in [(60.0, "live"), (40.0, "deployed")] {
        fleet.wait(wait);
        rule_in_force(&fleet, 0);
        assert_eq!(rule_in_force(&fleet, 0), rule);
    }
}

#[test]
fn a_store_that_fails_leaves_the_rules_and_is_complained_of_once() {
    for fault in [Fault::Fails, Fault::Hangs] {
        let fleet = fleet();
        fleet.admin(0, "PUT rules", LIVE);
        fleet.spoil(Store::Config, fault);
        assert_eq!(fleet.admin(0, "DELETE rules", "").status, 503);
        for _ in 0..5 {
            fleet.wait(11.0);
            assert_eq!(rule_in_force(&fleet, 0), "live");
        }
        assert_eq!(fleet.logged("live_rules_unreadable").len(), 1);
        assert!(fleet.admin(0, "GET status", "").body.contains("RLTBE_CONFIG: out of order"));
    }
}

#[test]
fn an_entry_from_a_later_release_is_kept() {
    let (fleet, later) = (fleet(), r#"{ "format": 2, "editions": [] }"#);
    fleet.world.entries.borrow_mut().insert("rules".to_owned(), (later.to_owned(), None));
    let refusal = fleet.admin(0, "PUT rules", LIVE);
    assert!(refusal.status == 409 && refusal.body.contains("later release"), "{refusal:?}");
    assert_eq!(fleet.world.entries.borrow()["rules"].0, later);
}

#[test]
fn each_of_the_last_ten_revisions_can_be_put_back() {
    let rollback = |to: &str| {
        let fleet = fleet();
        for revision in 1..=14 {
            fleet.admin(0, "PUT rules", &LIVE.replace("live", &format!("r{revision}")));
        }
        let reply = fleet.admin(1, &format!("POST rollback?to={to}"), "");
        (reply.status, rule_in_force(&fleet, 1))
    };
    (4..=14).for_each(|to| assert_eq!(rollback(&to.to_string()), (200, format!("r{to}"))));
    let refused = ["3", "15", "last"].map(rollback);
    assert_eq!(refused, [409, 409, 400].map(|status| (status, "r14".to_owned())));
}

#[test]
fn a_revision_can_be_named_in_the_body() {
    let fleet = fleet();
    for name in ["r1", "r2", "r3"] {
        fleet.admin(0, "PUT rules", &LIVE.replace("live", name));
    }
    assert_eq!(fleet.admin(0, "POST rollback", "to=1").status, 200);
    assert_eq!(rule_in_force(&fleet, 0), "r1");
}
