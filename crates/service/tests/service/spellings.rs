//! Other ways to write the same request.

use crate::fleet::{Fleet, get, header};
use rltbe_service::rules::Described;
use serde_json::{Value, json};

fn statuses<const N: usize>(file: Value, paths: [&str; N]) -> [u16; N] {
    let fleet = Fleet::new(1, file);
    paths.map(|path| fleet.status(0, get(path)))
}

fn login() -> Value {
    json!({ "name": "login", "match": { "path": "/login" }, "rate": "1/h" })
}

#[test]
fn parameters_in_a_segment_count_for_nothing_unless_paths_are_strict() {
    let paths = ["/login", "/login;x=1", "/;x/login", "/login%3Bx", "/a/..;/login", "/logins;x"];
    assert_eq!(statuses(login(), paths), [200, 429, 429, 429, 429, 200]);
    assert_eq!(statuses(json!({ "paths": "strict", "rules": login() }), paths), [200; 6]);
}

#[test]
fn an_escaped_slash_in_a_parameter_is_read_both_ways() {
    let file =
        json!({ "path_suffixes": "json", "exempt": { "path": "/pub/**" }, "rules": login() });
    let paths = [
        "/login",
        "/login;x=%2Fa",
        "/login.json;x=%5Ca",
        "/;x=%2Fa/login",
        "/pub/..;%2Fpub/login",
        "/pub;%2F..%2Flogin.json",
        "/logins;x=%2Fa",
    ];
    assert_eq!(statuses(file, paths), [200, 429, 429, 429, 429, 429, 200]);

    let keyed =
        |key| json!({ "name": "each", "match": { "path": "/doc/:id" }, "key": key, "rate": "1/h" });
    let paths = ["/doc/7", "/doc/7;%2F1", "/doc/8;%2F..%2F7", "/doc/8;next=%2Fhome"];
    for key in ["param:id", "path"] {
        assert_eq!(statuses(keyed(key), paths), [200, 429, 400, 200], "{key}");
    }
}

#[test]
fn a_listed_suffix_counts_for_nothing() {
    let paths =
        ["/login", "/login.json", "/Login.JSON/", "/login.json;x", "/login.xml", "/login/.json"];
    let with = |suffixes| statuses(json!({ "path_suffixes": suffixes, "rules": login() }), paths);
    assert_eq!(with(json!([])), [200; 6]);
    assert_eq!(with(json!(["json"])), [200, 429, 429, 429, 200, 200]);
    assert_eq!(with(json!("*")), [200, 429, 429, 429, 429, 200]);
}

#[test]
fn a_suffix_makes_no_new_key_and_gains_no_exemption() {
    let rule = json!({ "name": "each", "key": "path", "rate": "1/h" });
    let file =
        json!({ "path_suffixes": "*", "exempt": { "path": ["/*.png", "/open"] }, "rules": rule });
    let paths = ["/a", "/a.json", "/a.png", "/open.json", "/open.json"];
    assert_eq!(statuses(file, paths), [200, 429, 200, 200, 429]);
}

#[test]
fn a_respelt_path_gets_a_stricter_tier_and_not_a_looser_one() {
    let tier = |path: &str, rate| json!({ "name": path.trim_matches('/'), "match": { "path": path }, "rate": rate });
    let tiers = [tier("/search", "1/h"), tier("/cheap", "99/h")];
    let file = json!({ "name": "api", "rate": "2/h", "tiers": tiers });
    assert_eq!(
        statuses(file.clone(), ["/search", "/search/", "/Search", "/"]),
        [200, 429, 429, 200]
    );
    assert_eq!(statuses(file, ["/Cheap", "/cheap/", "/Cheap", "/cheap"]), [200, 200, 429, 200]);
}

#[test]
fn a_key_from_the_path_cannot_be_respelt() {
    let rule = json!({ "name": "hooks", "match": { "path": "/hooks/:tenant/**" }, "key": "param:tenant", "rate": "1/h" });
    let paths = [
        "/hooks/a/x",
        "/hooks/a/..%2Fx1",
        "/hooks/a/../x2",
        "/hooks/%61/x",
        "/hooks/A;1/x",
        "/hooks/b/x",
    ];
    assert_eq!(statuses(rule, paths), [200, 400, 400, 429, 429, 200]);
}

#[test]
fn one_name_in_two_encodings_is_one_key() {
    let fleet = Fleet::new(1, json!({ "name": "login", "key": "body:email", "rate": "1/h" }));
    let status = |name: &str| {
        let body = json!({ "email": format!("{name}@example.com") }).to_string().into();
        fleet.status(0, Described { body, ..get("/").with("content-type", "application/json") })
    };
    let names = ["ren\u{e9}", "rene\u{301}", "\u{ff32}EN\u{c9}", "rene"];
    assert_eq!(names.map(status), [200, 429, 429, 200]);
    assert_eq!(["\u{1f0}", "J\u{30c}", "ΟΔΟΣ", "οδοσ"].map(status), [200, 429, 200, 429]);
}

#[test]
fn a_near_miss_of_the_dashboard_is_redirected() {
    let reply = Fleet::new(1, login()).answer(0, get("/.rltbe"));
    assert_eq!((reply.status, header(&reply.headers, "Location")), (308, Some("/.rltbe/")));
}

#[test]
fn a_post_that_asks_to_be_another_method_gets_the_stricter_reading() {
    let post = |path| Described { method: "POST".into(), ..get(path) };
    let rules = json!({
        "exempt": { "method": "GET" },
        "rules": [
            { "name": "delete", "match": { "method": "DELETE" }, "rate": "1/h" },
            { "name": "post", "match": { "method": "POST", "path": "/form" }, "rate": "1/h" },
        ],
    });
    let fleet = Fleet::new(1, rules);
    assert_eq!([(); 2].map(|()| fleet.status(0, post("/"))), [200, 200]);
    assert_eq!([(); 2].map(|()| fleet.status(0, post("/form?_method=GET"))), [200, 429]);
    assert_eq!(fleet.status(0, post("/?_method=DELETE")), 200);
    for request in [
        post("/?%5Fmethod=delete"),
        post("/?_method=GET&_method=DELETE"),
        post("/").with("x-http-method-override", "PUT, DELETE"),
        post("/").with("x-http-method", "Delete"),
        post("/").with("x-method-override", "DELETE"),
    ] {
        assert_eq!(fleet.status(0, request), 429);
    }
    assert_eq!(fleet.status(0, get("/?_method=DELETE")), 200);
}
