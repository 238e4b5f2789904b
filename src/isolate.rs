//! Everything that an isolate keeps between requests. It is plain data: a request that awaited
//! another request's future would be cancelled with it.

use crate::{config, head_count, jwt, live, reply, routes, telemetry, ticket};
use rltbe_limiter::rules::Rules;
use rltbe_limiter::{Decision, Limiter};
use std::cell::{RefCell, RefMut};

pub struct Isolate {
    pub limiter: Limiter,
    pub config: config::Config,
    pub live: live::Poller,
    pub gate: routes::Gate,
    pub tokens: jwt::Verified,
    pub tickets: ticket::Open,
    pub telemetry: telemetry::Telemetry,
    pub beats: head_count::Beats,
    pub last_refusal: reply::LastRefusal,
    /// Kept for its buffers.
    pub spare: Decision,
}

thread_local! {
    static ISOLATE: &'static RefCell<Isolate> = Box::leak(Box::new(RefCell::new(Isolate::start())));
}

impl Isolate {
    /// Random numbers are not to be had at global scope, so this waits for the first request.
    fn start() -> Self {
        let mut seed = [[0; 16]; 4];
        if getrandom::fill(seed.as_flattened_mut()).is_err() {
            wasm_bindgen::throw_str("rltbe: no source of random numbers");
        }
        let [keys, gate, tokens, sampling] = seed;
        let limiter = Limiter::new(Rules::none(), &keys);
        Self {
            telemetry: telemetry::Telemetry::new(
                limiter.head_count.id(),
                u128::from_le_bytes(sampling) as u64,
            ),
            limiter,
            config: Default::default(),
            live: Default::default(),
            gate: routes::Gate::new(&gate),
            tokens: jwt::Verified::new(&tokens),
            tickets: Default::default(),
            beats: Default::default(),
            last_refusal: Default::default(),
            spare: Decision::default(),
        }
    }
}

/// Lends the isolate's state for a stretch of code with no `await` in it.
#[inline]
pub fn with<T>(work: impl FnOnce(&mut Isolate) -> T) -> T {
    work(&mut borrow())
}

#[inline(never)]
fn borrow() -> RefMut<'static, Isolate> {
    // Still borrowed means that an earlier call trapped. Throwing makes js/worker.js restart the Wasm.
    let lent = ISOLATE.with(|cell| cell.try_borrow_mut());
    lent.unwrap_or_else(|_| wasm_bindgen::throw_str("rltbe: an earlier call never returned"))
}
