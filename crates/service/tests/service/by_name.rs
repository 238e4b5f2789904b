//! Questions that name their rules and their key: `limit`, `peek`, `reset` and `flush`.

use crate::fleet::{Fleet, get, json_of, with_key};
use rltbe_service::limiter::answer::Problem;
use rltbe_service::memory::Fault;
use rltbe_service::{Answer, DecisionView, Question, Questions, Store};
use serde_json::{Value, json};

fn asking<T: 'static>(
    fleet: &Fleet,
    on: usize,
    question: &Value,
    ask: impl AsyncFnOnce(Questions, &Question) -> Result<T, Problem> + 'static,
) -> Result<T, String> {
    let isolate = fleet.isolates[on].clone();
    let question =
        Question::read(&question.to_string()).map_err(|problem| problem.detail.clone())?;
    let asked = async move { ask(isolate.on().questions(&get("/")), &question).await };
    fleet.world.finish(asked).unwrap().map_err(|problem| problem.detail.clone())
}

fn check(fleet: &Fleet, on: usize, question: &Value) -> Result<Answer, String> {
    asking(fleet, on, question, async |it, question| it.check(question).await)
}

fn limit(fleet: &Fleet, on: usize, question: &Value) -> DecisionView {
    check(fleet, on, question).unwrap().view
}

fn peek(fleet: &Fleet, on: usize, question: &Value) -> DecisionView {
    asking(fleet, on, question, async |it, question| it.peek(question).await).unwrap().view
}

fn reset(fleet: &Fleet, on: usize, question: &Value) -> Result<(), String> {
    asking(fleet, on, question, async |it, question| it.reset(question).await)
}

fn flush(fleet: &Fleet, on: usize) -> Result<(), String> {
    asking(fleet, on, &json!({}), async |it, _| it.flush().await)
}

fn used(view: &DecisionView) -> f64 {
    view.figures.unwrap().used
}

fn ada(rule: &str) -> Value {
    json!({ "rule": rule, "key": "ada" })
}

fn with(mut question: Value, field: &str, value: Value) -> Value {
    question[field] = value;
    question
}

#[test]
fn a_key_has_the_bucket_and_the_override_of_a_request_with_that_key() {
    let rule = json!({
        "name": "api", "match": { "path": "/" }, "key": ["header:x-api-key", "ip"], "rate": "3/day", "mode": "exact"
    });
    let fleet = Fleet::new(2, rule);
    let key = json!(["k1", "2001:db8::2"]);
    let question = json!({ "rule": "api", "key": key });
    assert_eq!(fleet.status(0, with_key("k1").from("2001:db8::1")), 200);
    assert_eq!(json_of(&fleet.admin(1, "POST check", &question.to_string()))["remaining"], 1.0);

    let block = json!({ "rule": "api", "key": key, "block": true });
    assert_eq!(fleet.admin(0, "POST overrides", &block.to_string()).status, 201);
    assert_eq!(limit(&fleet, 1, &question).reason, Some("blocked"));
    assert_eq!(peek(&fleet, 0, &question).reason, Some("blocked"));
}

#[test]
fn a_question_that_could_be_misjudged_fails_and_charges_nothing() {
    let rules = json!([
        { "name": "api", "key": "user", "rate": "9/day" },
        { "name": "pair", "key": ["user", "ip"], "rate": "9/day", "action": "shadow" },
        { "name": "tokens", "key": "user", "rate": "9/day", "cost": "llm" },
        { "name": "slots", "key": "user", "concurrency": 1 },
        { "name": "plan", "key": "user", "quota": "9/month", "resets_on": "customer:day" },
    ]);
    let fleet = Fleet::new(1, rules);
    let beside = |rule: &str| json!({ "rule": ["api", rule], "key": "ada" });
    for (question, words) in [
        (json!({ "rule": "api" }), "missing or empty"),
        (with(ada("api"), "key", json!(null)), "missing or empty"),
        (with(ada("api"), "key", json!(" ")), "missing or empty"),
        (with(ada("api"), "key", json!([{}])), "missing or empty"),
        (with(ada("api"), "key", json!([])), "one value for each part"),
        (json!({ "key": "ada" }), "or else `rule` and `key`"),
        (with(ada("api"), "ip", json!("192.0.2.1")), "or else `rule` and `key`"),
        (with(ada("api"), "rule", json!([])), "at least one rule"),
        (with(ada("api"), "cost", json!({ "apo": 2 })), "not one of the rules"),
        (with(ada("api"), "cost", json!({ "api": null })), "A cost is a number"),
        (with(ada("api"), "cost", json!(-1)), "A cost is a number"),
        (json!({ "rule": "pair", "key": ["ada", "nowhere"] }), "give an address"),
        (beside("cors-preflight"), "no rule named"),
        (beside("pair"), "one value for each part"),
        (beside("tokens"), "give `cost`"),
        (beside("slots"), "needs middleware"),
        (beside("plan"), "give `customer`"),
    ] {
        let reply = fleet.admin(0, "POST check", &question.to_string());
        assert!(reply.status == 400 && reply.body.contains(words), "{question}: {reply:?}");
    }
    assert_eq!(used(&peek(&fleet, 0, &ada("api"))), 0.0);
}

