//! Hints in one isolate: when it trusts its own estimate, and how often it asks.

use crate::{Isolate, at, get, isolate, rules};
use rltbe_limiter::rules::Described;
use rltbe_limiter::{Limiter, Span, fleet::Peer};

const RULES: &str = "{ rules: { name: api, rate: 100/s, burst: 200 } }";

/// One isolate of sixteen gets 50 requests a second over 64 connections, and beats twice a second.
/// `cache` turns the last summary written into the next one read. Returns when it first refused.
fn first_refusal(rules: &str, mut cache: impl FnMut(&str) -> Option<String>) -> Option<f64> {
    let mut isolate = isolate(rules);
    let mut written = String::new();
    (0..1500).map(|turn| (turn, f64::from(turn) / 50.0)).find_map(|(turn, secs)| {
        let request = Described { connection: (turn % 64).to_string(), ..get("/") };
        let is_refused = !isolate.decide(&request, secs).allowed();
        if turn % 25 == 10 {
            let fleet = isolate.0.fleet_mut();
            let peer = |id| Peer { id, load: 1000.0, at: at(secs).as_millis() as u64 };
            fleet.head_count.merge((1..16).map(peer).collect(), at(secs));
            written = fleet.hints.exchange(cache(&written).as_deref(), 16.0, at(secs));
        }
        is_refused.then_some(secs)
    })
}

/// The summary of a fleet in which more keys flood than it has room for.
fn full_summary() -> String {
    let mut isolate = Isolate(Limiter::new(rules(RULES), b"another"));
    for key in 0..600 {
        let request = get("/").from(&format!("10.0.{}.{}", key / 200, key % 200));
        for _ in 0..1000 {
            _ = isolate.decide(&request, 0.0);
        }
    }
    isolate.0.fleet_mut().hints.exchange(None, 16.0, at(0.0))
}

#[test]
fn the_estimate_divides_a_limit_only_where_hints_do_not_cover_the_key() {
    assert_eq!(first_refusal(RULES, |written| Some(written.to_owned())), None);
    assert_eq!(first_refusal(RULES, |_| None), None);
    let plain = RULES.replacen('{', "{ fleet: { hints: false },", 1);
    assert!(first_refusal(&plain, |_| None).is_some_and(|secs| secs < 10.0));

    let mut full = Some(full_summary());
    let crowded_out = first_refusal(RULES, |written| full.take().or(Some(written.to_owned())));
    assert!(crowded_out.is_some_and(|secs| secs < 10.0), "{crowded_out:?}");
}

#[test]
fn however_urgent_the_news_beats_stay_under_five_a_second() {
    let mut isolate = isolate(RULES);
    let mut beats = Vec::new();
    for turn in 0..20_000 {
        let secs = f64::from(turn) / 1000.0;
        isolate.decide(&get("/").from(&format!("10.0.{}.{}", turn / 5000, turn / 25 % 200)), secs);
        beats.extend(
            isolate.0.fleet_mut().head_count.plan_beat(at(secs)).map(|wait| at(secs) + wait),
        );
    }
    assert!(beats.len() > 60, "{} beats", beats.len());
    assert!(beats.windows(6).all(|six| six[5] - six[0] > Span::SECOND));
}

#[test]
fn any_damage_to_a_summary_is_survived() {
    let mut writer = isolate(RULES);
    for _ in 0..100 {
        _ = writer.decide(&get("/"), 0.0);
    }
    let whole = writer.0.fleet_mut().hints.exchange(None, 16.0, at(0.0));
    for (place, letter) in
        (0..whole.len()).flat_map(|place| ["/", "f", "A", ""].map(|letter| (place, letter)))
    {
        let mut damaged = whole.clone();
        let mut reader = isolate(RULES);
        damaged.replace_range(place..=place, letter);
        reader.0.fleet_mut().hints.exchange(Some(&damaged), 16.0, at(1.0));
        reader.decide(&get("/"), 1.0);
        reader.0.fleet_mut().hints.exchange(None, 16.0, at(700.0));
        assert!(reader.decide(&get("/"), 700.0).allowed(), "{damaged}");
    }
}
