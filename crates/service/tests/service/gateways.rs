//! What the routes for gateways say, where no real gateway shows it.

use crate::fleet::{ADMIN, Fleet, get, json_of};
use rltbe_service::limiter::ResponseHead;
use rltbe_service::rules::Described;
use serde_json::json;

/// A gateway's question, as yet with no token.
pub fn question(method: &str, uri: &str) -> Described {
    get("/.rltbe/auth").with("x-forwarded-method", method).with("x-forwarded-uri", uri)
}

fn call(path: &str) -> Described {
    Described { method: "POST".into(), ..get(path) }
        .with("content-type", "application/grpc-web+proto")
}

#[test]
fn a_gateway_whose_token_the_host_does_not_have_meets_an_outage() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/s" }));
    fleet.set("RLTBE_ADMIN_TOKEN", "");
    assert_eq!(fleet.status(0, get("/.rltbe/auth")), 404);
    assert!(fleet.logged("gateway_token_wrong").is_empty());
    assert_eq!(fleet.status(0, question("GET", "/")), 503);
    assert_eq!(fleet.status(0, question("GET", "/").with("rltbe-token", ADMIN)), 503);
    let message = fleet.logged("gateway_token_wrong")[0]["message"].to_string();
    assert!(message.contains("wrangler secret put RLTBE_SERVICE_TOKEN"), "{message}");
}

#[test]
fn only_a_gateway_can_ask_for_the_budget_of_another_address() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/h", "mode": "estimated" }));
    fleet.forward(0, get("/").from("203.0.113.7"));
    let asked = || get("/.rltbe/budget").with("x-forwarded-for", "203.0.113.7");
    let left = |request| json_of(&fleet.answer(0, request))["budgets"][0]["remaining"].clone();
    assert_eq!([left(asked()), left(asked().with("rltbe-token", ADMIN))], [9, 8]);
    assert_eq!(fleet.status(0, asked().with("rltbe-token", "wrong")), 503);
}

#[test]
fn nothing_but_a_refusal_is_unpacked_for_nginx() {
    let fleet = Fleet::new(1, json!({ "name": "api", "rate": "9/s" }));
    let unpacked = |packed| {
        fleet.status(
            0,
            get("/.rltbe/auth-refusal").with("rltbe-token", ADMIN).with("rltbe-refusal", packed),
        )
    };
    assert_eq!([r#"[402,"",""]"#, r#"[200,"",""]"#, "%"].map(unpacked), [402, 400, 400]);
}

#[test]
fn kubernetes_tells_people_to_wait_and_not_its_controllers() {
    let fleet = Fleet::new(1, json!({ "name": "pods", "key": [], "rate": "1/min" }));
    let review = |user: &str| {
        let asked = json!({ "uid": "1", "operation": "CREATE", "userInfo": { "username": user } });
        let answer =
            fleet.admin(0, "POST admission?timeout=2s", &json!({ "request": asked }).to_string());
        json_of(&answer)["response"]["status"].clone()
    };
    review("ada");
    assert_eq!(review("ada")["details"]["retryAfterSeconds"], 60);
    let refusal = review("system:serviceaccount:kube-system:replicaset-controller");
    assert_eq!((&refusal["code"], refusal.get("details")), (&json!(429), None));

    let stranger = Described { method: "POST".into(), ..get("/.rltbe/admission") };
    assert_eq!(fleet.status(0, stranger), 401);
    assert_eq!(fleet.metric(0, "rltbe_wrong_gateway_tokens_total"), 1.0);
}

#[test]
fn a_grpc_call_is_refused_in_its_own_terms() {
    let rules = json!([
        { "name": "paid", "match": { "path": "/paid" }, "rate": "1/min", "status": 403 },
        { "name": "closed", "match": { "path": "/closed" }, "action": "block" },
        { "name": "key", "match": { "path": "/key" }, "key": "header:x-key", "missing": "unauthorized", "rate": "1/s" },
    ]);
    let fleet = Fleet::new(1, rules);
    fleet.forward(0, get("/paid"));
    assert_eq!(fleet.status(0, get("/paid")), 403);
    for (path, code, pushback) in
        [("/paid", "8", "60000"), ("/closed", "7", "-1"), ("/key", "16", "-1")]
    {
        let reply = fleet.answer(0, call(path));
        let headers = ["Content-Type", "grpc-status", "grpc-retry-pushback-ms"]
            .map(|it| reply.headers.get(it));
        assert_eq!(headers, ["application/grpc-web+proto", code, pushback].map(Some), "{path}");
        assert_eq!((reply.status, &*reply.body), (200, ""));
    }
    assert_eq!(fleet.status(0, get("/paid")), 403);
}

#[test]
fn a_page_can_read_why_its_grpc_call_is_refused() {
    let rules = json!({ "name": "closed", "action": "block", "match": { "path": "/closed" } });
    let fleet = Fleet::new(1, json!({ "cors": { "origins": ["*"] }, "rules": rules }));
    let reply = fleet.answer(0, call("/closed").with("origin", "https://app.example.com"));
    let exposed = reply.headers.iter().filter(|(name, _)| name.ends_with("Expose-Headers")).last();
    assert!(
        exposed.is_some_and(
            |(_, names)| names.contains("Retry-After") && names.contains("grpc-status")
        )
    );
}

#[test]
fn a_grpc_call_that_fails_further_on_is_no_success_here() {
    let count = json!({ "status": 401, "reset": 200 });
    let login = json!({ "name": "login", "match": { "path": "/login" }, "key": "header:x-user", "rate": "2/h", "count": count, "mode": "estimated" });
    for (middle, last) in [("8", 429), ("0", 200)] {
        let fleet = Fleet::new(1, login.clone());
        for code in ["16", middle, "16"] {
            let mut ticket = fleet.forward(0, call("/login").with("x-user", "ada")).ticket.unwrap();
            let header = |name: &str| match name {
                "content-type" => Some("application/grpc".to_owned()),
                "grpc-status" => Some(code.to_owned()),
                _ => None,
            };
            let tickets = fleet.isolates[0].on().tickets();
            tickets.responded(&mut ticket, &ResponseHead { status: 200, header: &header });
            tickets.ended(ticket, 0.0);
        }
        assert_eq!(fleet.status(0, get("/login").with("x-user", "ada")), last, "{middle}");
    }
}
