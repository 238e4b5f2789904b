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
