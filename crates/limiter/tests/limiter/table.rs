//! The key table under pressure.

use crate::*;
use rltbe_limiter::Connection;

fn take(isolate: &mut Isolate, limit: usize, key: u64, secs: f64) -> bool {
    let mut decision = Decision::default();
    isolate.0.select_key(limit, &key.to_le_bytes(), 1.0, Connection(key), &mut decision);
    isolate.0.reserve(&mut decision, at(secs));
    decision.allowed()
}

#[test]
fn in_a_flood_of_new_keys_a_spent_key_stays_refused_and_new_clients_get_in() {
    // The flood's keys are spent too under the first rule, and take longer to refill under the second.
    for flood in ["rate: 1/day", "rate: 5/day"] {
        let mut isolate = isolate(&format!(
            "max_keys: 1000\nrules: [{{name: a, rate: 1/h}}, {{name: flood, {flood}}}]"
        ));
        assert!(take(&mut isolate, 0, 0, 0.0));
        for key in 1..100_000u32 {
            let secs = f64::from(key) / 1000.0;
            assert!(take(&mut isolate, 1, key.into(), secs));
            assert!(key % 50 != 0 || !take(&mut isolate, 0, 0, secs));
        }
        assert_eq!((isolate.0.keys_held(), isolate.0.evictions()), (1000, 99_000));
    }
}

#[test]
fn refilled_keys_go_first_then_those_with_tokens_left_and_the_longest_idle() {
    let mut isolate = isolate(
        "max_keys: 16\nrules: [{name: spent, rate: 1/day}, {name: slow, rate: 2/day}, {name: fast, rate: 1/s}]",
    );
    for key in 0..16 {
        take(&mut isolate, [0, 0, 1, 1, 1, 1, 1, 2][key as usize % 8], key, key as f64);
    }
    for key in 100..104 {
        take(&mut isolate, 0, key, 60.0);
        assert_eq!(isolate.0.evictions(), key.saturating_sub(101));
    }
    let survivors = [(0, 0), (0, 9), (1, 3), (1, 14)]
        .map(|(limit, key)| (0..3).filter(|_| take(&mut isolate, limit, key, 60.0)).count());
    assert_eq!((survivors, isolate.0.evictions()), ([0, 0, 1, 1], 2));
    assert_eq!((0..3).filter(|_| take(&mut isolate, 1, 2, 60.0)).count(), 2);
}

#[test]
fn a_new_size_keeps_the_spent_keys() {
    let file = |keys: usize| {
        rules(&format!(
            "max_keys: {keys}\nrules: [{{name: a, rate: 1/h}}, {{name: b, rate: 9/day}}]"
        ))
    };
    let mut isolate = Isolate(Limiter::new(file(500), b"seed"));
    for key in 0..500 {
        assert!(take(&mut isolate, usize::from(key % 10 != 0), key, 0.0));
    }
    for (size, held) in [(1000, 500), (64, 64)] {
        isolate.0.reload(file(size));
        assert_eq!(isolate.0.keys_held(), held);
        assert!((0..500).step_by(10).all(|key| !take(&mut isolate, 0, key, 1.0)));
    }
    for key in 1000..2000 {
        assert!(take(&mut isolate, 1, key, 2.0));
    }
    assert_eq!(isolate.0.keys_held(), 64);
}

#[test]
fn a_key_that_was_used_again_outlasts_an_idle_one() {
    let mut isolate = isolate("max_keys: 16\nrules: [{name: r, rate: 5/day}]");
    for (turn, key) in (0..16).chain([0, 16]).enumerate() {
        take(&mut isolate, 0, key, turn as f64);
    }
    let left = [0, 1].map(|key| (0..9).filter(|_| take(&mut isolate, 0, key, 20.0)).count());
    assert_eq!(left, [3, 5]);
}

#[test]
fn a_key_is_no_loss_once_what_it_took_is_back() {
    let mut isolate = isolate("max_keys: 16\nrules: [{name: r, rate: 1/s, burst: 100}]");
    for key in 0..18 {
        assert!(take(&mut isolate, 0, key, if key < 16 { 0.0 } else { 5.0 }));
    }
    assert_eq!((isolate.0.keys_held(), isolate.0.evictions()), (16, 0));
}

#[test]
fn the_hand_comes_round_to_every_key_of_a_table_of_any_size() {
    let mut isolate = isolate("max_keys: 20\nrules: [{name: r, rate: 1/day}]");
    for key in 0..200 {
        assert!(take(&mut isolate, 0, key, key as f64));
    }
    assert!((0..20).all(|key| take(&mut isolate, 0, key, 200.0)));
}
