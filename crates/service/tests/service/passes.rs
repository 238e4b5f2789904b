//! Passes that are earned by logging in, and by being admitted.

use crate::fleet::{Exchange, Fleet, LONG_SECRET, bare, get, json_of, post};
use rltbe_service::limiter::Span;
use rltbe_service::rules::{Described, Rules};
use rltbe_service::{Platform, Step};
use serde_json::{Value, json};

const DAY: f64 = 86_400.0;

fn with_secret(isolates: usize, rules: Value) -> Fleet {
    let fleet = Fleet::new(isolates, rules);
    fleet.set("RLTBE_SECRET", LONG_SECRET);
    fleet
}

fn login_rule(name: &str, path: &str, key: &str) -> Value {
    json!({ "name": name, "match": { "path": path }, "key": key, "rate": "3/30day", "mode": "exact",
        "count": { "reset": 200 }, "pass": "login" })
}

fn logins() -> Fleet {
    let ceiling = json!({ "name": "ceiling", "match": { "path": "/login" }, "key": "body:user", "rate": "8/30day", "pass": "login" });
    let rules = [
        login_rule("login", "/login", "body:user"),
        ceiling,
        login_rule("staff", "/staff", "body:name"),
    ];
    with_secret(2, json!(rules))
}

fn holding(request: Described, cookie: Option<&str>) -> Described {
    cookie.into_iter().fold(request, |request, cookie| request.with("cookie", cookie))
}

fn log_in(fleet: &Fleet, user: &str, cookie: Option<&str>, status: u16) -> Exchange {
    fleet.exchange(0, holding(post("/login", &format!("user={user}")), cookie), &bare(status))
}

/// How many wrong passwords reach the origin, through the other isolate.
fn guesses(fleet: &Fleet, path: &str, body: &str, cookie: Option<&str>) -> usize {
    let guess =
        |_: &u32| fleet.exchange(1, holding(post(path, body), cookie), &bare(401)).status == 401;
    (0..9).filter(guess).count()
}

#[test]
fn a_device_that_has_logged_in_has_its_own_tries_under_each_rule_with_that_key() {
    let fleet = logins();
    let laptop = log_in(&fleet, "ada", None, 200).cookie();
    for _ in 0..7 {
        assert_eq!(log_in(&fleet, "ada", None, 200).status, 200);
    }
    assert_eq!(log_in(&fleet, "ada", None, 200).status, 429);
    assert_eq!(log_in(&fleet, "Ada", laptop.as_deref(), 200).status, 200);
    assert_eq!(guesses(&fleet, "/login", "user=ada", laptop.as_deref()), 3);
}

#[test]
fn a_login_refills_the_bucket_in_which_it_was_judged_and_no_other() {
    let fleet = logins();
    let [laptop, phone] = [0; 2].map(|_| log_in(&fleet, "ada", None, 200).cookie());
    for cookie in [None, laptop.as_deref(), phone.as_deref()] {
        for _ in 0..2 {
            assert_eq!(log_in(&fleet, "ada", cookie, 401).status, 401);
        }
    }
    assert_eq!(log_in(&fleet, "ada", laptop.as_deref(), 200).status, 200);
    let left = [None, laptop.as_deref(), phone.as_deref()]
        .map(|it| guesses(&fleet, "/login", "user=ada", it));
    assert_eq!(left, [1, 3, 1]);
}

#[test]
fn a_pass_that_is_altered_expired_or_for_another_account_rule_or_secret_gives_nothing() {
    let fleet = logins();
    let cookie = log_in(&fleet, "ada", None, 200).cookie().unwrap();
    let staff = fleet.exchange(0, post("/staff", "name=eve"), &bare(200)).cookie().unwrap();
    let (name, pass) = cookie.split_once('=').unwrap();
    let (staffs_name, _) = staff.split_once('=').unwrap();
    for (path, body) in [("/login", "user=ada"), ("/login", "user=bob"), ("/staff", "name=ada")] {
        assert_eq!(guesses(&fleet, path, body, None), 3);
    }
    assert_eq!(guesses(&fleet, "/login", "user=bob", Some(&cookie)), 0);
    assert_eq!(
        guesses(&fleet, "/staff", "name=ada", Some(&format!("{cookie}; {staffs_name}={pass}"))),
        0
    );
    for at in 0..pass.len() {
        let mut altered = pass.as_bytes().to_vec();
        altered[at] = if altered[at] == b'A' { b'Q' } else { b'A' };
        let altered = format!("{name}={}", String::from_utf8(altered).unwrap());
        assert_eq!(log_in(&fleet, "ada", Some(&altered), 401).status, 429, "{altered}");
    }
    assert_eq!(log_in(&fleet, "ada", Some(&format!("{name}=..%00{pass}x")), 401).status, 429);

    fleet.set("RLTBE_SECRET", "another-secret-that-is-long-enough");
    assert_eq!(guesses(&fleet, "/login", "user=ada", None), 3);
    assert_eq!(guesses(&fleet, "/login", "user=ada", Some(&cookie)), 0);
    fleet.set("RLTBE_SECRET", LONG_SECRET);
    fleet.wait(89.9 * DAY);
    assert_eq!(guesses(&fleet, "/login", "user=ada", None), 3);
    assert_eq!(log_in(&fleet, "ada", Some(&cookie), 401).status, 401);
    fleet.wait(0.2 * DAY);
    assert_eq!(log_in(&fleet, "ada", Some(&cookie), 401).status, 429);
}

