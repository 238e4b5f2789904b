//! What a job that deploys rules needs: a dry run, a note, earlier revisions, and no slip taken in silence.

use crate::fleet::{Fleet, json_of};
use serde_json::{Value, json};

fn file(rate: &str) -> String {
    json!({ "rules": { "name": "api", "rate": rate } }).to_string()
}

fn deployed() -> Fleet {
    Fleet::new(1, json!({ "name": "api", "rate": "9/s" }))
}

fn revisions(fleet: &Fleet) -> Vec<Value> {
    json_of(&fleet.admin(0, "GET revisions", ""))["revisions"].as_array().unwrap().clone()
}

#[test]
fn a_dry_run_answers_as_the_change_would_and_stores_nothing() {
    let fleet = Fleet::new(1, json!({ "name": "monthly", "quota": "9/month" }));
    let renamed = json!({ "rules": { "name": "renamed", "quota": "9/month" } }).to_string();
    for (query, body, status) in [
        ("", file("9/mni"), 400),
        ("", renamed.clone(), 409),
        ("guard=1s", file("5/s"), 400),
        ("force=1&guard=10min", renamed.clone(), 200),
        ("", renamed, 200),
    ] {
        let stored = fleet.world.entries.borrow().get("rules").cloned();
        let dry = fleet.admin(0, &format!("PUT rules?dry_run=1&{query}"), &body);
        assert_eq!(fleet.world.entries.borrow().get("rules"), stored.as_ref());
        assert_eq!(json_of(&fleet.admin(0, "GET status", ""))["guard"].is_null(), stored.is_none());
        let real = fleet.admin(0, &format!("PUT rules?{query}"), &body);
        assert_eq!((dry.status, real.status, &dry.body), (status, status, &real.body));
        for name in ["ETag", "RLTBE-Revision", "RLTBE-Source"] {
            assert_eq!(dry.headers.get(name), real.headers.get(name));
        }
        assert_eq!(dry.headers.get("RLTBE-Dry-Run").is_some(), status == 200);
    }
}

#[test]
fn a_change_with_a_parameter_that_its_route_does_not_take_is_not_made() {
    let fleet = deployed();
    fleet.admin(0, "PUT rules", &file("5/s"));
    let rules = file("1/s");
    let block = json!({ "rule": "api", "key": "192.0.2.1", "block": true }).to_string();
    for (route, body, words) in [
        ("PUT rules?gaurd=10min", &*rules, "`gaurd`"),
        ("PUT rules?dry_run", &rules, "1 or 0"),
        ("PUT rules?dry_run=0&dry_run=1", &rules, "twice"),
        ("POST rollback?revision=0", "", "`revision`"),
        ("POST rollback", "revision=0", "to=7"),
        ("POST rollback?dry_run=1", "", "`dry_run`"),
        ("DELETE rules?dry_run=1", "", "`dry_run`"),
        ("DELETE rules", "dry_run=1", "no body"),
        ("POST deploy?guard=10min", "limit=1", "`guard`"),
        ("POST overrides?for=1h", &block, "`for`"),
        ("POST usage/restart?rule=api", "", "`rule`"),
    ] {
        let reply = fleet.admin(0, route, body);
        assert!(reply.status == 400 && reply.body.contains(words), "{route}: {}", reply.body);
    }
    assert_eq!(revisions(&fleet).len(), 2);
    assert_eq!(fleet.admin(0, "GET rules?cache=1", "").status, 200);
}

#[test]
fn each_revision_keeps_its_own_note_and_can_be_read() {
    let fleet = deployed();
    fleet.admin(0, "PUT rules?note=Half+as+%22many%22", &file("5/s"));
    fleet.admin(0, "PUT rules", &file("1/s"));
    fleet.admin(0, "POST rollback", "");
    fleet.admin(0, "DELETE rules?note=done", "");
    let notes: Value = revisions(&fleet).iter().map(|it| it["note"].clone()).collect();
    assert_eq!(notes, json!(["done", null, null, "Half as \"many\"", null]));
    assert_eq!(fleet.logged("rules_changed")[0]["note"], "Half as \"many\"");

    for (revision, rate) in ["9/s", "5/s", "1/s", "5/s", "9/s"].into_iter().enumerate() {
        let reply = fleet.admin(0, &format!("GET revisions/{revision}"), "");
        assert_eq!(json_of(&reply)["rules"]["rate"], rate, "{revision}");
    }
    let too_long = format!("PUT rules?note={}", "x".repeat(501));
    let routes = ["GET revisions/5", "GET revisions/last", &too_long];
    assert_eq!(routes.map(|route| fleet.admin(0, route, &file("2/s")).status), [404, 404, 400]);
}
