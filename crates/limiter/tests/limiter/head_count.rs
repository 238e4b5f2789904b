//! One isolate's view of the fleet.

use crate::*;
use rltbe_limiter::fleet::Peer;

const RULE: &str = "{name: r, rate: 1000/s}";

/// New connections at an even pace.
fn load(isolate: &mut Isolate, per_second: u32, secs: std::ops::Range<u32>) {
    for turn in secs.start * per_second..secs.end * per_second {
        isolate.decide(
            &Described { connection: format!("{per_second}-{turn}"), ..get("/") },
            f64::from(turn) / f64::from(per_second),
        );
    }
}

fn peers(count: u32, load: f32, secs: f64) -> Vec<Peer> {
    (0..count).map(|id| Peer { id, load, at: at(secs).as_millis() as u64 }).collect()
}

fn isolates(isolate: &mut Isolate, list: Vec<Peer>, secs: f64) -> f64 {
    isolate.0.fleet_mut().head_count.merge(list, at(secs));
    isolate.0.fleet().isolates(at(secs)).round()
}

#[test]
fn n_is_the_lesser_of_the_heads_and_the_share_of_the_load() {
    for (theirs, wanted) in
        [(10.0, 21.0), (100.0, 21.0), (1.0, 3.0), (0.0, 1.0), (f32::INFINITY, 1.0)]
    {
        let mut isolate = isolate(RULE);
        load(&mut isolate, 10, 0..30);
        assert_eq!(isolates(&mut isolate, peers(20, theirs, 30.0), 30.0), wanted, "{theirs}");
    }
}

#[test]
fn a_lost_write_is_mended_and_an_overdue_peer_forgotten() {
    let mut isolate = isolate(RULE);
    load(&mut isolate, 1, 0..30);
    isolate.0.fleet_mut().head_count.merge(peers(5, 1.5, 30.0), at(30.0));
    let written = isolate
        .0
        .fleet_mut()
        .head_count
        .merge([peers(2, 1.5, 33.0), peers(5, 9.0, 29.0)].concat(), at(33.0));
    let own = Peer {
        id: isolate.0.fleet_mut().head_count.id() as u32,
        load: written[5].load,
        at: at(33.0).as_millis() as u64,
    };
    assert_eq!(written, [&peers(2, 1.5, 33.0)[..], &peers(5, 1.5, 30.0)[2..], &[own]].concat());
    assert!((own.load - 1.0).abs() < 0.1);
    assert_eq!(
        [isolates(&mut isolate, written, 37.0), isolates(&mut isolate, Vec::new(), 37.1)],
        [6.0, 3.0]
    );
    assert_eq!([67.1, 67.2].map(|secs| isolate.0.fleet().isolates(at(secs))), [3.0, 1.0]);
}

#[test]
fn a_surge_voids_what_peers_said_before_it_and_one_busy_connection_is_no_surge() {
    let mut isolate = isolate(RULE);
    load(&mut isolate, 10, 0..30);
    assert_eq!(isolates(&mut isolate, peers(9, 10.0, 30.0), 30.0), 10.0);
    isolate.admit(5000, "/", 30.0);
    assert_eq!(isolate.0.fleet().isolates(at(30.0)).round(), 10.0);
    load(&mut isolate, 100, 30..31);
    assert_eq!(
        [
            isolates(&mut isolate, peers(9, 10.0, 30.0), 31.0),
            isolates(&mut isolate, peers(9, 50.0, 31.0), 31.0)
        ],
        [1.0, 5.0]
    );
}

#[test]
fn beats_start_with_the_second_request_and_settle_at_two_to_four_seconds() {
    let mut isolate = isolate(RULE);
    for _ in 0..2 {
        assert!(!isolate.0.fleet_mut().head_count.start_beat(at(0.0)));
        isolate.ask("/", 0.0);
    }
    let beats: Vec<f64> = (0..30_000)
        .map(|tick| f64::from(tick) / 100.0)
        .filter(|&secs| isolate.0.fleet_mut().head_count.start_beat(at(secs)))
        .collect();
    let gaps: Vec<f64> = beats.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(beats[3] < 1.0 && gaps[5..].iter().all(|gap| (2.0..4.02).contains(gap)), "{gaps:?}");
    assert!(gaps.iter().any(|&gap| gap > 3.7) && gaps[5..].iter().any(|&gap| gap < 2.3));
}

/// The connections a second that an isolate tells the others of.
fn told(isolate: &mut Isolate, secs: f64) -> f32 {
    isolate.0.fleet_mut().head_count.merge(Vec::new(), at(secs)).pop().unwrap().load
}

#[test]
fn a_young_isolate_understates_its_load_and_an_older_one_follows_it() {
    let mut isolate = isolate(RULE);
    load(&mut isolate, 4, 0..1);
    assert!((2.5..2.8).contains(&told(&mut isolate, 1.0)));
    load(&mut isolate, 40, 1..30);
    assert!((39.0..41.0).contains(&told(&mut isolate, 30.0)));
    load(&mut isolate, 20, 30..40);
    assert!((26.0..29.0).contains(&told(&mut isolate, 40.0)));
}

#[test]
fn connections_that_stay_busy_count_once_in_two_seconds_and_make_no_surge() {
    let mut isolate = isolate(RULE);
    for turn in 0..12_000 {
        let request = get("/");
        let secs = f64::from(turn) / 200.0;
        isolate.decide(&Described { connection: (turn % 20).to_string(), ..request }, secs);
        if turn == 11_000 {
            isolate.0.fleet_mut().head_count.merge(peers(9, 10.0, secs), at(secs));
        }
    }
    assert_eq!(isolate.0.fleet().isolates(at(60.0)).round(), 10.0);
    assert!((9.0..10.5).contains(&told(&mut isolate, 60.0)));
}