#[test]
fn a_later_login_renews_the_pass_and_gives_no_second_bucket() {
    let fleet = logins();
    let old = log_in(&fleet, "ada", None, 200).cookie();
    assert_eq!(log_in(&fleet, "ada", old.as_deref(), 200).cookie(), None);
    fleet.wait(60.0 * DAY);
    let new = log_in(&fleet, "ada", old.as_deref(), 200).cookie();
    assert_eq!(guesses(&fleet, "/login", "user=ada", old.as_deref()), 3);
    assert_eq!(guesses(&fleet, "/login", "user=ada", new.as_deref()), 0);
    fleet.wait(60.0 * DAY);
    assert_eq!(guesses(&fleet, "/login", "user=ada", None), 3);
    assert_eq!(guesses(&fleet, "/login", "user=ada", new.as_deref()), 3);
}

#[test]
fn one_device_keeps_the_passes_of_its_last_five_accounts() {
    let fleet = logins();
    let mut cookie = None;
    for user in 0..6 {
        cookie = log_in(&fleet, &user.to_string(), cookie.as_deref(), 200).cookie();
    }
    let tries = [0, 1, 2, 3, 4, 5].map(|user| {
        guesses(&fleet, "/login", &format!("user={user}"), None);
        guesses(&fleet, "/login", &format!("user={user}"), cookie.as_deref())
    });
    assert_eq!(tries, [0, 3, 3, 3, 3, 3]);
}

