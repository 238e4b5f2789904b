//! Who is punished for retrying, and who is not.

use crate::*;

const RULE: &str = "{name: r, rate: 10/s, backoff: {base: 2s, max: 60s}}";

/// Retries every 10 ms from `from` to `to`, and returns each wait that was longer than the one before.
fn hammer(isolate: &mut Isolate, from: f64, to: f64) -> Vec<f64> {
    let ticks = (0..((to - from) * 100.0) as u32)
        .map(|tick| isolate.ask("/", from + f64::from(tick) / 100.0));
    let waits: Vec<f64> =
        ticks.filter_map(|decision| Some(decision.worst()?.2.wait().as_secs())).collect();
    waits.windows(2).filter(|pair| pair[1] > pair[0] + 0.2).map(|pair| pair[1]).collect()
}

#[test]
fn each_early_round_doubles_the_wait_with_jitter_up_to_the_most() {
    let waits = hammer(&mut isolate(RULE), 0.0, 30.0);
    for (wait, least) in waits.iter().zip([2.0, 4.0, 8.0, 16.0, 32.0]) {
        assert!(*wait > least && *wait <= least * 1.25, "{waits:?}");
    }
    assert!(
        waits.len() > 7 && waits[5..].iter().all(|wait| (45.0..60.0).contains(wait)),
        "{waits:?}"
    );
}

#[test]
fn good_behaviour_clears_the_record_and_a_quick_relapse_does_not() {
    for (pause, wait) in [(1.0, 16.0), (11.0, 2.0)] {
        let mut isolate = isolate(RULE);
        assert_eq!(hammer(&mut isolate, 0.0, 2.0).len(), 3);
        let barred = isolate.ask("/", 2.0);
        assert!(limits(&barred).starts_with("r;r=0;"));
        let free = 2.0 + barred.worst().unwrap().2.wait().as_secs() + 0.001;
        assert_eq!([isolate.admit(1, "/", free - 0.01), isolate.admit(1, "/", free)], [0, 1]);
        let next = hammer(&mut isolate, free + pause, free + pause + 1.0)[0];
        assert!(next > wait && next <= wait * 1.25, "{next} after {pause} s");
    }
}

#[test]
fn a_client_that_obeys_is_not_punished_for_what_it_had_in_flight() {
    let mut isolate = isolate(RULE);
    for round in 0..20 {
        let start = f64::from(round) * 1.4;
        let admitted: usize =
            (0..40).map(|tick| isolate.admit(25, "/", start + f64::from(tick) / 100.0)).sum();
        assert_eq!(admitted, 13, "round {round}");
    }
}

#[test]
fn an_office_at_110_percent_keeps_95_percent_of_its_rate() {
    for (rate, burst, secs) in
        [(1.0, 20, 20_000.0), (10.0, 20, 2000.0), (100.0, 200, 300.0), (5000.0, 500, 10.0)]
    {
        let mut isolate =
            isolate(&format!("{{name: r, rate: {rate}/s, burst: {burst}, backoff: {{max: 10s}}}}"));
        let mut random = fastrand::Rng::with_seed(1);
        let mut now = 0.0;
        let mut admitted = 0;
        while now < secs {
            now -= (1.0 - random.f64()).ln() / (1.1 * rate);
            admitted += isolate.admit(1, "/", now);
        }
        assert!(admitted as f64 >= 0.98 * rate * secs, "{admitted} at {rate}/s");
    }
}

#[test]
fn only_more_than_twice_the_rate_is_punished_whatever_a_request_costs() {
    for (per_second, punished) in [(19.0, false), (30.0, true)] {
        let mut isolate = isolate("{name: r, rate: 50/s, cost: 5, backoff: {base: 5s}}");
        let waits = (0..3000).filter_map(|turn| {
            Some(isolate.ask("/", f64::from(turn) / per_second).worst()?.2.wait().as_secs())
        });
        assert_eq!(waits.fold(0.0, f64::max) >= 5.0, punished, "{per_second}");
    }
}

#[test]
fn rules_that_share_a_bucket_each_count_a_request_once() {
    let rule = |name| format!("{{name: {name}, rate: 10/s, bucket: b, backoff: {{base: 5s}}}}");
    let mut isolate = isolate(&["a", "b"].map(rule).join(", "));
    let waits = (0..3000).filter_map(|turn| {
        Some(isolate.ask("/", f64::from(turn) / 19.0).worst()?.2.wait().as_secs())
    });
    assert!((0.01..1.0).contains(&waits.fold(0.0, f64::max)));
}

#[test]
fn a_burst_of_early_requests_is_put_down_to_chance() {
    for (early, punished) in [(20, false), (21, true)] {
        let mut isolate =
            isolate("{name: r, rate: 50/s, burst: 100, cost: 5, backoff: {base: 5s}}");
        assert_eq!([isolate.admit(21, "/", 0.0), isolate.admit(early, "/", 0.6)], [20, 6]);
        assert_eq!(isolate.admit(1, "/", 3.0) == 0, punished);
    }
}

#[test]
fn an_eighth_of_max_keys_can_be_barred_and_the_longest_idle_is_let_off_first() {
    let text = "max_keys: 64\nrules: [{name: r, key: [ip, path], rate: 1/s, backoff: {base: 1h, max: 1h}}]";
    let mut isolate = isolate(text);
    isolate.0.reload(rules(text));
    for key in 0..9 {
        let path = format!("/{key}");
        let secs = f64::from(key);
        isolate.admit(10, &path, secs);
        isolate.admit(10, &path, secs + 0.6);
        isolate.ask("/0", secs + 0.7);
    }
    let free = (0..9).filter(|key| isolate.look(&get(&format!("/{key}")), 60.0).allowed());
    assert_eq!(free.collect::<Vec<_>>(), [1]);
}
