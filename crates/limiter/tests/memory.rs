//! The heap under a flood of keys. This is a test binary of its own, so nothing else allocates.

use rltbe_ledger::calls::{Answer, Level};
use rltbe_limiter::rules::{Request, Rules, Target};
use rltbe_limiter::{Connection, Decision, Limiter, Time};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

#[test]
#[ignore = "at full size, so `make test` runs it and `make check` does not"]
fn ten_million_keys_stay_under_32_mib_and_a_spent_key_stays_refused() {
    let rules = r#"{ "fleet": { "isolates": 16 }, "rules": [
        { "name": "key", "key": "header:x-key", "rate": "1/day", "backoff": {} },
        { "name": "synced", "match": { "path": "/synced" }, "rate": "9/day", "mode": "synced" } ] }"#;
    let heap = Region::new(HEAP);
    let mut limiter = Limiter::new(Rules::from_json(rules).unwrap(), b"seed");
    let mut decision = Decision::default();
    let mut request = Request::default();
    let mut long = "k".repeat(8000);
    let mut allocated_when_full = 0;
    for key in 0..10_000_000u64 {
        let now = Time::from_millis(1.8e12 + (key / 100) as f64);
        // Early on, every key is also refused once or synced, which fills the side tables too.
        for _ in 0..if key < 100_000 { 2 } else { 1 } {
            limiter.select_key(
                usize::from(key < 100_000 && key % 2 == 0),
                &key.to_le_bytes(),
                1.0,
                Connection(key),
                &mut decision,
            );
            limiter.reserve(&mut decision, now);
            for shard in limiter.link().busy_shards() {
                if let Some(delivery) = limiter.link_mut().next_delivery(shard, now) {
                    let answers =
                        vec![Answer::Level(Level::default()); delivery.message.calls.len()];
                    limiter.delivered(delivery, Some(answers), now);
                }
            }
        }
        assert!(decision.allowed() || key < 100_000);
        if key % 1000 == 0 {
            long.replace_range(
                ..8,
                std::str::from_utf8(&key.to_le_bytes().map(|byte| byte & 0x7f)).unwrap(),
            );
            for value in [&long, "spent"] {
                request.begin(&limiter.rules().plan);
                request.set_line("GET", Target::of("/"));
                request.set_header("x-key", value, false);
                limiter.select(&request, now, &mut decision);
                limiter.reserve(&mut decision, now);
            }
            assert_eq!(decision.allowed(), key == 0, "after {key} keys");
        }
        if key == 200_000 {
            allocated_when_full = heap.change().bytes_allocated;
        }
    }
    assert_eq!(
        (limiter.keys_held(), heap.change().bytes_allocated),
        (200_000, allocated_when_full)
    );
    let held = allocated_when_full - heap.change().bytes_deallocated;
    assert!(held < 32 << 20, "{held} bytes");
}
