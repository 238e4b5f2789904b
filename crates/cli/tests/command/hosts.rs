//! `--host`: what a host cannot apply is an error before it is deployed.

use crate::folder;

const HOSTS: [&str; 5] = ["worker", "node", "lambda-edge", "envoy", "forward-auth"];
const CASES: &str = "- { name: any, steps: [{ request: GET /, expect: allowed }] }";

#[test]
fn check_and_test_hold_rules_to_each_host() {
    for (more, able) in [
        ("key: ip", 5),
        ("delay: { max: 5s }", 5),
        ("delay: { max: 6s }", 4),
        ("key: 'body:email'", 3),
        ("key: country", 1),
    ] {
        let rules = format!("rules:\n  - {{ name: api, rate: 9/s, {more} }}");
        let here = folder(&[("r.yaml", &rules), ("c.yaml", CASES)]);
        for (at, host) in HOSTS.into_iter().enumerate() {
            let check = here.run(&format!("check r.yaml --json --host {host}")).json();
            let test = here.run(&format!("test r.yaml c.yaml --host {host}"));
            assert_eq!(
                (&check["valid"], test.status == 0),
                (&(at < able).into(), at < able),
                "{more} {host}"
            );
            assert_eq!(test.err.contains("r.yaml:2:"), at >= able, "{}", test.err);
        }
    }
    let here = folder(&[
        ("count.yaml", "rules: { name: login, rate: 9/s, count: { status: 401 } }"),
        ("exempt.yaml", "exempt: { not: { country: [AQ] } }\nrules: { name: api, rate: 9/s }"),
    ]);
    let valid = |file| {
        HOSTS.map(|host| {
            here.run(&format!("check {file} --json --host {host}")).json()["valid"] == true
        })
    };
    assert_eq!(valid("count.yaml"), [true, true, false, true, false]);
    assert_eq!(valid("exempt.yaml"), [true, false, false, false, false]);
    let unknown = here.run("check count.yaml --host nginx");
    assert!(unknown.status == 2 && unknown.err.contains("forward-auth"), "{}", unknown.err);
}

#[test]
fn import_reports_what_the_host_would_lose() {
    let here = folder(&[
        (
            "key.conf",
            "limit_req_zone $http_cf_connecting_ip zone=z:1m rate=1r/s;\nlocation / { limit_req zone=z; }",
        ),
        (
            "slots.conf",
            "limit_conn_zone $binary_remote_addr zone=z:1m;\nlocation / { limit_conn z 2; }",
        ),
    ]);
    for (file, words) in
        [("key.conf", "key.conf:1: on this host"), ("slots.conf", "needs the response")]
    {
        assert_eq!(here.run(&format!("import nginx {file}")).status, 0);
        let run = here.run(&format!("import nginx {file} --host forward-auth"));
        assert!(
            run.status == 1 && run.err.starts_with("Not carried over:") && run.err.contains(words),
            "{}",
            run.err
        );
        here.write("r.json", run.out);
        assert_eq!(here.run("check r.json --json --host forward-auth").json()["valid"], true);
    }
}

#[test]
fn a_binding_or_a_user_that_the_host_may_lack_fails_the_check() {
    let here = folder(&[
        (
            "kv.yaml",
            "customers: { credential: 'header:x-key', kv: ALL }\nrules: { name: api, rate: 9/s }",
        ),
        ("user.yaml", "rules: { name: api, key: user, rate: 9/s }"),
    ]);
    let found = |file| {
        HOSTS.map(|host| {
            let report = here.run(&format!("check {file} --json --host {host}")).json();
            let code = report["warnings"][0]["code"].as_str().unwrap_or("fine");
            if report["valid"] == true { code.to_owned() } else { "error".to_owned() }
        })
    };
    assert_eq!(found("kv.yaml"), ["fine", "may-lack", "may-lack", "error", "may-lack"]);
    assert_eq!(found("user.yaml"), ["fine", "fine", "fine", "may-lack", "may-lack"]);
    let served = here.run("serve kv.yaml --listen 127.0.0.1:0");
    assert!(
        served.status == 2 && served.err.contains("only a Worker has bindings"),
        "{}",
        served.err
    );
}
