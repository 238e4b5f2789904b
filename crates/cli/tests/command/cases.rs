use crate::folder;
use std::path::Path;

const RULES: &str = "
rules:
- {name: login, match: {method: POST, path: /login}, rate: 2/min}
- {name: trial, match: {path: /new}, rate: 1/min, action: shadow}
- {name: paid, match: {path: /paid}, rate: 100/min, cost: {reserve: 1, settle: 'header:x-cost'}}
";

fn run(steps: &str) -> crate::Run {
    let cases = format!("- name: one\n  steps:\n    - {{request: POST /login}}\n    - {steps}\n");
    folder(&[("r.yaml", RULES), ("c.yaml", &cases)]).run("test r.yaml c.yaml")
}

#[test]
fn every_example_has_cases_and_passes_them() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let read = |path: &Path| std::fs::read_to_string(path).unwrap();
    let files = std::fs::read_dir(&examples).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension() == Some("yaml".as_ref())).collect();
    assert!(files.len() >= 7);
    for path in files {
        let cases = read(&examples.join("cases").join(path.file_name().unwrap()));
        let run = folder(&[("r.yaml", &read(&path)), ("c.yaml", &cases)]).run("test r.yaml c.yaml");
        assert!(run.status == 0 && run.out.ends_with(" 0 failed\n"), "{}{}", run.out, run.err);
    }
}

#[test]
fn each_expectation_can_hold_and_can_fail() {
    let pairs = [
        (
            "POST /login",
            "expect: allowed",
            "expect: refused",
            "expected refused, but it was allowed",
        ),
        (
            "POST /login, times: 2",
            "remaining: 0",
            "expect: allowed",
            "request 2 of 2: expected allowed, but it was refused with 429 by login",
        ),
        ("POST /login, origin: 401", "expect: 401", "expect: 200", "the origin answered 401"),
        (
            "POST /login, times: 2",
            "retry_after: 30s",
            "retry_after: 1min",
            "to be 60s, but it was 30s",
        ),
        (
            "POST /login, wait: 30s",
            "remaining: {login: 1}",
            "remaining: {paid: 1}",
            "what is left of paid to be 1, but it was none",
        ),
        ("POST /login", "delay: 0s", "delay: 1s", "`delay` to be 1000ms, but it was 0ms"),
        ("/new, times: 2", "expect: allowed", "expect: over", "request 1 of 2: expected over"),
        (
            "/paid, origin: {headers: {X-Cost: 40}}",
            "remaining: 60",
            "by: paid",
            "by paid, but it was allowed",
        ),
        ("POST /login, times: 3", "allowed: 1", "allowed: 2", "expected 2 of 3 to be allowed"),
        ("POST /login, times: 3, every: 30s", "allowed: 3", "allowed: 1", "expected 1 of 3"),
        ("POST /login, times: 6, ip: 10.0.0.0/31", "allowed: 4", "allowed: 6", "expected 6 of 6"),
        ("'/${each}', each: [new, old], times: 4", "allowed: 4", "expect: over", "request 1 of 4"),
        (
            "GET /, expect: allowed",
            "then: POST /login",
            "then: [POST /login, POST /login]",
            "then POST /login got 429",
        ),
    ];
    for (request, holds, fails, words) in pairs {
        let [good, bad] = [holds, fails].map(|it| run(&format!("{{request: {request}, {it}}}")));
        assert_eq!(
            (good.status, &*good.out),
            (0, "ok      one\n1 passed, 0 failed\n"),
            "{}",
            good.err
        );
        assert!(bad.status == 1 && bad.out.contains(words), "{}{}", bad.out, bad.err);
    }
}

#[test]
fn a_failure_shows_its_line_and_what_explain_would_say() {
    let wanted = "FAILED  one

c.yaml:4:7: expected refused by login, but it was allowed, and the origin answered 200
  |     - {request: GET /login, expect: refused, by: login}
  |       ^
  GET /login from 203.0.113.1

  login does not apply: it applies only when the method is POST
      near  all else holds, but the method is GET
";
    let out = run("{request: GET /login, expect: refused, by: login}").out;
    assert!(out.starts_with(wanted) && out.ends_with("0 passed, 1 failed\n"), "{out}");
}

#[test]
fn cases_start_afresh_and_may_be_json() {
    let case = r#"{"name": "n", "steps": [{"request": "POST /login", "remaining": 1}]}"#;
    let here = folder(&[("r.yaml", RULES), ("c.json", &format!("\u{feff}[{case},\r\n{case}]"))]);
    assert_eq!(here.run("test r.yaml c.json c.json --json").json()["passed"], 4);
}

