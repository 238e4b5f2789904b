//! Live rules.

use crate::fleet::{Fleet, get, header};
use rltbe_service::Store;
use rltbe_service::limiter::Span;
use rltbe_service::memory::Conditions;
use rltbe_service::memory::Fault;
use serde_json::{Value, json};

const LIVE: &str = r#"{ "rules": { "name": "live", "rate": "1000/s" } }"#;

fn fleet() -> Fleet {
    Fleet::new(2, json!({ "name": "deployed", "rate": "1000/s" }))
}

fn rule_in_force(fleet: &Fleet, on: usize) -> String {
    let response = fleet.forward(on, get("/")).response.to_edits();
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
    for (fault, why) in [(Fault::Fails, "out of order"), (Fault::Hangs, "no answer within 5000 ms")]
    {
        let fleet = fleet();
        fleet.admin(0, "PUT rules", LIVE);
        fleet.spoil(Store::Config, fault);
        assert_eq!(fleet.admin(0, "DELETE rules", "").status, 503);
        for _ in 0..5 {
            fleet.wait(11.0);
            assert_eq!(rule_in_force(&fleet, 0), "live");
        }
        assert_eq!(fleet.logged("live_rules_unreadable").len(), 1);
        assert!(fleet.admin(0, "GET status", "").body.contains(&format!("RLTBE_CONFIG: {why}")));
    }
}

