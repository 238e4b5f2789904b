//! The logs of other products, each laid out as its maker documents it.

use crate::folder;
use serde_json::{Value, json};

/// The rule matches only if every fact of the request has been read.
const RULES: &str = "rules:
  name: all
  match: {method: POST, host: api.example.com, path: /v1/x, query: {q: a b}, header: {user-agent: Agent 1}}
  count: {status: 201}
  cost: {reserve: 1, settle: bytes}
  rate: 100/day";
const TIME: &str = "2027-01-15T08:00:00.250Z";
const MILLIS: u64 = 1_800_000_000_250;

fn tail() -> Value {
    let headers = json!({ "authorization": "REDACTED", "cf-connecting-ip": "203.0.113.9", "user-agent": "Agent 1" });
    let cf = json!({ "country": "DE", "asn": 64496, "tlsClientAuth": { "certPresented": "0" } });
    let request = json!({ "url": "https://api.example.com/v1/x?q=a+b", "method": "POST", "headers": headers, "cf": cf });
    json!({ "outcome": "ok", "executionModel": "stateless", "logs": [{ "message": ["}"] }], "eventTimestamp": MILLIS,
        "event": { "request": request, "response": { "status": 201 } } })
}

fn logpush() -> Value {
    json!({ "EdgeStartTimestamp": TIME, "ClientIP": "203.0.113.9", "ClientRequestMethod": "POST", "ClientRequestHost": "api.example.com",
        "ClientRequestURI": "/v1/x?q=a+b", "ClientRequestUserAgent": "Agent 1", "EdgeResponseStatus": 201, "EdgeResponseBytes": 100, "WorkerSubrequest": false })
}

fn replay(log: &str) -> Value {
    folder(&[("r.yaml", RULES), ("a.log", log)]).run("replay --json r.yaml a.log").json()
}

