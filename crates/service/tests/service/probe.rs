//! The route with which `rltbe doctor --probe` measures a fleet.

use crate::fleet::{Fleet, get, json_of};
use rltbe_service::memory::{Conditions, EPOCH};
use rltbe_service::rules::Described;
use rltbe_service::{Store, limiter::Span};
use serde_json::{Value, json};

fn fleet() -> Fleet {
    Fleet::new(2, json!({ "name": "api", "rate": "3/h", "key": [] }))
}

fn step(fleet: &Fleet, on: usize, step: Value) -> Value {
    json_of(&fleet.admin(on, "POST probe", &step.to_string()))
}

#[test]
fn the_trial_limit_needs_the_admin_token_and_takes_nothing_from_a_real_one() {
    let fleet = fleet();
    assert_eq!(fleet.status(0, Described::new("POST", "https://a.example/.rltbe/probe")), 401);
    let request = json!({ "step": "try", "client": 1, "connection": 1 });
    let allowed = (0..30).filter(|_| step(&fleet, 0, request.clone())["is_allowed"] == true);
    assert_eq!(allowed.count(), 20);
    assert_eq!([(); 4].map(|()| fleet.status(0, get("/"))), [200, 200, 200, 429]);
}

#[test]
fn a_watch_tells_an_ignored_overwrite_from_one_that_shows_and_from_no_entry() {
    let working = Fleet::conditions(None);
    for (conditions, seen) in [
        (working, json!({ "overwrite": 0.0 })),
        (Conditions { ignored_overwrites: 1.0, ..working }, json!("first_write")),
        (Conditions { lost_writes: 1.0, ..working }, json!("nothing")),
    ] {
        let fleet = fleet();
        fleet.world.provide(Store::Cache, conditions);
        let start = (Span::secs(fleet.secs()) + EPOCH).as_millis();
        step(&fleet, 0, json!({ "step": "write", "entry": 7, "start": start }));
        let watched = step(&fleet, 1, json!({ "step": "watch", "entry": 7, "start": start }));
        assert_eq!(watched["seen"], seen);
    }
}

#[test]
fn a_step_that_makes_no_sense_is_refused_or_ends_soon() {
    let fleet = fleet();
    for body in ["", "[]", r#"{"step":"fly"}"#, r#"{"step":"try","client":-1,"connection":0}"#] {
        assert_eq!(fleet.admin(0, "POST probe", body).status, 400, "{body}");
    }
    for start in [1e300, -1e300] {
        let before = fleet.secs();
        step(&fleet, 0, json!({ "step": "watch", "entry": u64::MAX, "start": start }));
        assert!(fleet.secs() - before < 5.0);
    }
}
