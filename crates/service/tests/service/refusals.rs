//! Refusals in the API's own form, and responses that refill a bucket.

use crate::fleet::{Fleet, get, header, json_of, with_key};
use rltbe_service::Step;
use rltbe_service::limiter::ResponseHead;
use serde_json::json;

#[test]
fn presets_name_the_kind_of_error_and_say_whether_to_retry() {
    let rules = json!([
        { "name": "short", "match": { "path": "/short" }, "rate": "1/59s" },
        { "name": "long", "match": { "path": "/long" }, "rate": "1/min" },
        { "name": "quota", "match": { "path": "/quota" }, "quota": "1/month" },
        { "name": "key", "match": { "path": "/key" }, "key": "header:k", "missing": "unauthorized", "rate": "1/s" },
    ]);
    let cases = [
        ("/short", "true", "rate_limit_exceeded", "rate_limit_error"),
        ("/long", "false", "rate_limit_exceeded", "rate_limit_error"),
        ("/quota", "false", "insufficient_quota", "rate_limit_error"),
        ("/key", "false", "invalid_api_key", "authentication_error"),
    ];
    for (path, retries, openai, anthropic) in cases {
        for (preset, field, wanted) in
            [("openai", "code", openai), ("anthropic", "type", anthropic)]
        {
            let fleet = Fleet::new(1, json!({ "refusal": preset, "rules": rules }));
            fleet.send(0, get(path));
            let reply = fleet.answer(0, get(path));
            assert_eq!(json_of(&reply)["error"][field], wanted);
            assert_eq!(header(&reply.headers, "x-should-retry"), Some(retries));
        }
    }
}

#[test]
fn a_template_is_escaped_for_its_type_and_a_rule_has_the_last_word() {
    let detail = r#"The limit "api" allows 1 at once, then 1 a minute. Retry in 60 seconds."#;
    let cases = [
        (
            "application/vnd.api+json",
            r#"{"why":"${detail}"}"#,
            json!({ "why": detail }).to_string(),
        ),
        (
            "text/html; charset=utf-8",
            "<p>${detail}",
            format!("<p>{}", detail.replace('"', "&#34;")),
        ),
        (
            "text/plain",
            "${rule} ${ limit } ${retry_after} ${status} $5",
            "api 1 60 429 $5".to_owned(),
        ),
    ];
    for (content_type, body, wanted) in cases {
        let own = json!({ "content_type": content_type, "body": body, "headers": { "X-Wait": "${retry_after}" } });
        let rule = json!({ "name": "api", "rate": "1/min", "refusal": own });
        let fleet = Fleet::new(1, json!({ "refusal": "openai", "rules": rule }));
        fleet.forward(0, get("/"));
        let reply = fleet.answer(0, get("/"));
        assert_eq!(reply.body, wanted);
        let headers =
            ["Content-Type", "x-wait", "Retry-After"].map(|name| header(&reply.headers, name));
        assert_eq!(headers, [Some(content_type), Some("60"), Some("60")]);
    }
}

#[test]
fn a_number_that_a_refusal_lacks_is_null_in_json_and_leaves_its_header_out() {
    let own = json!({
        "content_type": "application/json", "body": "[${retry_after}, ${limit}, ${status}]",
        "headers": { "x-wait": "${retry_after}" },
    });
    let rule = json!({ "name": "api", "key": "header:k", "missing": "reject", "rate": "1/s" });
    let reply = Fleet::new(1, json!({ "refusal": own, "rules": rule })).answer(0, get("/"));
    assert_eq!(
        (json_of(&reply), header(&reply.headers, "x-wait")),
        (json!([null, null, 400]), None)
    );
}

#[test]
fn a_successful_login_refills_the_bucket() {
    for (mode, isolates) in [("estimated", 1), ("synced", 1), ("exact", 3)] {
        let count = json!({ "status": 401, "reset": "2xx" });
        let rule = json!({ "name": "login", "key": "header:x-api-key", "rate": "5/day", "mode": mode, "count": count });
        let fleet = Fleet::new(isolates, rule);
        let attempt = |(turn, status): (usize, u16)| {
            let on = turn % isolates;
            let Step::Forward(forward) = fleet.send(on, with_key("ada")) else { return 429 };
            let head = ResponseHead { status, header: &|_| None };
            fleet.isolates[on].on().tickets().responded(&mut forward.ticket.unwrap(), &head);
            fleet.isolates[on].start_jobs();
            fleet.wait(2.0);
            status
        };
        let answers = [[401; 4].as_slice(), &[200], &[401; 4], &[500, 204], &[401; 5]].concat();
        let seen: Vec<u16> =
            answers.iter().copied().chain([200]).enumerate().map(attempt).collect();
        assert_eq!(seen, [answers, vec![429]].concat(), "{mode}");
    }
}
