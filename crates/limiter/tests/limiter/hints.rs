//! Hints in one isolate: when it believes that it is alone, and how often it asks.

use crate::{at, get, isolate};
use rltbe_limiter::rules::Described;
use rltbe_limiter::{Span, fleet::Peer};

const RULES: &str = "{ fleet: { hints: true }, rules: { name: api, rate: 100/s, burst: 200 } }";

/// One isolate of sixteen gets 50 requests a second over 64 connections, and beats twice a second.
/// `cache` turns the last summary written into the next one read. Returns when it first refused.
fn first_refusal(mut cache: impl FnMut(f64, &str) -> Option<String>) -> Option<f64> {
    let mut isolate = isolate(RULES);
    let mut written = String::new();
    (0..6000).map(|turn| (turn, f64::from(turn) / 50.0)).find_map(|(turn, secs)| {
        let request = Described { connection: (turn % 64).to_string(), ..get("/") };
        let is_refused = !isolate.decide(&request, secs).allowed();
        if turn % 25 == 10 {
            let peer = |id| Peer { id, load: 1000.0, at: at(secs).as_millis() as u64 };
            isolate.0.fleet_mut().head_count.merge((1..16).map(peer).collect(), at(secs));
            written = isolate.0.fleet_mut().hints.exchange(
                cache(secs, &written).as_deref(),
                16.0,
                at(secs),
            );
        }
        is_refused.then_some(secs)
    })
}

#[test]
fn a_key_is_alone_only_on_the_word_of_a_fresh_entry_and_for_thirty_seconds() {
    assert_eq!(first_refusal(|_, written| Some(written.to_owned())), None);
    assert!(first_refusal(|_, _| None).is_some_and(|secs| secs < 10.0));
    let until_a_minute = first_refusal(|secs, written| (secs < 60.0).then(|| written.to_owned()));
    assert!(until_a_minute.is_some_and(|secs| (89.0..92.0).contains(&secs)), "{until_a_minute:?}");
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