#[test]
fn tiers_and_exemptions_see_only_the_customer() {
    let tier = |name, when: Value, rate| json!({ "name": name, "match": when, "rate": rate });
    let tiers = [
        tier("elsewhere", json!({ "not": { "path": "/v1/**" } }), "90/day"),
        tier("pro-here", json!({ "customer": { "plan": "pro" }, "path": "/**" }), "80/day"),
        tier(
            "pro",
            json!({ "any": [{ "header": { "x": "1" } }, { "customer": { "plan": "pro" } }] }),
            "50/day",
        ),
    ];
    let file = json!({
        "exempt": [{ "not": { "path": "/v1/**" } }, { "customer": { "plan": "staff" } }],
        "rules": { "name": "api", "key": "user", "rate": "5/day", "tiers": tiers },
    });
    let fleet = Fleet::new(1, file);
    let size = |customer: Value| {
        limit(&fleet, 0, &with(ada("api"), "customer", customer)).figures.map(|it| it.limit)
    };
    assert_eq!(size(json!(null)), Some(5.0));
    assert_eq!(size(json!({ "plan": "pro" })), Some(50.0));
    assert_eq!(size(json!({ "limits": { "api": { "rate": "7/day" } } })), Some(7.0));
    assert_eq!(size(json!({ "plan": "staff" })), None);
}

