//! What a poll of the live rules allocates. This is a test binary of its own, so nothing else does.
#![allow(clippy::unwrap_used)]

use rltbe_service::limiter::Span;
use rltbe_service::memory::{Conditions, World};
use rltbe_service::rules::Described;
use rltbe_service::{Step, Store};
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<std::alloc::System> = &INSTRUMENTED_SYSTEM;

#[test]
fn live_rules_that_have_not_changed_are_read_and_not_parsed() {
    let world = World::new(1);
    world.provide(Store::Config, Conditions::default());
    let ranges: Vec<_> =
        (0..50_000).map(|at| format!("10.{}.{}.0/25", at / 250, at % 250)).collect();
    let rules = json!({ "exempt": { "ip": ranges }, "rules": { "name": "live", "rate": "1/day" } });
    let entry = json!({ "format": 1, "revision": 1, "rules": rules.to_string() }).to_string();
    let size = entry.len();
    world.entries.borrow_mut().insert("rules".to_owned(), (entry, None));
    let isolate = world.start(r#"{ "rules": { "name": "deployed", "rate": "99/s" } }"#);
    let is_refused_after_a_poll = || {
        let request = Described::new("GET", "https://api.example.com/").from("192.0.2.1");
        let step = world.finish(isolate.clone().admit(request)).unwrap();
        let later = world.clone();
        world.finish(async move { later.clock.sleep(Span::secs(11.0)).await });
        matches!(step, Step::Answer(_))
    };
    assert_eq!([(); 3].map(|()| is_refused_after_a_poll()), [false, true, true]);

    let heap = Region::new(HEAP);
    assert!(is_refused_after_a_poll());
    // The store's answer is the one copy.
    let allocated = heap.change().bytes_allocated;
    assert!((size..size * 3 / 2).contains(&allocated), "{allocated} for {size}");
}