#[test]
fn a_case_that_makes_no_sense_is_refused_with_its_place() {
    let slips = [
        ("{request: POST /login, expcet: refused}", "c.yaml:4:", "did you mean `expect`?"),
        ("{request: POST /login, expect: denied}", "c.yaml:4:", "`allowed`, `refused`"),
        ("{request: POST /login, by: logon}", "c.yaml:4:", "no rule named `logon`"),
        ("{request: login, expect: allowed}", "c.yaml:4:", "as `POST /login`"),
        ("{wait: 1s, expect: allowed}", "c.yaml:4:", "needs a `request`"),
        ("{request: /, times: 4000000000, expect: allowed}", "c.yaml:4:", "at most 10,000,000"),
        ("{request: /, ip: nowhere, expect: allowed}", "c.yaml:4:", "not an address"),
        ("{request: /, allowed: 1, expect: allowed}", "c.yaml:4:", "give this or `expect`"),
        ("{request: /, each: [], allowed: 1}", "c.yaml:4:", "give a value"),
        ("{request: /, turnstile: passed, allowed: 1}", "c.yaml:4:", "have no `turnstile`"),
        ("{wait: 1s}", "c.yaml:1:", "could never fail"),
    ];
    for (step, place, words) in slips {
        let run = run(step);
        assert!(
            run.status == 2 && run.err.contains(place) && run.err.contains(words),
            "{}",
            run.err
        );
    }
    let empty = folder(&[("r.yaml", RULES), ("c.yaml", "# soon\n")]).run("test r.yaml c.yaml");
    assert!(empty.status == 2 && empty.err.contains("no cases"), "{}", empty.err);
}

#[test]
fn a_made_up_key_gets_what_the_worker_gives_it() {
    let rules = "
customers: {credential: 'header:x-api-key', url: 'http://accounts.internal/'}
rules:
- {name: per-ip, rate: 2/h}
- {name: plan, key: 'customer:id', missing: unauthorized, rate: 100/min}
";
    let cases = "
- name: guessing
  steps:
    - {request: GET /, headers: {x-api-key: guess-1}, expect: 401}
    - {request: GET /, headers: {x-api-key: guess-2}, expect: 401}
    - {request: GET /, headers: {x-api-key: guess-3}, expect: 429, by: per-ip}
    - {request: GET /, ip: 192.0.2.9, customer: {id: acme}, expect: allowed}
";
    let here = folder(&[("r.yaml", rules), ("c.yaml", cases)]);
    let run = here.run("test r.yaml c.yaml");
    assert_eq!(run.status, 0, "{}{}", run.out, run.err);
    let out = here.run("explain r.yaml / -H x-api-key:guess").out;
    assert!(out.contains("gets 401") && out.contains("The credential is not known."), "{out}");
    assert!(!out.contains("has no credential"), "{out}");
}

#[test]
fn a_case_may_keep_more_requests_in_flight_than_one_isolate_could_and_for_longer_than_a_lease() {
    let cases = "
- name: slots
  steps:
    - {request: GET /, times: 5000, origin: {takes: 10min}, expect: allowed}
    - {wait: 5min, request: GET /, expect: refused, by: slots}
    - {wait: 5min, request: GET /, expect: allowed}
";
    let here = folder(&[("r.yaml", "rules: {name: slots, concurrency: 5000}"), ("c.yaml", cases)]);
    let run = here.run("test r.yaml c.yaml");
    assert_eq!(run.status, 0, "{}{}", run.out, run.err);
}

#[test]
fn the_limiters_own_paths_and_a_header_sent_twice_get_what_the_worker_gives_them() {
    let cases = "
- name: own
  steps:
    - {request: /.rltbe, expect: 308}
    - {request: /.rltbe/nothing, expect: 404}
    - {request: /.rltbe/budget, times: 2, expect: 200}
    - {request: /, expect: allowed}
";
    let rules = "rules: {name: api, key: 'header:x-key', rate: 1/h}";
    let here = folder(&[("r.yaml", rules), ("c.yaml", cases)]);
    let run = here.run("test r.yaml c.yaml");
    assert_eq!(run.status, 0, "{}{}", run.out, run.err);
    let own = here.run("explain r.yaml /.rltbe").out;
    assert!(own.contains("own routes") && own.contains("answers the request itself"), "{own}");
    let twice = here.run("explain r.yaml / -H x-key:a -H x-key:b").out;
    assert!(twice.contains("the request passes"), "{twice}");
}

#[test]
fn a_client_goes_on_only_when_it_has_its_answer_and_its_pass() {
    let rules = "rules: {name: sale, key: [], rate: 1/s, delay: {max: 2s}, pass: {by: admission, rate: 10/s}}";
    let cases = "
- name: delayed
  steps: [{request: GET /, times: 10, allowed: 3, then: [GET /a, GET /b]}]
- name: slow, and one after another
  steps: [{request: GET /, times: 20, every: 100ms, origin: {takes: 1s}, allowed: 4, then: [GET /a, GET /b]}]
";
    let run = folder(&[("r.yaml", rules), ("c.yaml", cases)]).run("test r.yaml c.yaml");
    assert_eq!(run.status, 0, "{}{}", run.out, run.err);
}
