//! Reservations, and figures in bodies.

use crate::*;
use proptest::prelude::*;
use rltbe_limiter::{Usage, rules::value::CostSource};
use serde_json::{Value, json};

fn figure(body: &[u8], events: bool, piece: usize) -> Option<f64> {
    figure_of("json:usage.n", body, events, piece)
}

fn figure_of(source: &str, body: &[u8], events: bool, piece: usize) -> Option<f64> {
    let source = source.parse().unwrap();
    let mut usage = CostSource::usage([&source], if events { "text/event-stream" } else { "" });
    for chunk in body.chunks(piece) {
        usage.read(chunk);
    }
    if let CostSource::Json(figure) = &source { usage.figure(figure) } else { None }
}

#[test]
fn plus_is_a_sum_and_a_bar_takes_the_first_that_is_present() {
    let body = br#"{"a": 1, "b": {"c": 20}, "zero": 0, "none": null}"#;
    let cases = [
        ("a+b.c", Some(21.0)),
        (" a + absent + a ", Some(2.0)),
        ("none|absent|b.c|a", Some(20.0)),
        ("zero|a", Some(0.0)),
        ("absent+none|a+b.c", Some(21.0)),
        ("absent+none", None),
    ];
    for (paths, wanted) in cases {
        assert_eq!(figure_of(&format!("json:{paths}"), body, false, 2), wanted, "{paths}");
    }
}

#[test]
fn only_the_number_at_the_path_is_read() {
    let documents = [
        (r#"{"usage": {"a": [1, {"n": 2}], "n": 1.5e1 }, "n": 3}"#, Some(15.0)),
        (r#"{"a": {"usage": {"n": 1}}, "usage": [{"n": 2}], "b": "\"usage\":{\"n\":3}\\"}"#, None),
        (r#"[{"usage":{"n":1}}, {"usage":{"n":"2"}}, {"usage":{"n":null}}]"#, Some(2.0)),
        (r#"{"usage":{"x":1},"other":{"n":1},"usage":{"n":{"n":4}}}"#, None),
        (r#"{"a": "\",\"usage\":{\"n\":3},\"", "b": "}\\", "usage": {"n": 4}}"#, Some(4.0)),
        ("}}]{\"usage\":{\"n\":7}}\n{\"usage\":{\"n\":8", Some(7.0)),
    ];
    for (body, wanted) in documents {
        assert_eq!(figure(body.as_bytes(), false, 3), wanted, "{body}");
    }
    let stream = "data: {\"broken\n\ndata:{\"usage\":\ndata: {\"n\":5}}\n\nid: {\"usage\":{\"n\":6}}\ndatax{\"usage\":{\"n\":7}}\nname: {\"usage\":{\"n\":8}}\n\n";
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(
            figure(stream.replace('\n', ending).as_bytes(), true, 1),
            Some(5.0),
            "{ending:?}"
        );
    }
    assert_eq!(
        figure(format!(r#"{{"usage":{{"n":0.{}1e400}}}}"#, "0".repeat(399)).as_bytes(), false, 9),
        None,
        "a number too long to hold is no figure, so the reservation stands"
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
        "head;r=0;t=1, absurd;r=0;t=9901, bytes;r=90;t=10, json;r=90;t=10, absent;r=90;t=10"
    );
    let mut usage = decision.usage("Text/Event-Stream");
    assert!(usage.reads_content() && decision.awaits_end() && decision.sources().count() == 3);
    usage.read(b"data: {\"n\": 3}\n\n: {\"n\": 4}");
    usage.bytes = 130.0;
    for _ in 0..2 {
        isolate.0.ended(&mut decision, Some(&usage), at(0.0));
    }
    assert_eq!(
        limits(&decision),
        "head;r=0;t=1, absurd;r=0;t=9901, bytes;r=0;t=31, json;r=97;t=3, absent;r=90;t=10"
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

#[test]
fn a_figure_counts_for_at_most_a_hundred_bursts() {
    for (figure, told) in [(999, "r;r=0;t=990"), (1000, "r;r=0;t=991"), (5000, "r;r=0;t=991")] {
        let mut isolate = isolate(&format!(
            "{{name: r, rate: 1/s, burst: 10, cost: {{reserve: 1, settle: 'header:x-{figure}'}}}}"
        ));
        let mut decision = isolate.ask("/", 0.0);
        isolate.respond(&mut decision, 200, 0.0);
        assert_eq!(limits(&decision), told);
    }
}

#[test]
fn a_known_length_settles_bytes_without_the_body() {
    let mut isolate = isolate("{name: r, rate: 100/100s, cost: {reserve: 1, settle: bytes}}");
    let mut decision = isolate.ask("/", 0.0);
    assert!(!decision.usage("application/json").reads_content());
    isolate.0.ended(&mut decision, Some(&Usage::of_length(40.0)), at(0.0));
    assert_eq!(limits(&decision), "r;r=60;t=40");
}
