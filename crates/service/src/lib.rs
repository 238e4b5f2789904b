//! A whole rate limiter on no platform. A host owns a [`Service`], and lends it a [`Host`] for each
//! call. For each request the host does three things:
//!
//! 1. [`Hosted::admit`] gives a [`Step`]: answer with this, or forward with these changes.
//! 2. If the step has a [`Ticket`], the host reports what became of the request.
//! 3. After each of those, it takes the [`Hosted::jobs`] that are due and runs them in the background.
//!
//! ```
//! use rltbe_service::{Step, memory::World, rules::Described};
//!
//! let world = World::new(1);
//! let isolate = world.start(r#"{ "rules": { "name": "api", "rate": "1/s" } }"#);
//! let ask = || world.finish(isolate.clone().admit(Described::new("GET", "/").from("192.0.2.1")));
//! assert!(matches!(ask(), Some(Step::Forward(_))));
//! assert!(matches!(ask(), Some(Step::Answer(reply)) if reply.status == 429));
//! ```

mod admit;
mod arrival;
mod body;
mod check_in;
mod config;
mod customers;
mod edits;
mod forward;
mod guard;
mod head_count;
mod host;
mod hurried;
mod io;
mod jobs;
mod jwt;
mod link;
mod live;
mod log;
pub mod memory;
mod needs;
mod overrides;
mod reply;
mod revisions;
mod room;
mod routes;
mod sight;
pub mod telemetry;
mod ticket;

pub use admit::Step;
pub use config::BuiltIn;
pub use edits::{Edit, Editable, Edits};
pub use forward::Forward;
pub use host::{Host, Incoming, Level, Neighbours, Store};
pub use io::{CONFIG, Fetch, Io, IoError, Pending, Response};
pub use jobs::Job;
pub use needs::examine;
pub use reply::Reply;
pub use rltbe_ledger as ledger;
pub use rltbe_limiter::{self as limiter, rules};
pub use rltbe_meter as meter;
pub use sight::Sight;
pub use ticket::{Awaits, Ticket};

use rltbe_limiter::rules::Rules;
use rltbe_limiter::{Decision, Limiter, Time};
use std::cell::{RefCell, RefMut};
use std::rc::Rc;

/// Everything that one isolate keeps between requests. It holds plain data and no futures, because
/// a request that awaited another request's future would be cancelled with it.
pub struct Service(RefCell<State>);

struct State {
    limiter: Limiter,
    config: config::Config,
    live: live::Poller,
    link: link::Link,
    check_ins: check_in::Schedule,
    /// Until when a listing of usage has the memory for those to itself.
    listing_until: Time,
    gate: routes::Gate,
    tokens: jwt::Verified,
    directory: customers::Directory,
    tickets: ticket::Open,
    bodies: room::Room,
    route_bodies: room::Room,
    body_buffer: Vec<u8>,
    telemetry: telemetry::Telemetry,
    beats: head_count::Beats,
    origin: forward::Origin,
    /// The least that has been seen of a request under these rules.
    sight: Sight,
    last_refusal: Option<reply::LastRefusal>,
    /// Kept for its buffers.
    spare: Decision,
}

/// A service, together with the host of the request at hand.
#[derive(Clone, Copy)]
pub struct Hosted<'a> {
    service: &'a Service,
    host: &'a dyn Host,
}

impl Service {
    pub fn new(built_in: BuiltIn, host: &dyn Host) -> Self {
        let seed = host.seed();
        let seed_for = |purpose: &str| [&seed, purpose.as_bytes()].concat();
        let limiter = Limiter::new(Rules::none(), &seed);
        let id = limiter.fleet().head_count.id();
        let service = Self(RefCell::new(State {
            limiter,
            config: config::Config::new(built_in),
            live: Default::default(),
            link: Default::default(),
            check_ins: Default::default(),
            listing_until: Time::ZERO,
            gate: routes::Gate::new(&seed_for("gate")),
            tokens: jwt::Verified::new(&seed_for("tokens")),
            directory: Default::default(),
            tickets: Default::default(),
            bodies: Default::default(),
            route_bodies: Default::default(),
            body_buffer: Vec::new(),
            telemetry: telemetry::Telemetry::new(id, &seed_for("sampling"), host.now()),
            beats: Default::default(),
            origin: Default::default(),
            sight: Sight::ALL,
            last_refusal: None,
            spare: Decision::default(),
        }));
        service.on(host).configure();
        service
    }

    pub fn on<'a>(&'a self, host: &'a dyn Host) -> Hosted<'a> {
        Hosted { service: self, host }
    }

    /// The buckets, for a caller that works out keys by itself. Let go of them before an `await`.
    pub fn limiter(&self) -> RefMut<'_, Limiter> {
        RefMut::map(self.0.borrow_mut(), |state| &mut state.limiter)
    }
}

impl State {
    /// Logs an error that traffic can repeat.
    fn complain(&mut self, event: &str, message: &str, host: &dyn Host) {
        self.telemetry.complain(self.limiter.rules(), event, message, host);
    }
}

impl<'a> Hosted<'a> {
    /// This isolate's counters, under names such as `denied.per-ip`, for a host with statistics of its own.
    pub fn counters(self) -> Vec<(String, u64)> {
        let State { telemetry, limiter, .. } = &mut *self.state();
        telemetry::counters_by_name(&telemetry.own_board(limiter, self.host.now()).total)
    }

    /// Never held across an `await` or a call to another method of `Hosted`.
    #[inline(never)]
    fn state(self) -> RefMut<'a, State> {
        self.service.0.borrow_mut()
    }

    fn rules(self) -> Rc<Rules> {
        self.state().limiter.rules().clone()
    }
}
