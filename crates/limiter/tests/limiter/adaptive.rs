//! The rate, as the origin's health changes.

use crate::*;

const RULE: &str = "{name: r, rate: 1000/s, adaptive: {}}";

fn request(client: u32) -> Described {
    get("/").from(&format!("10.0.0.{client}"))
}

fn answer(isolate: &mut Isolate, client: u32, status: u16, secs: f64) {
    let mut decision = isolate.decide(&request(client), secs);
    isolate.respond(&mut decision, status, secs);
}

/// What a client's bucket holds once it has refilled.
fn capacity(isolate: &mut Isolate, client: u32) -> String {
    header(&isolate.look(&request(client), 999.0), "X-RateLimit-Remaining")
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
            let mut decision = isolate.decide(&request(client), f64::from(second) - latency);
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
            let mut decision = isolate.decide(&request(client), secs - waited);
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
        let mut decision = isolate.decide(&request(client), secs);
        isolate.respond(&mut decision, 200, secs);
        isolate.0.ended(&mut decision, None, at(secs + 0.6));
    }
    assert_eq!(header(&isolate.ask("/", 5.0), "X-RateLimit-Remaining"), "99");
}

#[test]
fn a_few_addresses_cannot_slow_the_others_however_much_they_send() {
    for (loud, quiet, is_slowed) in [(2, 5, false), (4, 200, false), (4, 20, true), (2, 0, true)] {
        let mut isolate = isolate(RULE);
        for secs in [0.0, 1.0] {
            for client in (0..50 * loud).map(|turn| turn % loud).chain(loud..loud + quiet) {
                answer(&mut isolate, client, if client < loud { 500 } else { 200 }, secs);
            }
        }
        let left = header(&isolate.ask("/", 1.0), "X-RateLimit-Remaining");
        assert_eq!(left != "999", is_slowed, "{loud} among {quiet}");
    }
}

#[test]
fn failures_under_one_in_twenty_are_tolerated_however_many_clients_have_them() {
    for (rounds, kept) in [(5, "1000"), (2, "921")] {
        let mut isolate = isolate(RULE);
        for turn in 0..20 * rounds {
            answer(&mut isolate, turn % 20, if turn < 4 { 500 } else { 200 }, 0.0);
        }
        answer(&mut isolate, 19, 200, 1.0);
        assert_eq!(capacity(&mut isolate, 99), kept);
    }
}

#[test]
fn recovery_goes_by_the_clock_and_lasts_as_long_as_its_rule() {
    let mut isolate = isolate(RULE);
    for client in 0..20 {
        answer(&mut isolate, client, 500, 0.0);
    }
    for client in 0..20 {
        answer(&mut isolate, client, 200, 1.0);
    }
    isolate.0.reload(rules(RULE));
    assert_eq!(capacity(&mut isolate, 99), "700");
    answer(&mut isolate, 0, 200, 5.0);
    assert_eq!(capacity(&mut isolate, 99), "760");
    isolate.0.reload(rules("{name: other, rate: 1/s}"));
    isolate.0.reload(rules(RULE));
    assert_eq!(capacity(&mut isolate, 99), "1000");
}

#[test]
fn the_blame_moves_only_to_a_client_that_keeps_failing() {
    let mut isolate = isolate(RULE);
    let mut fail = |client, ticks: std::ops::Range<u32>| {
        for tick in ticks {
            answer(&mut isolate, client, 500, f64::from(tick) / 10.0);
        }
        [1, 2].map(|client| capacity(&mut isolate, client).parse::<u32>().unwrap() <= 200)
    };
    assert_eq!(fail(1, 0..100), [true, false]);
    assert_eq!(fail(2, 100..101), [true, false]);
    assert_eq!(fail(2, 101..200), [false, true]);
}
