//! Several limits at once, tiers, shared buckets, queues and slots.

use crate::*;
use proptest::prelude::*;
use rltbe_limiter::rules::file::Action;
use rltbe_limiter::{Reason, Span};

#[test]
fn a_tier_has_its_own_bucket_and_the_first_that_matches_wins() {
    let tiers = "[{name: a, match: {query: {a: 1}}, rate: 3/h}, {name: b, match: {query: {b: 1}}, rate: 5/h}]";
    let mut isolate = isolate(&format!(
        "{{name: first, match: {{path: /no}}, rate: 1/s}}, {{name: r, rate: 1/h, tiers: {tiers}}}"
    ));
    assert_eq!(
        ["/", "/?b=1&a=1", "/?a=1", "/?b=1"].map(|path| isolate.admit(9, path, 0.0)),
        [1, 3, 0, 5]
    );
}

#[test]
fn rules_that_share_a_bucket_each_admit_up_to_their_own_burst() {
    let text = "{name: wide, rate: 1/s, burst: 6, bucket: b}, {name: tight, match: {path: /t}, rate: 1/s, burst: 4, cost: 2, bucket: b}";
    let mut isolate = isolate(text);
    assert_eq!(limits(&isolate.ask("/t", 0.0)), "wide;r=4;t=2, tight;r=2;t=2");
    assert_eq!([isolate.admit(9, "/t", 0.0), isolate.admit(9, "/", 0.0)], [1, 2]);
    assert_eq!(limits(&isolate.ask("/t", 1.0)), "wide;r=1;t=5, tight;r=0;t=3");
}

#[test]
fn shadow_and_degrade_never_refuse_and_are_not_charged_for_a_refusal() {
    let mut isolate = isolate(
        "{name: s, rate: 1/h, action: shadow}, {name: d, key: query:k, rate: 2/h, action: degrade}, {name: r, match: {path: /r}, rate: 1/h}",
    );
    assert_eq!(isolate.admit(5, "/r", 0.0), 1);
    assert_eq!(
        ["/", "/", "/?k=1&k=2"]
            .map(|path| isolate.ask(path, 0.0))
            .map(|decision| (decision.allowed(), decision.names_over(Action::Degrade))),
        [(true, "".into()), (true, "d".into()), (true, "d".into())]
    );
}

#[test]
fn a_shadow_rule_that_is_over_runs_up_no_debt() {
    let mut isolate = isolate("{name: s, rate: 1/s, action: shadow}");
    assert_eq!(isolate.admit(50, "/", 0.0), 50);
    assert!(isolate.ask("/", 1.0).checks().all(|(_, _, check)| check.over().is_none()));
}

#[test]
fn rules_with_buckets_of_their_own_both_pay_what_the_caller_says() {
    let mut isolate = isolate("{name: a, rate: 9/9s, bucket: a}, {name: b, rate: 5/5s, bucket: b}");
    let mut decision = isolate.select(&get("/"), 0.0);
    decision.set_costs(&|_| Some(3.0));
    isolate.0.reserve(&mut decision, at(0.0));
    assert_eq!(limits(&decision), "a;r=6;t=3, b;r=2;t=3");
}

#[test]
fn a_refused_request_holds_no_place_in_the_queue() {
    let mut isolate = isolate(
        "{name: q, rate: 1/s, delay: {max: 1min}}, {name: r, match: {path: /r}, rate: 1/h}",
    );
    assert_eq!([isolate.admit(2500, "/r", 0.0), isolate.admit(99, "/", 0.0)], [1, 60]);
}

#[test]
fn a_refused_client_makes_no_keys() {
    let mut isolate = isolate("{name: ip, rate: 1/h}, {name: key, key: path, rate: 1/h}");
    assert_eq!((0..50).map(|n| isolate.admit(1, &format!("/{n}"), 0.0)).sum::<usize>(), 1);
    assert_eq!(isolate.0.keys_held(), 2);
}

