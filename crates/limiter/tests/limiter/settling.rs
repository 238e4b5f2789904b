//! Reservations, figures in bodies, and the origin's health.

use crate::*;
use proptest::prelude::*;
use rltbe_limiter::Usage;
use serde_json::{Value, json};

fn figure(body: &[u8], events: bool, piece: usize) -> Option<f64> {
    let path = vec!["usage".to_owned(), "n".to_owned()];
    let mut usage = Usage::for_paths([path.clone()], events);
    body.chunks(piece).for_each(|chunk| usage.read(chunk));
    usage.figure(&path)
}

#[test]
fn only_the_number_at_the_path_is_read() {
    let documents = [
        (r#"{"usage": {"a": [1, {"n": 2}], "n": 1.5e1 }, "n": 3}"#, Some(15.0)),
        (r#"{"a": {"usage": {"n": 1}}, "usage": [{"n": 2}], "b": "\"usage\":{\"n\":3}\\"}"#, None),
        (r#"[{"usage":{"n":1}}, {"usage":{"n":"2"}}, {"usage":{"n":null}}]"#, Some(2.0)),
        (r#"{"usage":{"x":1},"other":{"n":1},"usage":{"n":{"n":4}}}"#, None),
        ("}}]{\"usage\":{\"n\":7}}\n{\"usage\":{\"n\":8", Some(7.0)),
    ];
    for (body, wanted) in documents {
        assert_eq!(figure(body.as_bytes(), false, 3), wanted, "{body}");
    }
    let stream = "data: {\"broken\n\ndata:{\"usage\":\ndata: {\"n\":5}}\n\nid: {\"usage\":{\"n\":6}}\ndatax{\"usage\":{\"n\":7}}\n\n";
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(
            figure(stream.replace('\n', ending).as_bytes(), true, 1),
            Some(5.0),
            "{ending:?}"
        );
    }
    assert_eq!(
        figure(format!(r#"{{"usage":{{"n":0.{}1e400}}}}"#, "0".repeat(399)).as_bytes(), false, 9),
        Some(0.0),
        "a token is cut short"
    );
}

fn documents() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        (0..999).prop_map(Value::from),
        "[\"\\\\{}:,né]{0,4}".prop_map(Value::from),
        Just(Value::Null)
    ];
    leaf.prop_recursive(4, 40, 4, |inner| {
        let object = prop::collection::btree_map("usage|n|x", inner.clone(), 0..4)
            .prop_map(|fields| json!(fields));
        prop_oneof![3 => object, 1 => prop::collection::vec(inner, 0..3).prop_map(Value::from)]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), cases: 2000, ..Default::default() })]

    #[test]
    fn the_scanner_agrees_with_a_parser(usage in documents(), other in documents(), piece in 1..20usize) {
        let document = json!({ "a": other, "usage": usage, "z": other });
        prop_assert_eq!(figure(format!("{document:#}").as_bytes(), false, piece), document["usage"]["n"].as_f64());
    }
}

#[test]
fn each_source_settles_once_and_at_its_own_moment() {
    let rule = |name: &str, settle: &str| {
        format!(
            "{{name: {name}, rate: 1/s, burst: 100, cost: {{reserve: 10, settle: '{settle}'}}}}"
        )
    };
    let sources = [
        ("head", "header:x-100"),
        ("absurd", "header:x-10001"),
        ("bytes", "bytes"),
        ("json", "json:n"),
        ("absent", "json:m"),
    ];
    let mut isolate = isolate(&sources.map(|(name, settle)| rule(name, settle)).join(","));
    let mut decision = isolate.ask("/", 0.0);
    isolate.respond(&mut decision, 200, 0.0);
    assert_eq!(
        limits(&decision),
        "head;r=0;t=1, absurd;r=90;t=10, bytes;r=90;t=10, json;r=90;t=10, absent;r=90;t=10"
    );
    let mut usage = Usage::new(&decision, "Text/Event-Stream");
    assert!(usage.reads_content() && decision.awaits_end() && decision.sources().count() == 3);
    usage.read(b"data: {\"n\": 3}\n\n: {\"n\": 4}");
    usage.bytes = 130.0;
    for _ in 0..2 {
        isolate.0.ended(&mut decision, Some(&usage), at(0.0));
    }
    assert_eq!(
        limits(&decision),
        "head;r=0;t=1, absurd;r=90;t=10, bytes;r=0;t=31, json;r=97;t=3, absent;r=90;t=10"
    );
}

#[test]
fn a_response_that_does_not_count_is_refunded() {
    let mut isolate = isolate("{name: r, rate: 9/h, count: {status: [4xx], not_status: 404}}");
    let left = [200, 404, 401].map(|status| {
        let mut decision = isolate.ask("/", 0.0);
        assert!(decision.awaits_response());
        isolate.respond(&mut decision, status, 0.0);
        assert!(!decision.awaits_end());
        header(&decision, "X-RateLimit-Remaining")
    });
    assert_eq!(left, ["9", "9", "8"]);
    assert!(!crate::isolate("{name: r, rate: 9/h}").ask("/", 0.0).awaits_response());
}

/// Twenty clients send one request a second each. Returns the part of the rate kept after each second.
fn serve(
    isolate: &mut Isolate,
    secs: std::ops::Range<u32>,
    answer: impl Fn(u32) -> (u16, f64),
) -> Vec<f64> {
    let second = |second: u32| {
        for client in 0..20 {
            let (status, latency) = answer(client);
            let mut decision = isolate
                .decide(&get("/").from(&format!("10.0.0.{client}")), f64::from(second) - latency);
            isolate.respond(&mut decision, status, second.into());
        }
        let refilled = isolate.look(&get("/").from("10.9.9.9"), f64::from(second) + 9.0);
        let budget = refilled.tightest(refilled.at()).unwrap();
        (budget.remaining / budget.burst * 1000.0).round() / 1000.0
    };
    secs.map(second).collect()
}

#[test]
fn the_rate_falls_by_steps_to_its_least_and_climbs_steadily_back() {
    for failure in [(500, 0.0), (429, 0.0), (200, 0.501)] {
        let mut isolate = isolate("{name: r, rate: 100/s, adaptive: {min: 0.4, latency: 500ms}}");
        assert_eq!(serve(&mut isolate, 0..5, |_| failure), [1.0, 0.7, 0.49, 0.4, 0.4]);
        assert_eq!(header(&isolate.ask("/", 5.0), "X-RateLimit-Remaining"), "39");
        assert_eq!(serve(&mut isolate, 5..8, |_| (499, 0.5)), [0.4, 0.415, 0.43]);
        assert_eq!(serve(&mut isolate, 8..60, |_| (200, 0.0)).pop(), Some(1.0));
    }
}

#[test]
fn a_few_failures_or_one_clients_do_not_slow_the_others() {
    for (key, failing, kept, culprit) in
        [("ip", 1, 1.0, "99"), ("ip", 2, 1.0, "99"), ("ip", 4, 0.842, "83"), ("[]", 1, 1.0, "99")]
    {
        let mut isolate = isolate(&format!("{{name: r, key: {key}, rate: 100/s, adaptive: {{}}}}"));
        assert_eq!(
            serve(&mut isolate, 0..2, |client| (if client < failing { 500 } else { 200 }, 0.0))[1],
            kept,
            "{failing}"
        );
        assert_eq!(
            header(&isolate.decide(&get("/").from("10.0.0.19"), 9.0), "X-RateLimit-Remaining"),
            culprit
        );
    }
}

#[test]
fn a_client_that_fails_alone_is_slowed_alone() {
    for (key, with_company) in [("ip", "19"), ("[]", "99")] {
        let mut isolate = isolate(&format!("{{name: r, key: {key}, rate: 100/s, adaptive: {{}}}}"));
        for tick in 0..100 {
            let mut decision = isolate.ask("/", f64::from(tick) / 10.0);
            isolate.respond(&mut decision, 500, f64::from(tick) / 10.0);
        }
        assert_eq!(header(&isolate.ask("/", 12.0), "X-RateLimit-Remaining"), "19");
        let mut other = isolate.decide(&get("/").from("10.0.0.1"), 14.0);
        assert_eq!(header(&other, "X-RateLimit-Remaining"), "99");
        isolate.respond(&mut other, 200, 14.0);
        assert_eq!(header(&isolate.ask("/", 16.0), "X-RateLimit-Remaining"), with_company);
    }
}

#[test]
fn an_origin_that_hangs_until_its_clients_leave_counts_as_slow() {
    for (waited, left) in [(0.4, "99"), (0.6, "69")] {
        let mut isolate = isolate("{name: r, rate: 100/s, adaptive: {latency: 500ms}}");
        for (client, secs) in (0..21).map(|client| (client, f64::from(client / 20))) {
            let mut decision =
                isolate.decide(&get("/").from(&format!("10.0.0.{client}")), secs - waited);
            isolate.0.ended(&mut decision, None, at(secs));
        }
        assert_eq!(header(&isolate.ask("/", 1.0), "X-RateLimit-Remaining"), left);
    }
}

#[test]
fn a_long_body_is_not_a_slow_response() {
    let mut isolate = isolate("{name: r, rate: 100/s, adaptive: {latency: 500ms}}");
    for client in 0..40 {
        let secs = f64::from(client) / 10.0;
        let mut decision = isolate.decide(&get("/").from(&format!("10.0.0.{client}")), secs);
        isolate.respond(&mut decision, 200, secs);
        isolate.0.ended(&mut decision, None, at(secs + 0.6));
    }
    assert_eq!(header(&isolate.ask("/", 5.0), "X-RateLimit-Remaining"), "99");
}

#[test]
fn a_few_addresses_cannot_slow_the_others_however_much_they_send() {
    for (loud, quiet, is_slowed) in [(2, 5, false), (4, 200, false), (4, 20, true), (2, 0, true)] {
        let mut isolate = isolate("{name: r, rate: 1000/s, adaptive: {}}");
        for secs in [0.0, 1.0] {
            for client in (0..50 * loud).map(|turn| turn % loud).chain(loud..loud + quiet) {
                let mut decision =
                    isolate.decide(&get("/").from(&format!("10.0.0.{client}")), secs);
                isolate.respond(&mut decision, if client < loud { 500 } else { 200 }, secs);
            }
        }
        let left = header(&isolate.ask("/", 1.0), "X-RateLimit-Remaining");
        assert_eq!(left != "999", is_slowed, "{loud} among {quiet}");
    }
}
