//! Hints, where the simulator does not reach: real requests, real rules, and a cache that misbehaves.

use crate::fleet::{ADMIN, Fleet, get, header};
use rltbe_service::limiter::ResponseHead;
use rltbe_service::memory::{Conditions, Fault};
use rltbe_service::rules::Described;
use rltbe_service::{Step, Store};
use serde_json::{Value, json};

fn file(hints: bool, more: Value) -> Value {
    let mut rule = json!({ "name": "api", "rate": "10/s", "burst": 20 });
    rule.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    json!({ "name": "shop", "fleet": { "hints": hints }, "rules": rule })
}

/// Sends 80 requests a second for `secs`, to each isolate in turn over one connection. The origin's
/// answer says that each cost `used`. Returns how many a second were allowed.
fn flood(fleet: &Fleet, secs: usize, used: &str, mut between: impl FnMut(usize)) -> f64 {
    let mut allowed = 0;
    for turn in 0..secs * 80 {
        let on = turn % fleet.isolates.len();
        let request = Described { connection: on.to_string(), ..get("/") };
        if let Step::Forward(forward) = fleet.send(on, request) {
            allowed += 1;
            if let Some(mut ticket) = forward.ticket {
                let head = ResponseHead { status: 200, header: &|_| Some(used.to_owned()) };
                fleet.isolates[on].on().tickets().responded(&mut ticket, &head);
                fleet.isolates[on].on().tickets().ended(ticket, 0.0);
            }
        }
        between(turn);
        fleet.wait(1.0 / 80.0);
    }
    f64::from(allowed) / secs as f64
}

/// The same, once the first burst and its debt are past.
fn settled(fleet: &Fleet, used: &str, mut between: impl FnMut(usize)) -> f64 {
    flood(fleet, 30, used, &mut between);
    flood(fleet, 60, used, between)
}

fn assert_near(found: f64, wanted: f64) {
    assert!((found / wanted - 1.0).abs() < 0.1, "{found} a second, and not about {wanted}");
}

fn entry(fleet: &Fleet) -> Vec<Value> {
    serde_json::from_str(&fleet.world.entries.borrow().values().next().unwrap().0).unwrap()
}

fn change_entry(fleet: &Fleet, change: impl Fn(&str) -> String) {
    for (text, _) in fleet.world.entries.borrow_mut().values_mut() {
        *text = change(text);
    }
}

#[test]
fn a_pool_is_held_with_or_without_a_secret_and_not_at_all_without_hints() {
    for (hints, secret, wanted) in [(true, "s", 10.0), (true, "", 10.0), (false, "s", 80.0)] {
        let fleet = Fleet::new(8, file(hints, json!({})));
        fleet.world.settings.borrow_mut().insert("RLTBE_SECRET", secret.to_owned());
        for isolate in fleet.isolates.iter() {
            isolate.on().configure();
        }
        assert_near(settled(&fleet, "", drop), wanted);
        assert_eq!(entry(&fleet).iter().any(|peer| peer.get("hints").is_some()), hints);
    }
}

#[test]
fn costs_that_settle_and_refunds_are_carried() {
    let cost = json!({ "cost": { "reserve": 1, "settle": "header:x-used" } });
    for (used, wanted) in [("4", 2.5), ("0.25", 40.0), ("0", 80.0)] {
        assert_near(settled(&Fleet::new(8, file(true, cost.clone())), used, drop), wanted);
    }
}

#[test]
fn a_tier_is_held_to_its_own_rate() {
    let tiers = json!({ "tiers": [{ "name": "pro", "match": { "path": "/" }, "rate": "30/s" }] });
    assert_near(settled(&Fleet::new(8, file(true, tiers)), "", drop), 30.0);
}

#[test]
fn changed_rules_keep_the_debt_and_set_the_new_rate() {
    let fleet = Fleet::new(8, file(true, json!({})));
    settled(&fleet, "", drop);
    let slower = file(true, json!({ "rate": "5/s" })).to_string();
    fleet.world.settings.borrow_mut().insert("RLTBE_RULES", slower);
    for isolate in fleet.isolates.iter() {
        isolate.on().configure();
    }
    assert!(flood(&fleet, 2, "", drop) <= 10.0);
    assert_near(flood(&fleet, 60, "", drop), 5.0);
}