#[test]
fn an_entry_from_a_later_release_is_kept() {
    let fleet = fleet();
    let later = r#"{ "format": 2, "editions": [] }"#;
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
    for to in 4..=14 {
        assert_eq!(rollback(&to.to_string()), (200, format!("r{to}")));
    }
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

/// The names of the rules that a new isolate, with these built in, judges its first request by.
fn after_deploying(fleet: &mut Fleet, rules: Value) -> Vec<String> {
    let new = fleet.add(&json!({ "rules": rules }));
    let response = fleet.forward(new, get("/")).response.to_edits();
    let items = header(&response, "RateLimit").unwrap().split('"').skip(1).step_by(2);
    items.map(str::to_owned).collect()
}

fn plain(name: &str) -> Value {
    json!({ "name": name, "rate": "1000/s" })
}

fn strict(name: &str) -> Value {
    json!({ "name": name, "rate": "1000/s", "mode": "exact" })
}

#[test]
fn a_new_isolate_waits_for_the_live_rules_but_no_longer_than_a_second() {
    for (takes, waits, status) in [(0.4, 0.4, 403), (3.0, 1.0, 200)] {
        let fleet = fleet();
        fleet.admin(0, "PUT rules", r#"{ "rules": { "name": "closed", "action": "block" } }"#);
        fleet.world.provide(
            Store::Config,
            Conditions { there: Span::secs(takes), ..Conditions::default() },
        );
        let began = fleet.secs();
        assert_eq!(fleet.at_once((0..5).map(|_| (1, get("/")))), [status; 5]);
        assert!(
            (waits..waits + 0.11).contains(&(fleet.secs() - began + 1e-9)),
            "{}",
            fleet.secs() - began
        );
        fleet.wait(takes + 0.1);
        assert_eq!(fleet.status(1, get("/")), 403);
    }
}

#[test]
fn a_later_deploy_wins_with_the_hurried_limit_on_top_and_the_live_rules_stay_a_revision() {
    let mut fleet = fleet();
    fleet.admin(0, "POST deploy", "limit=100");
    let edited = fleet.admin(0, "GET rules", "").body.replace("deployed", "edited");
    fleet.admin(0, "PUT rules", &edited);
    assert_eq!(after_deploying(&mut fleet, plain("deployed")), ["edited", "default"]);
    assert_eq!(after_deploying(&mut fleet, plain("login")), ["login", "default"]);

    let new = fleet.isolates.len() - 1;
    fleet.admin(new, "PUT rules", LIVE);
    assert_eq!(after_deploying(&mut fleet, plain("login")), ["live"]);
    fleet.admin(new, "POST rollback", "");
    assert_eq!(after_deploying(&mut fleet, plain("login")), ["login", "default"]);
    fleet.admin(new, "POST rollback?to=2", "");
    assert_eq!(after_deploying(&mut fleet, plain("login")), ["edited", "default"]);
}

#[test]
fn a_rule_of_ones_own_named_default_and_a_new_layout_change_nothing() {
    let mut fleet = fleet();
    fleet.admin(0, "PUT rules", &LIVE.replace("live", "default"));
    fleet.set("RLTBE_RULES", r#"{ "rules": { "rate": "1000/s",   "name": "deployed" } }"#);
    assert_eq!(rule_in_force(&fleet, 0), "default");
    fleet.set("RLTBE_RULES", "");
    assert_eq!(after_deploying(&mut fleet, plain("other")), ["other"]);
}

#[test]
fn a_deploy_that_would_drop_a_strict_rule_waits_for_the_operator() {
    let mut fleet = fleet();
    fleet.admin(0, "PUT rules", &json!({ "rules": strict("login") }).to_string());
    assert_eq!(
        after_deploying(&mut fleet, json!([strict("login"), plain("new")])),
        ["login", "new"]
    );
    assert!(fleet.logged("deployed_rules_masked").is_empty());
    assert_eq!(after_deploying(&mut fleet, json!([plain("login"), plain("new")])), ["login"]);

    let new = fleet.isolates.len() - 1;
    assert!(fleet.admin(new, "GET status", "").body.contains("lack the strict rule"));
    assert_eq!(fleet.logged("deployed_rules_masked").len(), 1);
    assert_eq!(fleet.metric(new, "rltbe_rules_invalid"), 1.0);
    assert_eq!(fleet.admin(new, "POST deploy", "limit=100").status, 200);
    assert!(fleet.admin(new, "GET status", "").body.contains("lack the strict rule"));
    fleet.admin(new, "DELETE rules", "");
    assert!(!fleet.admin(new, "GET status", "").body.contains("lack the strict rule"));
    assert!(fleet.admin(new, "GET rules", "").body.contains("new"));
}

#[test]
fn a_hurried_limit_never_takes_the_place_of_a_strict_rule() {
    let mut fleet = fleet();
    fleet.admin(0, "POST deploy", "limit=100");
    let new = fleet.add(&json!({ "rules": strict("default") }));
    assert!(fleet.admin(new, "GET rules", "").body.contains("exact"));
    let refusal = fleet.admin(new, "POST deploy", "limit=100");
    assert!(refusal.status == 400 && refusal.body.contains("strict rule"), "{refusal:?}");
}

#[test]
fn undoing_a_deploy_brings_back_what_was_in_force_before_it() {
    let mut fleet = fleet();
    fleet.admin(0, "PUT rules", LIVE);
    assert_eq!(after_deploying(&mut fleet, plain("bad")), ["bad"]);
    assert_eq!(after_deploying(&mut fleet, plain("deployed")), ["live"]);
}

#[test]
fn a_deploy_takes_the_place_of_live_rules_that_do_not_load_only_with_their_strict_rules() {
    let mut fleet = fleet();
    let rules =
        json!({ "jwt": { "jwks_url": "https://id.example.com" }, "rules": strict("login") });
    let entry = json!({ "format": 1, "revision": 1, "rules": rules.to_string(), "deployed": "0" });
    fleet.world.entries.borrow_mut().insert("rules".to_owned(), (entry.to_string(), None));
    assert_eq!(fleet.status(0, get("/")), 503);
    assert_eq!(after_deploying(&mut fleet, strict("login")), ["login"]);
}

#[test]
fn a_first_read_that_fails_is_tried_again_at_once_and_then_every_second() {
    for (down_for, first) in [(0.15, 403), (2.0, 200)] {
        let fleet = fleet();
        fleet.admin(0, "PUT rules", r#"{ "rules": { "name": "closed", "action": "block" } }"#);
        fleet.spoil(Store::Config, Fault::Fails);
        let world = fleet.world.clone();
        fleet.world.clock.run(async move {
            world.clock.sleep(Span::secs(down_for)).await;
            world.provide(Store::Config, Fleet::conditions(None));
        });
        assert_eq!(fleet.status(1, get("/")), first);
        fleet.wait(2.0);
        fleet.status(1, get("/"));
        fleet.wait(0.1);
        assert_eq!(fleet.status(1, get("/")), 403);
    }
}

#[test]
fn each_rollback_goes_further_back() {
    let fleet = fleet();
    let put = |name| fleet.admin(0, "PUT rules", &LIVE.replace("live", name));
    let back = || (fleet.admin(1, "POST rollback", "").status, rule_in_force(&fleet, 1));
    for name in ["a", "b", "bad"] {
        put(name);
    }
    assert_eq!(back(), (200, "b".to_owned()));
    put("c");
    let wanted = [(200, "b"), (200, "a"), (200, "deployed"), (409, "deployed")];
    assert_eq!([(); 4].map(|()| back()), wanted.map(|(status, name)| (status, name.to_owned())));
}

#[test]
fn stored_rules_that_no_longer_load_stop_a_new_isolate_only_if_one_is_strict() {
    for (rule, status) in [(strict("live"), 503), (plain("live"), 200)] {
        let fleet = fleet();
        assert_eq!(rule_in_force(&fleet, 0), "deployed");
        let rules = json!({ "jwt": { "jwks_url": "https://id.example.com" }, "rules": rule });
        let entry = json!({ "format": 1, "revision": 1, "rules": rules.to_string() });
        fleet.world.entries.borrow_mut().insert("rules".to_owned(), (entry.to_string(), None));
        for _ in 0..2 {
            fleet.wait(11.0);
            assert_eq!([0, 1].map(|on| fleet.status(on, get("/"))), [200, status]);
        }
        assert_eq!(fleet.admin(1, "DELETE rules", "").status, 200);
        assert_eq!(fleet.status(1, get("/")), 200);
    }
}
