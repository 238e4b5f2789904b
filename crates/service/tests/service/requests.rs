//! What a host is told to do with a request.

use crate::fleet::{Fleet, get, header, json_of};
use rltbe_service::rules::Described;
use rltbe_service::{Reply, Step};
use serde_json::json;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

#[test]
fn two_services_keep_separate_buckets() {
    let mut fleet = Fleet::new(1, json!({ "name": "api", "rate": "1/min" }));
    fleet.isolates.push(fleet.world.start(r#"{ "rules": { "name": "api", "rate": "2/min" } }"#));
    assert_eq!([0, 0, 1, 1, 1].map(|on| fleet.status(on, get("/"))), [200, 429, 200, 200, 429]);
}

#[test]
fn a_request_that_needs_nothing_from_outside_is_decided_at_the_first_poll() {
    for (mode, is_ready) in [("estimated", true), ("synced", true), ("exact", false)] {
        let fleet =
            Fleet::without_live_rules(1, json!({ "name": "api", "rate": "1/h", "mode": mode }));
        let request = get("/");
        let mut context = Context::from_waker(Waker::noop());
        let polled = std::pin::pin!(fleet.isolates[0].on().admit(&request)).poll(&mut context);
        assert_eq!(matches!(polled, Poll::Ready(Step::Forward(_))), is_ready, "{mode}");
    }
}

#[test]
fn forged_headers_are_removed_before_ours_are_set() {
    let fleet = Fleet::new(1, json!({ "name": "soft", "rate": "1/h", "action": "degrade" }));
    assert_eq!(fleet.forward(0, get("/")).request.iter().count(), 0);
    let forged = get("/").with("RLTBE-Degraded", "no").with("rltbe_x", "1").with("rltbeer", "1");
    assert_eq!(
        fleet.forward(0, forged).request.iter().collect::<Vec<_>>(),
        [("rltbe-degraded", ""), ("rltbe_x", ""), ("RLTBE-Degraded", "soft")]
    );
}

#[test]
fn only_the_three_numbers_give_way_to_a_tighter_origin() {
    let fleet =
        Fleet::without_live_rules(1, json!({ "name": "api", "rate": "5/h", "mode": "estimated" }));
    let response = fleet.forward(0, get("/")).response.to_edits();
    let tail = response.iter().skip_while(|(name, _)| *name != "X-RateLimit-Remaining");
    assert_eq!(
        tail.map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>(),
        [
            "X-RateLimit-Remaining: 4",
            "X-RateLimit-Limit: 5",
            "X-RateLimit-Reset: 2027-01-15T08:12:00Z"
        ]
    );
}

#[test]
fn a_line_break_in_a_value_adds_no_edit() {
    let reply = Reply::new(200, "text/plain", "").with("A", "1\nB\n2").with("C", "");
    let added: Vec<_> = reply.headers.iter().skip(2).collect();
    assert_eq!(added, [("A", "1"), ("C", "")]);
}

#[test]
fn a_refusal_is_made_again_only_when_it_differs() {
    let rules = json!({ "cors": { "origins": "*" }, "rules": { "name": "api", "rate": "1/h" } });
    let fleet = Fleet::new(1, rules);
    fleet.forward(0, get("/"));
    let first = fleet.answer(0, get("/"));
    assert!(Rc::ptr_eq(&first, &fleet.answer(0, get("/"))));
    let for_page = fleet.answer(0, get("/").with("origin", "https://a.example"));
    assert_eq!(header(&for_page.headers, "Access-Control-Allow-Origin"), Some("https://a.example"));
    fleet.wait(100.0);
    assert_eq!(header(&fleet.answer(0, get("/")).headers, "Retry-After"), Some("3500"));
}

#[test]
fn the_address_is_the_hosts_to_give_and_no_header_changes_it() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "1/h" }));
    let claiming = |address| get("/").with("cf-connecting-ip", address);
    assert_eq!(["10.0.0.1", "10.0.0.2"].map(|ip| fleet.status(0, claiming(ip))), [200, 429]);
    assert_eq!(fleet.status(0, get("/").from("192.0.2.2")), 200);
}

#[test]
fn a_body_is_read_for_a_rule_that_needs_it() {
    let fleet = Fleet::new(1, json!({ "name": "login", "key": "body:email", "rate": "1/h" }));
    let login = |email: &str| Described {
        body: json!({ "email": email }).to_string().into(),
        ..get("/").with("content-type", "application/json")
    };
    assert_eq!(["a", "b", "a"].map(|email| fleet.status(0, login(email))), [200, 200, 429]);
}

#[test]
fn with_no_valid_rules_every_request_is_told_why_until_some_come() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rat": "1/h" }));
    let reply = fleet.answer(0, get("/"));
    assert!(reply.status == 503 && reply.body.contains("did you mean `rate`"), "{reply:?}");
    let rules = json!({ "rules": { "name": "api", "rate": "1/h" } }).to_string();
    fleet.world.settings.borrow_mut().insert("RLTBE_RULES", rules);
    fleet.isolates[0].on().configure();
    assert_eq!([0, 0].map(|on| fleet.status(on, get("/"))), [200, 429]);
}

#[test]
fn a_route_names_its_methods() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "1/h" }));
    let reply = fleet.admin(0, "POST rules", "");
    assert_eq!((reply.status, header(&reply.headers, "Allow")), (405, Some("GET, PUT, DELETE")));
    assert_eq!(fleet.admin(0, "HEAD rules", "").status, 200);
}

#[test]
fn a_question_may_give_a_place_and_a_body() {
    let rule = json!({ "name": "login", "match": { "country": "DE", "asn": 64496 }, "key": "body:user", "rate": "1/min" });
    let fleet = Fleet::new(1, rule);
    let is_allowed = |country, user| {
        let body = json!({ "user": user }).to_string();
        let question = json!({ "endpoint": "/", "country": country, "asn": 64496, "body": body });
        json_of(&fleet.admin(0, "POST check", &question.to_string()))["allowed"] == true
    };
    let asked = [("DE", "ada"), ("DE", "ada"), ("DE", "bob"), ("FR", "ada")];
    assert_eq!(asked.map(|(country, user)| is_allowed(country, user)), [true, false, true, true]);
    assert_eq!(fleet.admin(0, "POST check", r#"{ "endpoint": "/", "asn": 1.5 }"#).status, 400);
}