#[test]
fn only_a_plain_success_earns_one() {
    let fleet = logins();
    let others = [
        ("/login", "user=a", 401),
        ("/login/", "user=b", 200),
        ("/login", r#"[{"user":"c"}]"#, 200),
        ("/login", "", 200),
    ];
    for (path, body, status) in others {
        let exchange = fleet.exchange(0, post(path, body), &bare(status));
        assert_eq!((exchange.status, exchange.cookie()), (status, None), "{path} {body}");
    }
}

#[test]
fn an_address_earns_only_so_many_across_the_fleet() {
    let fleet = with_secret(8, login_rule("login", "/login", "body:user"));
    let earns = |user: usize, address: &str| {
        let request = post("/login", &format!("user={user}")).from(address);
        let exchange = fleet.exchange(user % 8, request, &bare(200));
        fleet.wait(0.5);
        assert_eq!(exchange.status, 200);
        exchange.cookie().is_some()
    };
    let earned = (0..400).filter(|user| earns(*user, "192.0.2.1")).count();
    assert!((30..=70).contains(&earned), "{earned}");
    assert!(earns(0, "192.0.2.2"));
}

#[test]
fn an_operators_block_raise_and_reset_reach_a_holder() {
    let fleet = with_secret(2, login_rule("login", "/login", "body:user"));
    let laptop = log_in(&fleet, "ada", None, 200).cookie();
    let tries = |cookie| guesses(&fleet, "/login", "user=ada", cookie);
    let order = |route, fields: &str| {
        let reply =
            fleet.admin(1, route, &format!(r#"{{ "rule": "login", "key": "ada" {fields} }}"#));
        assert!(reply.status < 300, "{}", reply.body);
    };
    assert_eq!(tries(laptop.as_deref()), 3);
    order("POST reset", "");
    assert_eq!(tries(laptop.as_deref()), 3);
    order("POST overrides", r#", "rate": "7/30day""#);
    assert_eq!([tries(None), tries(laptop.as_deref())], [7, 7]);
    order("POST overrides", r#", "block": true"#);
    assert_eq!(log_in(&fleet, "ada", laptop.as_deref(), 200).status, 403);
}

#[test]
fn the_origin_gets_every_cookie_but_this_limiters_passes() {
    let fleet = logins();
    let pass = log_in(&fleet, "ada", None, 200).cookie().unwrap();
    let edits = |cookie: &str| {
        let forward = fleet.forward(0, get("/elsewhere").with("cookie", cookie));
        forward.request.iter().map(|(name, value)| format!("{name}: {value}")).collect::<Vec<_>>()
    };
    assert_eq!(
        edits(&format!("a=1; {pass};b=2; rltbe-pass-other=3")),
        ["cookie: a=1; b=2; rltbe-pass-other=3"]
    );
    assert_eq!(edits(&pass), ["cookie: "]);
    assert!(edits("a=1;b=2").is_empty());
}

#[test]
fn the_cookie_is_as_closed_as_its_use_allows() {
    let sale =
        json!({ "name": "sale", "match": { "path": "/sale" }, "rate": "9/s", "pass": "admission" });
    let fleet = with_secret(1, json!([login_rule("login", "/login", "body:user"), sale]));
    let attributes = |request| {
        let headers = fleet.exchange(0, request, &bare(200)).headers;
        headers.get("Set-Cookie").unwrap().split_once("; ").unwrap().1.to_owned()
    };
    let login = || post("/login", "user=ada");
    let plain = Described { url: "http://api.example.com/sale".into(), ..get("/") };
    assert_eq!(attributes(login()), "Max-Age=7776000; Path=/; HttpOnly; Secure; SameSite=Lax");
    assert!(attributes(login().with("sec-fetch-site", "cross-site")).ends_with("SameSite=None"));
    assert_eq!(attributes(get("/sale")), "Max-Age=900; Path=/; HttpOnly; Secure; SameSite=None");
    assert_eq!(attributes(plain.clone()), "Max-Age=900; Path=/; HttpOnly; SameSite=Lax");
    assert!(attributes(plain.with("x-forwarded-proto", "https")).contains("Secure"));
}

#[test]
fn without_a_long_secret_nobody_has_a_pass_and_a_check_fails() {
    let fleet = logins();
    let cookie = log_in(&fleet, "ada", None, 200).cookie();
    fleet.set("RLTBE_SECRET", "short");
    assert_eq!(log_in(&fleet, "ada", None, 200).cookie(), None);
    assert_eq!(guesses(&fleet, "/login", "user=ada", None), 3);
    assert_eq!(guesses(&fleet, "/login", "user=ada", cookie.as_deref()), 0);
    let checks = fleet.admin(0, "GET checks", "");
    assert_eq!(json_of(&checks)["ok"], false);
    assert!(checks.body.contains("RLTBE_SECRET has 24 characters"), "{}", checks.body);
}

#[test]
fn in_a_crowd_shoppers_come_in_at_the_rate_and_finish_on_any_isolate() {
    let pass = json!({ "by": "admission", "rate": "30/min" });
    for mode in ["exact", "synced"] {
        let fleet = with_secret(
            8,
            json!({ "name": "sale", "key": [], "rate": "5/s", "mode": mode, "pass": pass }),
        );
        let mut passes = Vec::new();
        let mut finished = 0;
        for shopper in 0..3000 {
            let arrives = shopper as f64 * 0.02;
            let isolate = fleet.isolates[shopper % 8].clone();
            let clock = fleet.world.clock.clone();
            let request = get("/").from(&format!("10.0.{}.{}", shopper / 250, shopper % 250));
            passes.push(fleet.world.clock.spawn(async move {
                clock.sleep(Span::secs(arrives)).await;
                let Step::Forward(forward) = isolate.clone().admit(request).await else {
                    return None;
                };
                let mut ticket = forward.ticket?;
                let pass = isolate.on().tickets().responded(&mut ticket, &bare(200))?.passes.pop();
                isolate.on().tickets().ended(ticket, 0.0);
                pass
            }));
        }
        let passes: Vec<String> =
            passes.into_iter().filter_map(|it| fleet.world.finish(it).unwrap()).collect();
        for pass in &passes {
            let step = |on| {
                fleet.exchange(
                    on,
                    get("/").with("cookie", pass.split(';').next().unwrap()),
                    &bare(200),
                )
            };
            let steps = [step(1), step(2)];
            assert!(steps[1].headers.get("RateLimit-Policy").unwrap().contains("q=30;w=60"));
            finished +=
                usize::from(steps.iter().all(|it| it.status == 200 && it.cookie().is_none()));
        }
        assert!((295..=330).contains(&passes.len()), "{mode}: {}", passes.len());
        assert_eq!(finished, passes.len());
    }
}

#[test]
fn a_holder_is_held_to_the_rate_of_its_pass_and_by_every_other_rule() {
    let sale = json!({ "name": "sale", "key": [], "rate": "1/h", "pass": { "by": "admission", "rate": "4/h" } });
    let pay = json!({ "name": "pay", "match": { "path": "/pay" }, "rate": "1/h" });
    let fleet = with_secret(1, json!([sale, pay]));
    let cookie = fleet.exchange(0, get("/"), &bare(200)).cookie();
    let statuses = ["/pay", "/pay", "/", "/", "/", "/"]
        .map(|it| fleet.serve(0, holding(get(it), cookie.as_deref())));
    assert_eq!(statuses, [200, 429, 200, 200, 200, 429]);
    assert_eq!(fleet.logged("decision").last().unwrap()["pass"], true);
}

#[test]
fn a_request_that_is_over_a_rule_that_lets_it_pass_is_not_admitted() {
    for action in ["shadow", "degrade"] {
        let fleet = with_secret(
            1,
            json!({ "name": "sale", "key": [], "rate": "1/h", "pass": "admission", "action": action }),
        );
        let earned = [0; 2].map(|_| fleet.exchange(0, get("/"), &bare(200)).cookie().is_some());
        assert_eq!(earned, [true, false], "{action}");
    }
}

#[test]
fn a_request_that_is_refunded_is_not_admitted_and_rules_that_share_a_bucket_share_the_pass() {
    let step = |path: &str| {
        json!({ "name": path, "match": { "path": format!("/{path}") }, "key": [], "rate": "1/h",
        "count": { "status": "2xx" }, "pass": "admission", "bucket": "sale" })
    };
    let fleet = with_secret(1, json!([step("cart"), step("pay")]));
    assert_eq!(fleet.exchange(0, get("/cart"), &bare(500)).cookie(), None);
    let cookie = fleet.exchange(0, get("/cart"), &bare(200)).cookie();
    assert_eq!(
        [None, cookie.as_deref()].map(|it| fleet.serve(0, holding(get("/pay"), it))),
        [429, 200]
    );
}

#[test]
fn a_request_with_several_root_fields_is_never_refunded_and_so_is_admitted() {
    let rule = json!({ "name": "sale", "match": { "graphql": { "field": "buy" } }, "key": [],
        "rate": "1/h", "count": { "status": "2xx" }, "pass": "admission" });
    let fleet = with_secret(1, rule);
    let earns = |query| fleet.exchange(0, get(query), &bare(500)).cookie().is_some();
    assert_eq!(["/?query={buy}", "/?query={buy,other}"].map(earns), [false, true]);
}

#[test]
fn the_terms_of_a_login_pass_go_in_the_rule_that_gives_it() {
    let load = |given: Value, taken: Value| {
        let mut giver = login_rule("login", "/login", "body:user");
        giver["pass"] = given;
        let ceiling =
            json!({ "name": "ceiling", "key": "body:user", "rate": "9/h", "pass": taken });
        Rules::from_json(&json!({ "rules": [giver, ceiling] }).to_string()).map(drop)
    };
    let short = || json!({ "by": "login", "for": "1h" });
    assert!(load(short(), json!("login")).and(load(short(), short())).is_ok());
    assert!(load(json!("login"), short()).unwrap_err().message.contains("only takes the pass"));
}

#[test]
fn rules_that_could_not_keep_the_promise_do_not_load() {
    let mistakes = [
        (json!({ "quota": "9/day", "pass": "admission" }), "a quota is one client's bill"),
        (json!({ "concurrency": 2, "pass": "admission" }), "`pass` needs a `rate`"),
        (json!({ "rate": "1/s", "pass": "logn" }), "did you mean `login`"),
        (json!({ "rate": "1/s", "key": "body:a", "pass": "login" }), "nobody could earn this pass"),
        (json!({ "rate": "1/s", "key": "email:a", "pass": "login" }), "merges accounts"),
        (json!({ "rate": "1/s", "key": "phone:a", "count": { "reset": 200 } }), "merges accounts"),
        (json!({ "rate": "1/s", "pass": "challenge" }), "needs a top-level `turnstile`"),
        (
            json!({ "rate": "1/s", "pass": { "by": "admission", "for": "10ms" } }),
            "a second or more",
        ),
        (
            json!({ "rate": "9/s", "cost": 5, "pass": { "by": "admission", "rate": "2/s" } }),
            "none could ever pass",
        ),
    ];
    for (mut rule, wanted) in mistakes {
        rule["name"] = "a".into();
        let error =
            Rules::from_json(&json!({ "rules": rule }).to_string()).unwrap_err().to_string();
        assert!(error.contains(wanted), "{error}");
    }

    let rules =
        Rules::from_json(r#"{ "rules": { "name": "a", "rate": "1/s", "pass": "admission" } }"#)
            .unwrap();
    for platform in [Platform::LambdaEdge, Platform::ForwardAuth] {
        assert!(
            platform
                .misfit(&rules)
                .unwrap()
                .message
                .contains("cookie on the response, which this host cannot set")
        );
    }
    for platform in [Platform::Worker, Platform::Node, Platform::Envoy] {
        assert!(platform.misfit(&rules).is_none());
    }
}