#[test]
fn a_settled_cost_is_for_the_rules_whose_cost_varies() {
    let rules = json!([
        { "name": "calls", "key": "user", "rate": "100/day", "mode": "exact" },
        { "name": "tokens", "key": "user", "rate": "100/day", "mode": "estimated" },
        { "name": "monthly", "key": "user", "quota": "100/month" },
    ]);
    for (second, reserved, real, wanted) in [
        ("tokens", json!({ "tokens": 5 }), "8", [1.0, 8.0]),
        ("monthly", json!({ "monthly": 5 }), "8", [1.0, 8.0]),
        ("tokens", json!(null), "0", [0.0, 0.0]),
        ("monthly", json!(5), "8", [8.0, 8.0]),
        ("monthly", json!({ "monthly": 5 }), r#"{ "calls": 3 }"#, [3.0, 5.0]),
    ] {
        let fleet = Fleet::new(1, rules.clone());
        let question = json!({ "rule": ["calls", second], "key": "ada", "cost": reserved });
        let receipt = check(&fleet, 0, &question).unwrap().receipt;
        let settle = async move |it: Questions, question: &Question| {
            it.settle(question, receipt.as_deref(), real).await
        };
        asking(&fleet, 0, &question, settle).unwrap();
        assert_eq!(
            ["calls", second].map(|rule| used(&peek(&fleet, 0, &ada(rule)))),
            wanted,
            "{question}"
        );
    }
}

#[test]
fn a_peek_agrees_with_the_next_call_on_any_isolate_and_in_an_outage() {
    let rules = json!([
        { "name": "monthly", "key": "user", "quota": "2/month" },
        { "name": "metered", "key": "user", "quota": "2/month", "action": "shadow" },
    ]);
    let fleet = Fleet::new(4, rules);
    for on in 0..4 {
        let before = peek(&fleet, on, &ada("monthly"));
        assert_eq!((before.allowed, used(&before)), (on < 2, on.min(2) as f64));
        assert_eq!(limit(&fleet, on, &ada("monthly")).allowed, before.allowed);
        assert!(limit(&fleet, on, &ada("metered")).allowed);
    }
    assert_eq!(used(&peek(&fleet, 0, &ada("metered"))), 4.0);

    fleet.spoil(Store::Ledger, Fault::Fails);
    let unknown = peek(&fleet, 0, &json!({ "rule": "monthly", "key": "bob" }));
    assert_eq!((unknown.allowed, unknown.reason), (false, Some("ledger_down")));
    assert!(unknown.figures.is_none());
    assert!(limit(&fleet, 0, &json!({ "rule": "monthly", "key": "bob" })).figures.is_none());
}

#[test]
fn a_customers_own_limits_hold_under_a_rule_that_does_not_read_the_customer() {
    let fleet = Fleet::new(1, json!({ "name": "plan", "key": "user", "quota": "10/month" }));
    let customer =
        json!({ "limits": { "plan": { "quota": "5000/month" }, "plam": { "quota": "1/month" } } });
    let question = with(with(ada("plan"), "customer", customer), "cost", json!(0.4));
    limit(&fleet, 0, &question);
    let figures = limit(&fleet, 0, &question).figures.unwrap();
    assert_eq!((figures.limit, figures.used), (5000.0, 0.8));
    assert!(fleet.logged("customer_invalid")[0]["message"].as_str().unwrap().contains("plam"));
}

#[test]
fn a_reset_fills_every_tier_in_every_mode_whatever_the_debt() {
    let pro = with(ada("login"), "customer", json!({ "plan": "pro" }));
    for mode in ["estimated", "synced", "exact"] {
        let tiers =
            json!([{ "name": "pro", "match": { "customer": { "plan": "pro" } }, "rate": "4/day" }]);
        let rule = json!({ "name": "login", "key": "user", "rate": "3/day", "mode": mode, "tiers": tiers, "backoff": {} });
        let fleet = Fleet::new(2, rule);
        let admitted = |question| (0..30).filter(|_| limit(&fleet, 0, question).allowed).count();
        let receipt = check(&fleet, 0, &pro).unwrap().receipt;
        let overspend = async move |it: Questions, question: &Question| {
            it.settle(question, receipt.as_deref(), "40").await
        };
        asking(&fleet, 0, &pro, overspend).unwrap();
        let plain = ada("login");
        assert_eq!((admitted(&plain), admitted(&pro)), (3, 0), "{mode}");
        fleet.wait(0.6);
        assert_eq!(limit(&fleet, 0, &plain).reason, Some("backoff"), "{mode}");

        reset(&fleet, 0, &plain).unwrap();
        assert_eq!(used(&peek(&fleet, 1, &pro)), 0.0, "{mode}");
        assert_eq!((admitted(&plain), admitted(&pro)), (3, 4), "{mode}");
    }
}

#[test]
fn a_reset_of_a_full_bucket_writes_nothing() {
    let fleet =
        Fleet::new(1, json!({ "name": "login", "key": "user", "rate": "3/day", "mode": "exact" }));
    let reset_all = || {
        (0..200).for_each(|key| reset(&fleet, 0, &json!({ "rule": "login", "key": key })).unwrap())
    };
    // The first round makes the shards' tables.
    reset_all();
    let before = fleet.rows_written();
    reset_all();
    assert_eq!(fleet.rows_written(), before);
}

#[test]
fn after_a_flush_the_ledger_has_each_charge_once() {
    let rule =
        json!({ "name": "monthly", "key": "user", "quota": "1000000/month", "mode": "synced" });
    let fleet = Fleet::new(2, rule);
    let spend = || {
        (0..900).for_each(|at| {
            assert!(limit(&fleet, 0, &json!({ "rule": "monthly", "key": at % 300 })).allowed)
        })
    };
    let billed = || -> f64 {
        (0..300).map(|key| used(&peek(&fleet, 1, &json!({ "rule": "monthly", "key": key })))).sum()
    };
    spend();
    assert!(billed() < 900.0);
    flush(&fleet, 0).unwrap();
    assert_eq!(billed(), 900.0);

    spend();
    fleet.spoil(Store::Ledger, Fault::Fails);
    for _ in 0..4 {
        assert!(flush(&fleet, 0).unwrap_err().contains("does not answer"));
    }
    fleet.mend(Store::Ledger);
    flush(&fleet, 0).unwrap();
    assert_eq!(billed(), 1800.0);
    assert_eq!(fleet.status(0, get("/")), 200);
    fleet.wait(60.0);
    assert_eq!(billed(), 1800.0);
}

#[test]
fn a_rule_that_live_rules_have_removed_allows_and_is_logged() {
    let rule = |name| json!({ "name": name, "key": "user", "rate": "1/day" });
    let fleet = Fleet::new(1, json!([rule("old"), rule("kept")]));
    let live = json!({ "rules": [rule("kept")] });
    assert_eq!(fleet.admin(0, "PUT rules", &live.to_string()).status, 200);
    assert!((0..3).all(|_| limit(&fleet, 0, &ada("old")).allowed));
    assert!(fleet.logged("rule_removed")[0]["message"].as_str().unwrap().contains("\"old\""));
    let both = json!({ "rule": ["old", "kept"], "key": "ada", "cost": { "old": 5 } });
    assert_eq!([(); 2].map(|()| limit(&fleet, 0, &both).allowed), [true, false]);

    let longer = json!({ "rules": [with(rule("kept"), "key", json!(["user", "ip"]))] });
    assert_eq!(fleet.admin(0, "PUT rules", &longer.to_string()).status, 200);
    assert!(limit(&fleet, 0, &ada("kept")).figures.is_none());
}

#[test]
fn a_customer_that_lacks_the_keys_field_is_logged() {
    let fleet = Fleet::new(1, json!({ "name": "plan", "key": "customer:id", "rate": "9/s" }));
    let anonymous = json!({ "endpoint": "/", "ip": "192.0.2.1" });
    limit(&fleet, 0, &anonymous);
    assert_eq!(fleet.logged("customer_invalid").len(), 0);
    limit(&fleet, 0, &with(anonymous, "customer", json!({ "userId": 7 })));
    assert!(fleet.logged("customer_invalid")[0]["message"].as_str().unwrap().contains("\"plan\""));
}
