//! A browser that is refused, its challenge, and what Turnstile says of it.

use crate::fleet::{Exchange, Fleet, LONG_SECRET, bare, get};
use rltbe_service::Response;
use rltbe_service::rules::Described;
use serde_json::{Value, json};

fn fleet(rules: Value) -> Fleet {
    let turnstile = json!({ "site_key": "0xKEY", "secret": "TURNSTILE" });
    let fleet = Fleet::new(2, json!({ "turnstile": turnstile, "rules": rules }));
    fleet.set("RLTBE_SECRET", LONG_SECRET);
    fleet.set("TURNSTILE", "the widget's secret");
    turnstile_says(&fleet, 200, yes());
    fleet
}

fn pages(name: &str) -> Value {
    json!({ "name": name, "rate": "2/h", "mode": "exact", "pass": "challenge" })
}

fn yes() -> Value {
    json!({ "success": true, "hostname": "API.example.com", "action": "rltbe" })
}

fn turnstile_says(fleet: &Fleet, status: u16, verdict: Value) {
    fleet.world.post_answer.replace(Response {
        status,
        body: verdict.to_string(),
        retry_after: None,
    });
}

fn browse() -> Described {
    get("/products/7?colour=red").with("accept", "text/html,*/*;q=0.8")
}

/// Uses up the request's bucket, and gives what its page then asks for.
fn challenge(fleet: &Fleet, request: Described) -> Option<String> {
    while fleet.serve(0, request.clone()) == 200 {}
    let page = fleet.answer(0, request);
    Some(page.body.split("data-wanted=\"").nth(1)?.split('"').next()?.to_owned())
}

fn answer(fleet: &Fleet, wanted: &str) -> Exchange {
    fleet.exchange(1, browse().with("x-rltbe-challenge", &format!("{wanted} token")), &bare(418))
}

fn served(fleet: &Fleet, request: Described) -> usize {
    (0..5).filter(|_| fleet.serve(0, request.clone()) == 200).count()
}

#[test]
fn a_browser_that_passes_has_its_own_bucket_for_half_an_hour_and_is_not_challenged_again() {
    let fleet =
        fleet(json!({ "name": "pages", "rate": "2/day", "pass": "challenge", "backoff": {} }));
    let wanted = challenge(&fleet, browse()).unwrap();
    for _ in 0..30 {
        fleet.wait(0.1);
        assert_eq!(
            fleet.answer(0, get("/")).headers.get("Content-Type"),
            Some("application/problem+json")
        );
    }
    let passed = answer(&fleet, &wanted);
    assert_eq!((passed.status, passed.headers.get("Cache-Control")), (200, Some("no-store")));
    assert_eq!(
        fleet.world.posts.borrow()[0].0,
        "https://challenges.cloudflare.com/turnstile/v0/siteverify"
    );
    let holder = browse().with("cookie", &passed.cookie().unwrap());
    assert_eq!(served(&fleet, holder.clone()), 2);
    assert_eq!(challenge(&fleet, holder.clone()), None);

    let elsewhere = holder.clone().from("192.0.2.9");
    assert!(challenge(&fleet, elsewhere).is_some());
    fleet.wait(1801.0);
    assert!(challenge(&fleet, holder).is_some());
}

#[test]
fn only_a_yes_for_this_host_and_this_page_gives_a_pass() {
    let verdicts = [
        (200, json!({ "success": false, "hostname": "api.example.com", "action": "rltbe" }), false),
        (200, json!({ "success": true, "hostname": "api.example.com", "action": "login" }), false),
        (200, json!({ "success": true, "hostname": "evil.example", "action": "rltbe" }), true),
        (200, json!({ "success": true, "action": "rltbe" }), true),
        (200, json!({ "success": "true" }), true),
        (400, json!({ "success": false, "error-codes": ["invalid-input-secret"] }), true),
        (502, yes(), true),
    ];
    for (status, verdict, is_reported) in verdicts {
        let fleet = fleet(pages("pages"));
        turnstile_says(&fleet, status, verdict.clone());
        let refused = answer(&fleet, &challenge(&fleet, browse()).unwrap());
        assert_eq!((refused.status, refused.cookie()), (429, None), "{verdict}");
        assert_eq!(fleet.logged("challenge_failed").len(), usize::from(is_reported), "{verdict}");
        let checks = fleet.admin(1, "GET checks", "");
        assert_eq!(checks.body.contains("A challenge could not be checked"), is_reported);
    }
}

