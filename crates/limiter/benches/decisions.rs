//! Native decisions on one core, beside governor. Both hash the key and run on a fake clock.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use governor::clock::FakeRelativeClock;
use rltbe_limiter::rules::{Described, Rules};
use rltbe_limiter::{Connection, Decision, Limiter, Time};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::alloc::System;
use std::hint::black_box;
use std::time::{Duration, Instant};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const ROUNDS: usize = 9;
const BATCH: u32 = 1_000_000;
const START: f64 = 1.8e12;

/// Times each contestant in turn, round after round, and prints how the first compares with each.
fn race(title: &str, contestants: &mut [(&str, &mut dyn FnMut())]) {
    let mut nanos: Vec<_> = contestants.iter().map(|_| Vec::with_capacity(ROUNDS)).collect();
    let mut allocations = vec![0; contestants.len()];
    for _ in 0..6 {
        for (_, batch) in contestants.iter_mut() {
            batch();
        }
    }
    for _ in 0..ROUNDS {
        for (at, (_, batch)) in contestants.iter_mut().enumerate() {
            let heap = Region::new(HEAP);
            let start = Instant::now();
            batch();
            nanos[at].push(start.elapsed().as_secs_f64() * 1e9 / f64::from(BATCH));
            allocations[at] += heap.change().allocations;
        }
    }
    let quartiles = |mut samples: Vec<f64>| {
        samples.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| samples[quarter * (ROUNDS - 1) / 4])
    };
    println!(
        "\n| {title} | ns a decision | The first row ÷ this | Allocations |\n| --- | --- | --- | --- |"
    );
    for (at, (name, _)) in contestants.iter().enumerate() {
        let [low, ratio, high] =
            quartiles(nanos[0].iter().zip(&nanos[at]).map(|(first, this)| first / this).collect());
        println!(
            "| {name} | {:.0} | {ratio:.2} ({low:.2} to {high:.2}) | {} |",
            quartiles(nanos[at].clone())[1],
            allocations[at]
        );
    }
}

/// Random keys, each with four connections, and a millisecond for every thousand decisions.
fn ours(keys: u64, isolates: u32) -> impl FnMut() {
    let rules = format!(
        r#"{{ "fleet": {{ "isolates": {isolates} }}, "rules": {{ "name": "r", "rate": "100/s", "burst": 200 }} }}"#
    );
    let mut limiter =
        Limiter::new(Rules::from_json(&rules).unwrap().with_max_keys(keys as u32), b"seed");
    let mut decision = Decision::default();
    let mut random = fastrand::Rng::with_seed(1);
    let mut millis = START;
    move || {
        for turn in 0..BATCH {
            millis += f64::from(turn % 1000 == 0);
            let key = random.u64(..keys);
            let connection =
                Connection((key * 4 + u64::from(turn % 4)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            limiter.select_key(0, &key.to_le_bytes(), 1.0, connection, &mut decision);
            limiter.reserve(&mut decision, Time::from_millis(millis));
            black_box(decision.allowed());
        }
    }
}

fn governor(keys: u64) -> impl FnMut() {
    let clock = FakeRelativeClock::default();
    let mut random = fastrand::Rng::with_seed(1);
    let quota =
        governor::Quota::per_second(100.try_into().unwrap()).allow_burst(200.try_into().unwrap());
    let limiter = governor::RateLimiter::dashmap_with_clock(quota, clock.clone());
    move || {
        for turn in 0..BATCH {
            if turn % 1000 == 0 {
                clock.advance(Duration::from_millis(1));
            }
            black_box(limiter.check_key(&random.u64(..keys)).is_ok());
        }
    }
}

/// Whole requests, from facts to decision, with three rules that match and `others` that do not.
fn requests(others: usize) -> impl FnMut() {
    let others: String = (0..others).map(|at| format!(r#",{{ "name": "o{at}", "match": {{ "path": "/v1/other-{at}/**" }}, "rate": "9/s" }}"#)).collect();
    let rules = r#"{ "rules": [{ "name": "ip", "rate": "500/s" }, { "name": "all", "key": [], "rate": "1000000/s" },
        { "name": "key", "match": { "path": "/v1/**" }, "key": "header:x-api-key", "rate": "500/s" } OTHERS ] }"#;
    let mut limiter =
        Limiter::new(Rules::from_json(&rules.replace("OTHERS", &others)).unwrap(), b"seed");
    let request = |client: u32| {
        Described::new("GET", "https://api.example.com/v1/items?page=2")
            .from(&std::net::Ipv4Addr::from(client).to_string())
            .with("x-api-key", &format!("key-{client}"))
            .to_request()
    };
    let requests = (0..1000).map(request).collect::<Vec<_>>();
    let mut decision = Decision::default();
    let mut millis = START;
    move || {
        for turn in 0..BATCH {
            millis += f64::from(turn % 100 == 0);
            let now = Time::from_millis(millis);
            limiter.select(&requests[turn as usize % 1000], now, &mut decision);
            limiter.reserve(&mut decision, now);
            black_box(decision.allowed());
        }
    }
}

fn main() {
    for keys in [10_000, 1_000_000] {
        let mut estimating = ours(keys, 16);
        let mut alone = ours(keys, 1);
        let mut theirs = governor(keys);
        race(
            &format!("{keys} keys"),
            &mut [
                ("R-LTBE, estimator on", &mut estimating),
                ("R-LTBE, one isolate", &mut alone),
                ("governor", &mut theirs),
            ],
        );
    }
    race(
        "Whole requests",
        &mut [("100 rules, of which 3 match", &mut requests(97)), ("3 rules", &mut requests(0))],
    );
}
