//! The fleet's counters.

use crate::*;
use rltbe_ledger::protocol::CheckIn;
use rltbe_ledger::totals::{Batch, Bin, Counts, Gauges, Overview, ReadTotals, Tally};

/// Sends batches of one allowed request each, and gives the last that is stored.
fn count(object: &mut Object, isolate: u64, numbers: &[u64], rules: &[String]) -> u64 {
    let batch = |number: &u64| {
        let mut batch = Batch { number: *number, rules: rules.into(), ..Batch::default() };
        batch.history.add(Bin::start(at(object.secs)), &Tally { allowed: 1, ..Tally::default() });
        batch
    };
    let batches = numbers.iter().map(batch).collect();
    let counts = Counts { isolate, gauges: Gauges { keys: 5, ..Gauges::default() }, batches };
    object.send(CheckIn { counts, overrides: None, secret: None }).stored
}

fn read(object: &mut Object) -> Overview {
    object.send(ReadTotals { with_history: true })
}

#[test]
fn each_batch_counts_once_though_the_object_restarts_before_or_after_it_is_stored() {
    let mut object = Object::new();
    assert_eq!([count(&mut object, 1, &[1], &[]), count(&mut object, 1, &[2], &[])], [1, 1]);
    object.restart();
    assert_eq!(count(&mut object, 1, &[2, 3], &[]), 3);
    count(&mut object, 2, &[1], &[]);
    // Reading stores, so that what has been shown cannot be lost.
    assert_eq!(read(&mut object).board.total.allowed, 4);
    object.restart();
    object.wait(0.9 * HOUR);
    assert_eq!([count(&mut object, 1, &[3], &[]), count(&mut object, 2, &[1], &[])], [3, 1]);
    assert_eq!(read(&mut object).board.total.allowed, 4);
}

#[test]
fn an_object_that_is_evicted_after_ten_idle_seconds_has_stored_everything() {
    let mut object = Object::new();
    for isolate in 0..50 {
        count(&mut object, isolate, &[1], &[]);
        object.wait(0.7);
    }
    object.wait(9.3);
    object.restart();
    let Overview { board, history, .. } = read(&mut object);
    let bins: Vec<u64> = history.bins().iter().map(|bin| bin.tally.allowed).collect();
    assert_eq!((board.total.allowed, bins), (50, vec![15, 14, 14, 7]));
    object.wait(3.0 * HOUR);
    assert_eq!((object.rows("minutes"), read(&mut object).board.total.allowed), (0, 50));
}

#[test]
fn the_gauges_are_of_the_isolates_that_have_reported_lately() {
    let mut object = Object::new();
    for isolate in 0..3 {
        count(&mut object, isolate, &[], &[]);
        object.wait(12.0);
    }
    assert_eq!(read(&mut object).board.keys(), 10);
}

#[test]
fn a_count_writes_about_as_much_among_two_thousand_isolates_as_among_ten() {
    let bytes = [10, 2000].map(|isolates| {
        let mut object = Object::new();
        for turn in 0..6000 {
            count(&mut object, turn % isolates, &[1 + turn / isolates], &[]);
            object.wait(1.5);
        }
        object.counted.bytes.get() as f64
    });
    assert!(bytes[1] < 1.5 * bytes[0], "{bytes:?}");
}

#[test]
fn retired_names_give_way() {
    let mut object = Object::new();
    let names = |file: u64| Vec::from_iter((0..500).map(|at| format!("rule-{file}-{at}")));
    let shown = |object: &mut Object| -> Vec<String> {
        read(object).board.total.rules.into_iter().map(|counts| counts.rule).collect()
    };
    for file in 0..9 {
        count(&mut object, file, &[1], &names(file));
        object.wait(60.0);
    }
    let all = shown(&mut object);
    assert!(all.len() <= 2002 && [7, 8].map(names).concat().iter().all(|name| all.contains(name)));
    object.wait(3.0 * HOUR);
    count(&mut object, 9, &[1], &["new".to_owned()]);
    let all = shown(&mut object);
    assert!(all.len() == 101 && all.contains(&"new".to_owned()));
}