#[test]
fn a_refused_client_is_told_that_nothing_is_left_and_when_to_come_back() {
    let fleet = Fleet::new(8, file(true, json!({})));
    settled(&fleet, "", drop);
    let refusal = (0..3).find_map(|_| match fleet.send(0, get("/")) {
        Step::Answer(reply) => Some(reply),
        Step::Forward(_) => None,
    });
    let headers = &refusal.unwrap().headers;
    assert_eq!(header(headers, "X-RateLimit-Remaining"), Some("0"));
    fleet.wait(header(headers, "Retry-After").unwrap().parse().unwrap());
    assert_eq!(fleet.status(0, get("/")), 200);
}

#[test]
fn a_flood_of_new_keys_neither_grows_the_entry_nor_pushes_out_the_heaviest() {
    let fleet = Fleet::new(8, file(true, json!({})));
    let strangers = |turn: usize| {
        for stranger in turn * 8..turn * 8 + 8 {
            let address = std::net::Ipv4Addr::from_bits((1 << 28) + stranger as u32).to_string();
            for _ in 0..2 {
                _ = fleet.send(stranger % 8, get("/").from(&address));
            }
        }
    };
    assert_near(settled(&fleet, "", strangers), 10.0);
    assert_eq!(fleet.metric(0, "rltbe_hinted_keys"), 512.0);
    assert!(Value::from(entry(&fleet)).to_string().len() < 18_000);
}

#[test]
fn a_cache_that_fails_forgets_or_holds_garbage_allows_no_more_than_without_hints() {
    let garbage =
        ["{", "[]", r#"[{"id":1,"load":1,"at":1,"hints":"AQAAAP////8AAAAAAAAAAP////8"}]"#];
    let allowed = |hints, conditions, text: &str| {
        let fleet = Fleet::new(8, file(hints, json!({ "rate": "5/s" })));
        fleet.world.provide(Store::Cache, conditions);
        flood(&fleet, 30, "", |_| change_entry(&fleet, |_| text.to_owned()))
    };
    let failing = |fault| Conditions { fault: Some(fault), ..Conditions::default() };
    let forgetting = Conditions { lost_writes: 1.0, ..Conditions::default() };
    let broken =
        [failing(Fault::Fails), failing(Fault::Hangs), forgetting].map(|broken| (broken, ""));
    for (conditions, text) in
        broken.into_iter().chain(garbage.map(|text| (Conditions::default(), text)))
    {
        let found = allowed(true, conditions, text);
        assert!((5.0..=allowed(false, conditions, text)).contains(&found), "{found} with {text}");
    }
}

#[test]
fn isolates_with_and_without_hints_count_each_other_and_the_hints_survive() {
    let mut fleet = Fleet::new(6, file(true, json!({})));
    let plain = file(false, json!({})).to_string();
    fleet.isolates.extend([0, 1].map(|_| fleet.world.start(&plain)));
    // The two without hints each allow the whole limit, and the other six share it.
    assert_near(settled(&fleet, "", drop), 30.0);
    assert_eq!(entry(&fleet).len(), 8);
}

#[test]
fn the_operator_sees_the_age_of_the_hints_or_why_there_are_none() {
    let fleet = Fleet::new(8, file(true, json!({})));
    let status = |host: &str| {
        let request = Described::new("GET", &format!("https://{host}/.rltbe/status"));
        fleet.answer(0, request.with("authorization", &format!("Bearer {ADMIN}"))).body.clone()
    };
    flood(&fleet, 10, "", drop);
    assert!(fleet.metric(0, "rltbe_hints_age_seconds") < 1.0);
    assert!(status("a.example").contains("s old; heavy keys: 1"));
    fleet.spoil(Store::Cache, Fault::Fails);
    flood(&fleet, 40, "", drop);
    assert!(fleet.metric(0, "rltbe_hints_age_seconds") > 30.0);
    assert!(status("a.example").contains("a Cache Rule that bypasses the cache"));
    assert!(status("shop.me.workers.dev").contains("On workers.dev"));
}

#[test]
fn hints_with_a_declared_fleet_are_an_error() {
    let rules = json!({ "fleet": { "hints": true, "isolates": 4 }, "rules": [] });
    assert!(Fleet::new(1, rules).answer(0, get("/")).body.contains("fleet.hints: hints travel"));
}
