//! A rule that counts an account's failed logins, and a stranger who knows the account's name.

use crate::fleet::{Fleet, get, header};
use rltbe_service::limiter::ResponseHead;
use rltbe_service::rules::Described;
use rltbe_service::{Edits, Step};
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
    let request = Described { method: "POST".to_owned(), body: body.into(), ..get(path) };
    let mut ticket = match fleet.send(0, request) {
        Step::Answer(refusal) => return (refusal.headers.clone(), false),
        Step::Forward(forward) => forward.ticket.unwrap(),
    };
    let isolate = &fleet.isolates[0];
    let edits =
        isolate.on().tickets().responded(&mut ticket, &ResponseHead { status, header: &|_| None });
    isolate.on().tickets().ended(ticket, 0.0);
    isolate.start_jobs();
    fleet.wait(0.1);
    (edits.unwrap().to_edits(), true)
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
