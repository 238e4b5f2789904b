//! The cache and the ledger that the simulated isolates share.

use super::Args;
use rltbe_ledger::{Ledger, Sqlite};
use rltbe_limiter::{Span, Time};
use rltbe_service::memory::{Conditions, EPOCH, World};
use rltbe_service::{Io, IoError, Store};
use std::rc::Rc;

/// How long the cache takes to read.
const CACHE: Span = Span::millis(8.0);

/// The ledger's shards are one object, which tells `on_call` of each call. Counters and overrides go nowhere.
pub fn world(args: &Args, seed: u64, on_call: impl Fn() + 'static) -> Rc<World> {
    let world = World::new(seed);
    let loss = args.loss.0;
    world.settings.borrow_mut().insert("RLTBE_SECRET", "simulation".to_owned());
    let cache = Conditions {
        there: CACHE,
        write_lag: args.cache_delay.0 - CACHE,
        evictions: args.evictions.0,
        lost_writes: loss,
        ignored_overwrites: args.ignored_overwrites.0,
        slow_reads: args.slow_reads.0,
        ..Conditions::default()
    };
    world.provide(Store::Cache, cache);
    if args.no_ledger {
        return world;
    }
    let half = args.delay.0 * 0.5;
    world.provide(Store::Ledger, Conditions { there: half, back: half, ..Default::default() });
    let open = |sql| Ledger::open(Box::new(sql), None, Time::ZERO + EPOCH);
    let mut ledger = Sqlite::in_memory().and_then(open);
    *world.remote.borrow_mut() = Box::new(move |world, io| {
        let Io::Ledger { object, message } = io else { return Ok(None) };
        if !object.starts_with("keys") {
            return Ok(None);
        }
        on_call();
        if world.random.borrow_mut().f64() < loss {
            return Err(IoError::failed("lost"));
        }
        let ledger = ledger.as_mut().map_err(IoError::failed)?;
        let answered = ledger.answer(message, world.clock.now() + EPOCH);
        answered.map(|answered| Some(answered.text)).map_err(IoError::failed)
    });
    world
}