#[test]
fn one_challenge_serves_every_rule_that_refuses_and_is_not_offered_where_it_cannot_help() {
    let both = fleet(json!([pages("a"), pages("b")]));
    let passed = answer(&both, &challenge(&both, browse()).unwrap());
    let cookies = passed.headers.iter().filter(|(name, _)| *name == "Set-Cookie");
    let holder = cookies
        .fold(browse(), |it, (_, value)| it.with("cookie", value.split(';').next().unwrap()));
    assert_eq!(served(&both, holder), 2);

    let other = json!({ "name": "other", "rate": "2/h", "mode": "exact" });
    assert_eq!(challenge(&fleet(json!([pages("a"), other])), browse()), None);
    let block = json!({ "name": "closed", "action": "block" });
    assert_eq!(challenge(&fleet(json!([pages("a"), block])), browse()), None);
}

#[test]
fn an_answer_for_another_kind_of_pass_or_another_limiter_is_an_ordinary_request() {
    let fleet =
        fleet(json!([pages("pages"), { "name": "sale", "rate": "9/s", "pass": "admission" }]));
    let wanted = challenge(&fleet, browse()).unwrap();
    let rules = fleet.isolates[0].service.limiter().rules().clone();
    let sales_scope = rules.passes.as_ref().unwrap().list()[1].scope;
    for other in
        [format!("{sales_scope:x}-1 token"), "1-1 token".into(), wanted.clone(), String::new()]
    {
        assert!(
            fleet
                .answer(0, browse().with("x-rltbe-challenge", &other))
                .body
                .contains("data-wanted")
        );
    }
    let too_long = answer(&fleet, &format!("{wanted} {}", "x".repeat(2049)));
    assert_eq!((too_long.status, fleet.world.posts.borrow().len()), (429, 0));
}

#[test]
fn an_address_gets_only_so_many_passes_and_causes_only_so_many_calls() {
    let pass = json!({ "by": "challenge", "per_address": "3/h" });
    let fleet = fleet(json!({ "name": "pages", "rate": "2/h", "pass": pass }));
    let wanted = challenge(&fleet, browse()).unwrap();
    assert_eq!((0..300).filter_map(|_| answer(&fleet, &wanted).cookie()).count(), 3);
    assert_eq!(fleet.world.posts.borrow().len(), 100);
    assert!(fleet.logged("pass_withheld")[0]["message"].as_str().unwrap().contains("\"pages\""));
}

#[test]
fn fields_of_cf_can_spare_a_crawler_and_be_a_key() {
    let crawlers = json!([{ "cf": { "verifiedBotCategory": "*" } }, { "cf": { "botManagement.verifiedBot": true } }]);
    let fleet = fleet(
        json!({ "name": "pages", "match": { "not": crawlers }, "key": "cf:botManagement.ja4", "rate": "2/h" }),
    );
    let with = |cf: Value| served(&fleet, Described { cf: cf.as_object().cloned(), ..browse() });
    assert_eq!(with(json!({ "verifiedBotCategory": "Search Engine Crawler" })), 5);
    assert_eq!(with(json!({ "botManagement": { "verifiedBot": true, "ja4": "a" } })), 5);
    assert_eq!(with(json!({ "botManagement": { "verifiedBot": false, "ja4": "a" } })), 2);
    assert_eq!(with(json!({ "botManagement": { "ja4": "b" }, "verifiedBotCategory": "" })), 2);
    assert_eq!([with(json!({ "botManagement": { "ja4": "a" } })), with(Value::Null)], [0, 2]);
}
