use crate::folder;

const RULES: &str = "
jwt: {secret: S}
exempt: {path: /health}
rules:
- {name: writes, match: {method: [POST, PUT]}, rate: 1/s}
- {name: optional, key: 'query:k', missing: skip, rate: 1/s}
- name: api
  match: {path: /v1/**}
  key: [ip, 'header:x-api-key']
  rate: 10/s
  cost: {header: x-cost}
  tiers: {name: paid, match: {claim: {plan: pro}}, rate: 100/s, burst: 200}
";

#[test]
fn it_says_what_applies_why_and_with_what_headers() {
    let run = folder(&[("r.yaml", RULES)]).run("explain r.yaml https://api.example.com//V1/x -H x-api-key:k1 -H X-Cost:3 --ip 192.0.2.7 --claim plan=pro");
    let wanted = "GET api.example.com/v1/x from 192.0.2.7

writes does not apply: it applies only when the method is POST or PUT

optional does not apply: a part of its key is missing, and `missing` is `skip`

api applies: the path is /v1/**
    key   192.0.2.7 k1
    tier  paid
    limit 200 at once, then 100 a second
    cost  3

With full buckets the request passes, and its response has:
    X-RateLimit-Limit: 200
    X-RateLimit-Remaining: 197
";
    assert!(
        run.out.starts_with(wanted) && run.out.ends_with("RateLimit: \"api\";r=197;t=1\n"),
        "{}",
        run.out
    );
}

#[test]
fn it_explains_exemptions_preflights_and_refusals() {
    let explain = |line: &str| {
        folder(&[("r.yaml", RULES)]).run(&format!("explain --json r.yaml {line}")).json()
    };
    assert_eq!(
        explain("/health -X post")["rules"][0]["why"],
        "the request is exempt, since the path is /health"
    );
    assert_eq!(explain("/?k=1&k=2")["status"], 400);
    assert_eq!(explain("/v1/x -H x-cost:11")["status"], 429);
    let preflight = explain("/v1/x -X OPTIONS -H origin:o -H access-control-request-method:PUT");
    assert_eq!([2, 3].map(|at| preflight["rules"][at]["applies"].clone()), [false, true]);
}

#[test]
fn it_takes_a_customer_and_shows_its_quota() {
    let here = folder(&[("r.yaml", include_str!("../../../../examples/paid-api.yaml"))]);
    let customer = r#"{"id":"acme","plan":"pro","limits":{"plan":{"rate":"7/s"}}}"#;
    let out = here.run(&format!("explain r.yaml / --customer {customer}")).out;
    let wanted = [
        "limit 7 at once, then 7 a second, which is the customer's own",
        "label acme\n    tier  pro\n    limit 1000000 each calendar month",
        r#""monthly";r=999999;"#,
    ];
    for text in wanted.iter() {
        assert!(out.contains(text), "{out}");
    }
    assert_eq!(here.run("explain r.yaml / --json").json()["status"], 401);
    assert!(here.run("explain r.yaml / --customer []").err.contains("must be a JSON object"));
}

#[test]
fn it_shows_what_each_account_in_a_graphql_request_pays() {
    let here = folder(&[("r.yaml", include_str!("../../../../examples/graphql.yaml"))]);
    let explain = |body: &str| {
        let line = "explain r.yaml /graphql -X POST -H content-type:application/json";
        here.run(&format!("{line} -d {body}")).out
    };
    let out = explain(
        r#"{"query":"mutation{a:login(email:\"a\"),b:login(email:\"b\"),c:login(email:\"a\")}"}"#,
    );
    assert!(out.contains("key   a pays 2; b pays 1") && out.contains("\n    pass  "), "{out}");
    let out = explain(r#"{"query":"{products}"}"#);
    assert!(out.contains("its root fields are products"), "{out}");
    let out = explain(r#"{"extensions":{"persistedQuery":{"sha256Hash":"00"}}}"#);
    assert!(out.contains("asked to send the persisted query again"), "{out}");
}

#[test]
fn it_takes_the_fields_of_request_cf() {
    let here = folder(&[("r.yaml", "rules: {name: r, rate: 1/s, match: {cf: {colo: AMS}}}")]);
    let applies = |colo: &str| {
        here.run(&format!("explain --json r.yaml / --cf colo={colo}")).json()["rules"][0]["applies"]
            .clone()
    };
    assert_eq!(["AMS", "LHR"].map(applies), [true, false]);
}

#[test]
fn it_says_why_a_rule_nearly_matched() {
    let cases = [
        ("path: /login", "/login.json", "the path is /login.json, and `.json` counts unless"),
        ("path: /v1", "/v1/items/7", "which lies under /v1; only a path that ends in /**"),
        ("path: /search", "/serach", "which is spelt nearly as /search"),
        ("path: /login", "/login/", "a slash at the end counts"),
        ("path: /login", "/Login", "letter case counts"),
        ("path: /a, method: PUT", "/a -X PATCH", "all else holds, but the method is PATCH"),
        ("path: /a, country: DE", "/a", "the country is not given"),
        ("host: example.com", "https://www.example.com/", "does not cover its subdomains"),
        ("header: {x-plan: pro}", "/ -H x-plan:Pro", "differs only in letter case"),
        ("header: {x-plan: pro}", "/ -H x_plan:pro", "x-plan is not given, though x_plan is"),
        ("path: /a, not: {ip: 203.0.113.0/24}", "/a", "left out by `not`, since the address is"),
        ("any: [{path: /b}, {path: /a, query: {plan: pro}}]", "/a?plan=free", "query plan is free"),
    ];
    let near = |condition: &str, request: &str| {
        let rules = format!("paths: strict\nrules: {{name: r, rate: 1/s, match: {{{condition}}}}}");
        let report = folder(&[("r.yaml", &rules)]).run(&format!("explain --json r.yaml {request}"));
        report.json()["rules"][0]["near"][0].as_str().map(str::to_owned)
    };
    for (condition, request, wanted) in cases {
        let found = near(condition, request);
        assert!(found.as_ref().is_some_and(|it| it.contains(wanted)), "{condition}: {found:?}");
    }
    assert_eq!(near("path: /login, method: POST", "/items -X POST"), None);
    assert_eq!(near("path: /login, method: POST", "/login.json"), None);

    let out = folder(&[("r.yaml", RULES)])
        .run("explain r.yaml /v1/x --claim plan=Pro -H x_api_key:k")
        .out;
    assert!(
        out.contains("near  tier paid: claim plan is Pro, which differs only in letter case"),
        "{out}"
    );
    assert!(out.contains("near  header x-api-key is not given, though x_api_key is"), "{out}");
}
