//! What a message or a sweep reads follows what it changes, however large the tables have grown.

use crate::*;
use rltbe_ledger::overrides::{
    Change, Changed, ChangesAfter, Effect, MOST_CLIENTS, MarkSpread, NewOverride, Reset, Spread,
};
use rltbe_ledger::usage::Client;

/// Reading ten thousand rows takes several times as many.
const FEW_STEPS: i32 = 2000;
const AFRESH: ChangesAfter = ChangesAfter { version: 0, is_afresh: true };

/// Makes a change in an object that stands for the totals and for every shard.
fn change(object: &mut Object, change: Change, reset: Option<Reset>) -> bool {
    let (Changed::Override(_, state) | Changed::Reset(state)) = object.send(change) else {
        return false;
    };
    let version = state.version;
    object.send(Spread { states: vec![state], reset });
    object.send(MarkSpread(vec![version]));
    true
}

fn block(object: &mut Object, hash: u64, secs: Option<f64>) -> bool {
    let new = NewOverride {
        rule: "api".to_owned(),
        hash: ClientId(hash),
        label: Some("192.0.2.1".to_owned()),
        note: None,
        effect: Effect::Block,
        lasts: secs.map(Span::secs),
        approves: None,
    };
    change(object, Change::Override(new), None)
}

#[test]
fn a_reset_and_one_clients_usage_read_only_that_client() {
    let mut object = Object::new();
    for key in 0..10_000 {
        object.call(1, key, object.ask(key, key, object.quota(9.0), 4.0));
    }
    let steps = object.steps_of(|object| {
        let quota = Some((RULE, Period::Month));
        change(
            object,
            Change::Reset { hash: ClientId(77), lasts: Span::secs(DAY) },
            Some(Reset { quota }),
        );
        let periods = Periods::Since(at(0.0));
        let client = Some(Client::Hash(ClientId(77)));
        let rows = object.send(ListUsage { rule: RULE, periods, client, after: None, most: 9 });
        assert_eq!((rows.len(), rows[0].used, rows[0].forgiven), (1, 0.0, 4.0));
    });
    assert!(steps < FEW_STEPS, "{steps}");
}

#[test]
fn a_page_of_usage_reads_neither_other_periods_nor_earlier_pages() {
    let mut object = Object::new();
    for month in 0..4 {
        object.wait(30.5 * DAY);
        for key in 0..3000 {
            let number = 3000 * month + key;
            object.call(1, number, object.ask(number, key, object.quota(9.0), 1.0));
        }
    }
    let now = at(object.secs);
    for periods in [Periods::Current(now), Periods::Previous(now), Periods::Since(at(0.0))] {
        let rows = object.usage(periods);
        for after in [None, Some(rows[rows.len() - 5].cursor)] {
            let page = ListUsage { rule: RULE, periods, client: None, after, most: 9 };
            let steps = object.steps_of(|object| assert!(object.send(page).len() >= 4));
            assert!(steps < FEW_STEPS, "{steps}");
        }
    }
}

#[test]
fn a_sweep_reads_only_the_levels_that_it_removes() {
    let mut object = Object::new();
    for key in 0..10_000 {
        object.call(1, key, object.ask(key, key, rate(1.0, 30.0 * DAY), 1.0));
    }
    object.call(1, 10_000, object.ask(10_000, 10_000, rate(1.0, 1.0), 1.0));
    let steps = object.steps_of(|object| object.wait(3.0 * HOUR));
    assert!(steps < FEW_STEPS && object.rows("levels") == 10_000, "{steps}");
    object.wait(29.0 * DAY);
    assert_eq!(object.call(2, 0, object.ask(0, 5, rate(1.0, 30.0 * DAY), 1.0)).charged, None);
    object.wait(400.0 * DAY);
    assert_eq!((object.rows("levels"), object.alarm), (0, None));
}

#[test]
fn one_more_override_reads_no_others_and_those_that_have_ended_are_never_sent_and_are_swept() {
    let mut object = Object::new();
    assert!((1..MOST_CLIENTS).all(|hash| block(&mut object, hash, Some(600.0))));
    let steps = object.steps_of(|object| {
        assert_eq!([0, MOST_CLIENTS].map(|hash| block(object, hash, Some(600.0))), [true, false]);
    });
    assert!(steps < FEW_STEPS, "{steps}");
    assert!(object.send(AFRESH).has_more);
    object.wait(601.0);
    assert!(object.send(AFRESH).states.is_empty());
    object.wait(3.0 * HOUR);
    assert_eq!((object.rows("clients"), object.rows("copies")), (0, 0));
    assert!(block(&mut object, MOST_CLIENTS, None));
}

#[test]
fn a_block_for_ever_that_a_short_one_replaces_goes_with_it() {
    let mut object = Object::new();
    assert!(block(&mut object, 1, None) && block(&mut object, 1, Some(1.0)));
    object.wait(3.0 * HOUR);
    assert_eq!((object.rows("clients"), object.rows("copies")), (0, 0));
}
