//! Ties the engine to the model in proof/: vectors.txt is what Coq computes on binary64.

use rltbe_engine::{Allowance, Bucket, Rate, Span, Time};

#[test]
fn the_bucket_matches_the_model_bit_for_bit() {
    let lines: Vec<&str> = include_str!("vectors.txt").lines().collect();
    let mut admitted = 0;
    for run in lines.chunks(40) {
        let mut bucket = None;
        for line in run {
            let bits: Vec<u64> =
                line.split(' ').map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
            let [rate, burst, share, now, cost, need] =
                [0, 1, 2, 3, 4, 5].map(|at| f64::from_bits(bits[at]));
            let whole = Allowance { rate: Rate::new(rate, Span::millis(1.0)), burst };
            let now = Time::from_millis(now);
            let bucket = bucket.get_or_insert(Bucket::full(whole, Time::from_millis(1.8e12)));
            let allowance = whole.leaking(share);
            let level = bucket.level(allowance, now);
            let wait = bucket.wait(allowance, need, now);
            let holds = bucket.holds(allowance, need, now);
            if holds {
                bucket.charge(allowance, cost, now);
                admitted += 1;
            }
            let ours =
                [level, wait.as_millis(), f64::from(holds), bucket.level, bucket.at.as_millis()];
            assert_eq!(ours.map(f64::to_bits), bits[6..], "{line}");
        }
    }
    assert!(
        lines.len() == 400 && (100..300).contains(&admitted),
        "{admitted} of {} admitted",
        lines.len()
    );
}