#[test]
fn each_makers_format_gives_the_whole_request() {
    let request = r#""POST /v1/x?q=a+b HTTP/1.1" 201 -"#;
    let columns = "date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query cs(Cookie) x-host-header x-forwarded-for";
    let row = "2027-01-15 08:00:00 FRA2 100 203.0.113.9 POST d1.cloudfront.net /v1/x 201 - Agent%201 q=a%2520b - api.example.com -";
    let lines = [
        format!(r#"h2 2027-01-15T08:00:09.000000Z app/lb/1 203.0.113.9:4711 10.0.0.1:80 0.0 8.7 0.0 201 201 34 100 "POST https://api.example.com:443/v1/x?q=a+b HTTP/2.0" "Agent 1" ECDHE TLSv1.2 arn:group "Root=1" "api.example.com" "arn:cert" 1 {TIME} "forward" "-" "-" "10.0.0.1:80" "201" "-" "-" TID_1"#),
        format!("#Version: 1.0\n#Fields: {columns}\n{}", row.replace(' ', "\t")),
        Value::from_iter(columns.split(' ').zip(row.split(' '))).to_string(),
        format!(r#"[{TIME}] {request} 34 100 9 8 "192.0.2.66,203.0.113.9" "Agent 1" "id" "api.example.com" "10.0.0.1:80""#),
        format!(r#"[{TIME}] {request} via_upstream - "-" 34 100 9 8 "-" "Agent 1" "id" "api.example.com" "10.0.0.1:80" inbound|80|| 127.0.0.6:1 10.0.0.1:80 203.0.113.9:4711 - default"#),
        json!({ "start_time": TIME, "method": "POST", "path": "/v1/x?q=a+b", "response_code": 201, "bytes_sent": 100, "x_forwarded_for": null,
            "user_agent": "Agent 1", "authority": "api.example.com", "downstream_remote_address": "203.0.113.9:4711" }).to_string(),
        json!({ "ClientAddr": "203.0.113.9:4711", "ClientHost": "203.0.113.9", "DownstreamContentSize": 100, "DownstreamStatus": 201, "RequestHost": "api.example.com",
            "RequestMethod": "POST", "RequestPath": "/v1/x?q=a+b", "StartUTC": TIME, "request_User-Agent": "Agent 1", "level": "info", "msg": "", "time": "2027-01-15T08:00:09Z" }).to_string(),
        json!({ "level": "info", "ts": 1_800_000_000.25, "msg": "handled request", "request": { "remote_ip": "10.0.0.2", "client_ip": "203.0.113.9", "method": "POST",
            "host": "api.example.com", "uri": "/v1/x?q=a+b", "headers": { "User-Agent": ["Agent 1"] }, "tls": { "resumed": false } },
            "size": 100, "status": 201, "resp_headers": { "User-Agent": ["other"] } }).to_string(),
        logpush().to_string(),
    ];
    for line in lines {
        // The first response's 100 bytes use up the limit.
        let report = replay(&format!("{line}\n{line}\n"));
        let found = [
            "/clients/0/key",
            "/clients/0/first",
            "/refused",
            "/rules/0/log_lacks",
            "/log/skipped",
        ];
        let wanted = json!(["203.0.113.9", "2027-01-15T08:00:00Z", 1, [], []]);
        assert_eq!(json!(found.map(|at| report.pointer(at))), wanted, "{line}");
    }
}

#[test]
fn wrangler_tail_is_read_indented_or_not() {
    let rules = "rules: [{name: de, match: {country: DE, asn: 64496, host: api.example.com, query: {q: a b}}, count: {status: 201}, rate: 1/day},
        {name: key, key: 'header:authorization', rate: 9/day}]";
    let mut object = tail();
    object["executionModel"] = json!("durableObject");
    let log = format!("{:#}\n{:#}\n{}\n{object:#}\n", tail(), tail(), tail());
    for log in [log.clone(), log.replace('\n', "\r\n")] {
        let report =
            folder(&[("r.yaml", rules), ("a.log", &log)]).run("replay --json r.yaml a.log").json();
        let found = ["/log/replayed", "/rules/0/refused", "/clients/0/key", "/rules/1/log_lacks/0"];
        assert_eq!(
            json!(found.map(|at| report.pointer(at))),
            json!([3, 2, "203.0.113.9", "header authorization"])
        );
    }
}

#[test]
fn a_workers_subrequests_are_not_counted() {
    let onward = logpush().to_string().replace("false", "true");
    let report = replay(&format!("{}\n{onward}\n", logpush()));
    assert_eq!((&report["log"]["replayed"], &report["refused"]), (&json!(1), &json!(0)));
}

#[test]
fn an_unreadable_log_gets_its_first_line_and_the_known_formats() {
    for log in ["\n\nJan 15 08:00:00 host sshd[1]: hello\nmore\n", "\n\n{\"level\": \"info\"}\n"] {
        let run = folder(&[("r.yaml", RULES), ("a.log", log)]).run("replay r.yaml a.log");
        let named =
            ["a.log:3: not in a known format", "ALB", "CloudFront", "Caddy", "wrangler tail"];
        assert!(run.status == 2 && named.iter().all(|it| run.err.contains(it)), "{}", run.err);
    }
}

#[test]
fn customers_come_from_a_file_and_are_named_by_their_labels() {
    let rules = "customers: {credential: 'header:x-api-key', kv: CUSTOMERS}
rules:
- {name: monthly, key: 'customer:id', label: 'customer:name', missing: unauthorized, quota: 2/month, mode: synced,
   tiers: {name: pro, match: {customer: {plan: pro}}, quota: 9/month}}";
    let line = |(day, key): (&str, &str)| {
        json!({ "time": format!("2027-{day}T00:00:00Z"), "ip": "192.0.2.1", "request": "GET /", "http_x_api_key": key }).to_string() + "\n"
    };
    let requests = [
        [("01-30", "k1"); 3],
        [("01-31", "k2"); 3],
        [("02-01", "k1"), ("02-01", "k1"), ("02-01", "k3")],
    ];
    let free = json!({ "id": 1, "name": "Ada" });
    let pro = json!({ "id": 2, "plan": "pro" });
    // The SHA-256 of k1.
    let digest = "6ab9f1eb8f7d3388f4f9d586f66e99fd54080df2c446f0e58668b09c08a16dd0";
    let bulk = json!([{ "key": digest, "value": free.to_string() }, { "key": "k2", "value": pro }]);
    let here = folder(&[
        ("r.yaml", rules),
        ("a.log", &requests.concat().into_iter().map(line).collect::<String>()),
    ]);
    for customers in [json!({ "k1": free, "k2": pro }), bulk] {
        here.write("c.json", customers.to_string());
        let out = here.run("replay r.yaml a.log --customers c.json").out;
        let wanted =
            ["refused 2 requests", "1 of them with a 401", " Ada (1) ", "Quotas start unused"];
        assert!(wanted.iter().all(|it| out.contains(it)) && !out.contains("Do not trust"), "{out}");
    }
    assert!(here.run("replay r.yaml a.log").out.contains("unless you give --customers"));
    here.write("c.json", r#"{ "k1": [] }"#);
    assert!(here.run("replay r.yaml a.log --customers c.json").err.contains("c.json: entry 1: "));
}

#[test]
fn a_key_cannot_turn_the_text_around() {
    let line =
        json!({ "time": TIME, "ip": "192.0.2.1", "request": "GET /", "http_x_name": "a\u{202e}b" });
    let rules = "rules: {name: r, key: 'header:x-name', rate: 1/day}";
    let here = folder(&[("r.yaml", rules), ("a.log", &format!("{line}\n{line}\n"))]);
    let text = here.run("replay r.yaml a.log --html a.html");
    let json = here.run("replay r.yaml a.log --json");
    assert!([&text.out, &json.out, &here.read("a.html")].iter().all(|it| !it.contains('\u{202e}')));
    assert!(text.out.contains(r"a\u{202e}b") && json.json()["clients"][0]["key"] == "a\u{202e}b");
}

#[test]
fn what_a_collector_puts_before_each_line_is_not_the_client() {
    let combined = |client| {
        format!(r#"{client} - - [15/Jan/2027:08:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl""#)
    };
    let report = |prefix: &str, lines: &[String]| {
        let log: String = lines.iter().map(|line| format!("{prefix}{line}\n")).collect();
        let here = folder(&[("r.yaml", "rules: { name: all, rate: 1/day }"), ("a.log", &log)]);
        here.run("replay r.yaml a.log").out
    };
    let clients = ["192.0.2.1", "192.0.2.2", "2001:db8::", "192.0.2.2"].map(combined);
    let json = [logpush().to_string(), logpush().to_string()];
    assert!(report("", &clients).contains("192.0.2.2"));
    for prefix in ["2026-01-05T02:00:00.1Z stdout F ", "2026-01-05T02:00:00.123456789+01:00 "] {
        assert_eq!(report(prefix, &clients), report("", &clients));
        assert_eq!(report(prefix, &json), report("", &json));
    }
    for prefix in
        ["web-1  | ", "Jan  5 02:00:00 web nginx[7]: ", "2026-01-05T02:00:00+00:00 web nginx: "]
    {
        assert_eq!(report(prefix, &clients), report("", &clients), "{prefix}");
    }
}
