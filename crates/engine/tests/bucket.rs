//! Timelines and properties of the bucket.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rltbe_engine::{Allowance, Bucket, Rate, SLACK, Span, Time};

fn allowance(per_second: f64, burst: f64) -> Allowance {
    Allowance { rate: Rate::new(per_second, Span::SECOND), burst }
}

fn take(bucket: &mut Bucket, allowance: Allowance, cost: f64, millis: f64) -> bool {
    let now = Time::from_millis(millis);
    let admitted = bucket.holds(allowance, cost, now);
    if admitted {
        bucket.charge(allowance, cost, now);
    }
    admitted
}

/// Each step is (second, requests, admitted, level afterwards).
fn timeline(allowance: Allowance, steps: &[(f64, usize, usize, f64)]) {
    let mut bucket = Bucket::full(allowance, Time::ZERO);
    for &(second, requests, admitted, level) in steps {
        let millis = second * 1000.0;
        let passed = (0..requests).filter(|_| take(&mut bucket, allowance, 1.0, millis)).count();
        let left = bucket.level(allowance, Time::from_millis(millis));
        assert_eq!((passed, left), (admitted, level), "at {second} s");
    }
}

#[test]
fn the_worked_example() {
    let steps = [(0.0, 5, 5, 5.0), (1.0, 0, 0, 7.0), (2.0, 4, 4, 5.0), (3.0, 8, 7, 0.0)];
    timeline(allowance(2.0, 10.0), &steps);
}

#[test]
fn a_clock_that_steps_back_neither_adds_nor_removes() {
    timeline(allowance(1.0, 5.0), &[(100.0, 2, 2, 3.0), (89.0, 1, 1, 2.0), (100.0, 1, 1, 1.0)]);
}

#[test]
fn fractions_are_not_lost() {
    let mut bucket = Bucket { level: 0.0, at: Time::ZERO };
    let passed =
        (1..=250).filter(|&i| take(&mut bucket, allowance(1.0, 4.0), 1.0, f64::from(i) * 400.0));
    assert_eq!(passed.count(), 100);
}

#[test]
fn a_refund_stops_at_the_burst_and_debt_is_repaid() {
    let allowance = allowance(1.0, 5.0);
    let mut bucket = Bucket::full(allowance, Time::ZERO);
    bucket.charge(allowance, -3.0, Time::ZERO);
    bucket.charge(allowance, 8.0, Time::ZERO);
    assert_eq!(bucket.level, -3.0);
    assert_eq!(bucket.wait(allowance, 1.0, Time::ZERO), Span::secs(4.0));
}

#[test]
fn a_leak_divides_the_allowance_but_leaves_two_tokens() {
    assert_eq!(allowance(100.0, 200.0).leaking(0.25), allowance(25.0, 50.0));
    assert_eq!(allowance(8.0, 8.0).leaking(0.125), allowance(1.0, 2.0));
    assert_eq!(allowance(8.0, 1.0).leaking(0.125), allowance(1.0, 1.0));
}

fn allowances() -> impl Strategy<Value = Allowance> {
    (-4.0..12.0, 0.0..5.0).prop_map(|(rate, fill): (f64, f64)| {
        allowance(10f64.powf(rate), 10f64.powf(rate + fill).max(1.0))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 2000, ..Default::default() })]

    #[test]
    fn admits_at_most_burst_plus_rate_times_time(
        allowance in allowances(),
        steps in prop::collection::vec((-500..2000, 0.0..1.0, 0.01..1.0), 1..100),
    ) {
        let mut bucket = Bucket::full(allowance, Time::ZERO);
        let mut clock = 0.0;
        let mut latest = 0.0f64;
        let mut admitted = 0.0;
        for (step, size, share) in steps {
            clock += f64::from(step);
            latest = latest.max(clock);
            let leaking = allowance.leaking(share);
            let cost = size * leaking.burst;
            if take(&mut bucket, leaking, cost, clock) {
                admitted += cost;
            }
            prop_assert!(bucket.level <= allowance.burst);
        }
        let most = allowance.burst + allowance.rate.over(Span::millis(latest));
        prop_assert!(admitted <= most * (1.0 + 1e-12) + SLACK);
    }

    #[test]
    fn the_wait_is_enough_and_no_longer_than_needed(
        allowance in allowances(), level in -1.0..1.0, size in 0.001..=1.0, offset in -5000..5000,
    ) {
        let at = Time::from_millis(1.8e12);
        let bucket = Bucket { level: level * allowance.burst, at };
        let need = size * allowance.burst;
        let now = at + Span::millis(f64::from(offset));
        let wait = bucket.wait(allowance, need, now);
        prop_assert!(bucket.holds(allowance, need, now + wait));
        if wait > Span::millis(1.0) {
            prop_assert!(!bucket.holds(allowance, need, now + (wait - Span::millis(2.0))));
        }
    }
}
