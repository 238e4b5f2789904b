//! Who gets a refusal as a page, and which page.

use crate::fleet::{Fleet, get, post};
use rltbe_service::Reply;
use rltbe_service::rules::Described;
use serde_json::{Value, json};
use std::rc::Rc;

const CHROME: &str = "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8";

fn spent(top: Value, own: Value) -> Fleet {
    let rule =
        json!({ "name": "secret-name", "rate": "1/10min", "mode": "estimated", "refusal": own });
    let fleet = Fleet::without_live_rules(1, json!({ "refusal": top, "rules": rule }));
    assert_eq!(fleet.serve(0, get("/")), 200);
    fleet
}

fn refusal(fleet: &Fleet, request: Described, accept: &str) -> Rc<Reply> {
    fleet.answer(0, request.with("accept", accept))
}

#[test]
fn only_a_client_that_ranks_html_above_json_gets_the_page() {
    let fleet = spent(Value::Null, Value::Null);
    let accepts = [
        (CHROME, true),
        ("*/*", false),
        ("text/html", true),
        ("application/json, text/html", false),
        ("application/json;q=0.5, text/html", true),
        ("text/html;q=0", false),
        ("text/html, image/gif, image/jpeg, *; q=.2, */*; q=.2", false),
    ];
    for (accept, is_page) in accepts {
        let reply = refusal(&fleet, get("/"), accept);
        assert_eq!(
            reply.headers.get("Content-Type") == Some("text/html; charset=utf-8"),
            is_page,
            "{accept}"
        );
        assert_eq!((reply.status, reply.headers.get("Retry-After")), (429, Some("600")));
    }
}

#[test]
fn the_plain_page_says_how_long_to_wait_and_has_nothing_of_the_rule_or_the_request() {
    let fleet = spent(Value::Null, Value::Null);
    let page = refusal(&fleet, get("/<b>?q=<i>"), CHROME);
    assert!(
        page.body.contains(r#"wait 10 minutes, and then <a href="">try again</a>"#),
        "{}",
        page.body
    );
    for absent in ["secret-name", "<b>", "<i>", "<script", "${"] {
        assert!(!page.body.contains(absent), "{absent}");
    }
    assert!(refusal(&fleet, post("/", ""), CHROME).body.contains("go back and try again"));
}

#[test]
fn a_page_and_a_format_are_each_the_rules_own_or_else_the_files() {
    let html = |text: &str| json!({ "html": format!("{text} ${{retry_after}}") });
    let template = |kind: &str| json!({ "content_type": kind, "body": "[${retry_after}]" });
    let settings = [
        (html("top"), Value::Null, "top 600", "quota-exceeded"),
        (html("top"), html("own"), "own 600", "quota-exceeded"),
        (html("top"), json!("openai"), "top 600", "rate_limit_exceeded"),
        (template("application/json"), html("own"), "own 600", "[600]"),
        (template("application/json"), Value::Null, "Too many requests", "[600]"),
        (template("text/html"), Value::Null, "[600]", "[600]"),
    ];
    for (top, own, page, other) in settings {
        let fleet = spent(top, own);
        assert!(refusal(&fleet, get("/"), CHROME).body.contains(page), "{page}");
        assert!(refusal(&fleet, get("/"), "*/*").body.contains(other), "{other}");
    }
    let escaping = spent(json!({ "html": "${detail}" }), Value::Null);
    assert!(
        refusal(&escaping, get("/"), CHROME).body.starts_with("The limit &#34;secret-name&#34;")
    );
}
