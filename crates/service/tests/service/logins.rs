//! A rule that counts an account's failed logins, and a stranger who knows the account's name.

use crate::fleet::{Fleet, bare, header, post};
use rltbe_service::Edits;
use rltbe_service::limiter::ResponseHead;
use serde_json::json;

const ADA: &str = r#"{"email":"ada"}"#;

fn fleet() -> Fleet {
    let login = json!({ "method": "POST", "path": "/login" });
    let count = json!({ "status": 401, "reset": [200, 302] });
    Fleet::new(
        1,
        json!([
            { "name": "account", "match": login, "key": "body:email", "rate": "5/15min", "count": count },
            { "name": "ceiling", "match": login, "key": "body:email", "rate": "20/h", "mode": "exact" },
            { "name": "address", "rate": "99/s" },
        ]),
    )
}

/// The headers that the client gets, and whether the origin was asked.
fn log_in(fleet: &Fleet, path: &str, body: &str, status: u16) -> (Edits, bool) {
    let exchange = fleet.exchange(0, post(path, body), &bare(status));
    (exchange.headers, exchange.status == status)
}

#[test]
fn only_a_plain_success_of_that_one_account_refills_it() {
    let successes = [
        ("/login", ADA, 5),
        ("/login?next=/", "email=ada", 5),
        ("/login/", ADA, 1),
        ("/Login", ADA, 1),
        ("//login", ADA, 1),
        ("/login.json", ADA, 1),
        ("/x/../login", ADA, 1),
        ("/login", r#"[{"email":"ada"},{"user":"eve"}]"#, 1),
        ("/login", "email=ada&email=ada", 1),
        ("/login?email=ada", r#"{"user":"eve"}"#, 1),
    ];
    for (path, body, left) in successes {
        let fleet = fleet();
        for _ in 0..3 {
            _ = log_in(&fleet, "/login", ADA, 401);
        }
        assert!(log_in(&fleet, path, body, 302).1);
        let guesses = (0..9).filter(|_| log_in(&fleet, "/login", ADA, 401).1).count();
        assert_eq!(guesses, left, "{path} {body}");
    }
}

#[test]
fn an_accounts_figures_show_only_when_it_is_refused() {
    let fleet = fleet();
    for _ in 0..5 {
        let (edits, _) = log_in(&fleet, "/login", ADA, 401);
        assert_eq!(header(&edits, "RateLimit-Policy"), Some("\"address\";q=99;w=1;rltbe-burst=99"));
        assert_eq!(header(&edits, "X-RateLimit-Limit"), Some("99"));
    }
    let (edits, _) = log_in(&fleet, "/login", ADA, 401);
    let budgets = header(&edits, "RateLimit").unwrap();
    assert!(budgets.starts_with("\"account\";r=0") && !budgets.contains("ceiling"), "{budgets}");
}

#[test]
fn a_header_can_tell_a_success_from_a_failure() {
    let failed = json!({ "status": 200, "header": { "x-login": "fail*" } });
    let count = json!({ "status": [401, failed], "reset": { "header": { "x-login": "ok" } } });
    let rule = json!({ "name": "account", "key": "body:email", "rate": "2/h", "count": count });
    let fleet = Fleet::new(1, rule);
    let try_with = |status, word: &str| {
        let head =
            ResponseHead { status, header: &|name| (name == "x-login").then(|| word.into()) };
        fleet.exchange(0, post("/", ADA), &head).status
    };
    let answers =
        [(200, "?"), (500, "failed"), (200, "failed"), (302, "ok"), (401, ""), (200, "failed")];
    for (status, word) in answers {
        assert_eq!(try_with(status, word), status, "{word}");
    }
    assert_eq!(try_with(200, "ok"), 429);
}