#[test]
fn a_queue_paces_in_order_up_to_its_longest_wait() {
    let mut isolate = isolate(
        "{name: q, rate: 4/s, burst: 2, delay: {max: 500ms}}, {name: s, rate: 1/s, delay: {max: 9s}, action: shadow}",
    );
    let turns = [0.0; 5]
        .map(|secs| isolate.ask("/", secs))
        .map(|decision| decision.allowed().then(|| decision.delay().as_millis()));
    assert_eq!(turns, [Some(0.0), Some(0.0), Some(250.0), Some(500.0), None]);
    assert_eq!(isolate.ask("/", 0.1).worst().unwrap().2.wait(), Span::millis(150.0));
    assert_eq!(isolate.ask("/", 0.25).delay(), Span::millis(500.0));
}

#[test]
fn an_isolate_holds_a_bounded_number_of_delayed_requests_and_no_key_holds_them_all() {
    let mut isolate =
        isolate("{name: q, key: path, rate: 200/s, burst: 2, cost: 2, delay: {max: 10min}}");
    let mut delayed = |key: usize, secs| isolate.admit(3000, &format!("/{key}"), secs) - 1;
    assert_eq!([0, 1, 2].map(|key| delayed(key, 0.0)), [1000, 500, 250]);
    assert_eq!((3..20).map(|key| delayed(key, 0.0)).sum::<usize>(), 250);
    assert_eq!([delayed(20, 0.009), delayed(21, 10.0)], [0, 1000]);
    assert_eq!(isolate.ask("/21", 10.0).worst().unwrap().2.over(), Some(Reason::QueueFull));
}

#[test]
fn a_key_that_cannot_be_read_is_refused_by_its_rule_and_charged_to_none() {
    let mut isolate = isolate(
        "{name: ip, rate: 1/h}, {name: k, key: 'query:k', missing: reject, concurrency: 9}",
    );
    let mut decision = isolate.ask("/", 0.0);
    let (rule, _, check) = decision.worst().unwrap();
    assert_eq!(
        (&*rule.name, check.over().map(Reason::name), check.retry_after()),
        ("k", Some("bad_key"), None)
    );
    assert_eq!((decision.refusal().unwrap().status, decision.headers(at(0.0))), (400, Vec::new()));
    isolate.select_into(&get("/?k=1"), 0.0, &mut decision);
    isolate.0.reserve(&mut decision, at(0.0));
    assert_eq!((decision.allowed(), decision.refusal()), (true, None));
}

#[test]
fn slots_are_per_key_and_per_rule_and_come_back_once() {
    let mut isolate = isolate(
        "{name: c, key: path, concurrency: 2}, {name: r, match: {query: {r: 1}}, rate: 1/h, concurrency: 9}",
    );
    let mut first = isolate.ask("/?r=1", 0.0);
    assert!(first.awaits_response() && first.awaits_end());
    assert_eq!(
        [
            isolate.admit(3, "/?r=1", 0.0),
            isolate.admit(3, "/", 0.0),
            isolate.admit(3, "/other", 0.0)
        ],
        [0, 1, 2]
    );
    isolate.0.ended(&mut first, None, at(0.0));
    isolate.0.ended(&mut first, None, at(0.0));
    assert_eq!((limits(&first).as_str(), first.awaits_end()), ("c;r=2;t=0, r;r=0;t=3600", false));
    assert_eq!(isolate.admit(3, "/", 0.0), 1);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn waiting_as_long_as_retry_after_says_is_enough(gaps in prop::collection::vec((0.0..2.0f64, 1..8u8), 1..60)) {
        let mut isolate = isolate("{name: a, rate: 3/7s, burst: 7, cost: {header: x}}, {name: b, rate: 0.3/s, burst: 2}");
        let mut secs = 0.0;
        for (gap, cost) in gaps {
            secs += gap;
            let request = get("/").with("x", &cost.to_string());
            if let Ok(wait) = header(&isolate.decide(&request, secs), "Retry-After").parse::<f64>() {
                prop_assert!(wait == 1.0 || !isolate.decide(&request, secs + wait - 1.0).allowed());
                secs += wait;
                prop_assert!(isolate.decide(&request, secs).allowed());
            }
        }
    }
}
