//! The way of a request: read its facts, decide, and then forward it or refuse it.

use crate::arrival::Arrival;
use crate::decide::{Purpose, decide};
use crate::room::{Allocation, NO_ROOM};
use crate::tickets::Opening;
use crate::{Awaits, Forward, Hosted, Incoming, Reply, Sight, routes};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::OWN_ROUTES;
use rltbe_limiter::{Decision, Time};
use std::rc::Rc;

/// What the host is to do with a request.
pub enum Step {
    /// A flood gets the same `Rc` again and again, so a host can keep what it made of it.
    Answer(Rc<Reply>),
    Forward(Forward),
}

impl From<Reply> for Step {
    fn from(reply: Reply) -> Self {
        Self::Answer(reply.into())
    }
}

pub async fn admit(on: Hosted<'_>, incoming: &dyn Incoming) -> Step {
    let start = on.now();
    on.live_rules().await_first_read().await;
    let path = incoming.target().path;
    // The routes can mend live rules, but only deployed ones say where those are.
    if let Some(route) = path.strip_prefix(OWN_ROUTES)
        && on.config().has_deployed_rules()
    {
        return Box::pin(routes::serve(on, route, incoming)).await.into();
    }
    if OWN_ROUTES.strip_suffix('/') == Some(path) {
        return Reply::new(308, "text/plain", "").with("Location", OWN_ROUTES).into();
    }
    let buffers = on.service.spare_request.take().unwrap_or_default();
    let mut arrival = Arrival::read(incoming, &on.rules().plan, buffers);
    let step = judge(on, &mut arrival, start).await;
    on.service.spare_request.set(Some(arrival.request));
    step
}

/// Judges a request that is for the origin, and came at `start`.
pub async fn judge(on: Hosted<'_>, arrival: &mut Arrival<'_>, start: Time) -> Step {
    let problem = on.config().problem();
    if let Some(problem) = problem {
        return Reply::from(problem).readable_by(&arrival.request, &on.rules()).into();
    }
    let mut decision = decide(on, arrival, Purpose::Admit).await;
    let rules = on.rules();
    arrival.catch_up(&rules.plan);
    let sight = arrival.request.sight;
    if sight != Sight::ALL {
        on.telemetry().note_sight(sight, on.host);
    }
    on.host.decided(&decision);
    let step = match on.service.refusals.reply(&decision, &arrival.request, &rules) {
        Some(refusal) => {
            record(on, arrival, &decision, start);
            Step::Answer(refusal)
        }
        None => forward(on, arrival, &mut decision, start),
    };
    if !sight.response {
        on.limiter().unobserved(&mut decision);
    }
    on.service.spare_decision.set(decision);
    step
}

/// If the request gets a ticket, that takes the decision with it.
fn forward(on: Hosted, arrival: &mut Arrival, decision: &mut Decision, start: Time) -> Step {
    let awaits = awaits(arrival, decision);
    let mut opening = None;
    if let Some(awaits) = awaits {
        let client = on.address_of(&arrival.request);
        let Some(room) = on.tickets().allocate_room(client, decision) else {
            return out_of_room(on, arrival, decision, start).into();
        };
        opening = Some(Opening { awaits, room, body_room: arrival.body_room.take() });
    }
    let traceparent = record(on, arrival, decision, start);
    let origin = on.service.origin.borrow();
    let mut forward =
        Forward::new(&arrival.request, decision, &origin, traceparent, awaits, &on.rules());
    if let Some(opening) = opening {
        let reader = forward.response.reader;
        forward.ticket = Some(on.tickets().issue(std::mem::take(decision), reader, opening));
    }
    Step::Forward(forward)
}

/// How much of the response must be reported. `None` if the request needs no ticket.
fn awaits(arrival: &Arrival, decision: &Decision) -> Option<Awaits> {
    if !arrival.request.sight.response {
        return None;
    }
    // A large body holds its room until it has been sent, and only a ticket can tell when that is.
    let has_large_body = arrival.body_room.as_ref().is_some_and(Allocation::is_large);
    Awaits::of(decision).or(has_large_body.then_some(Awaits::Head))
}

#[cold]
fn out_of_room(on: Hosted, arrival: &Arrival, decision: &mut Decision, start: Time) -> Reply {
    on.limiter().withdraw(decision, start);
    on.context().complain("out_of_room", "Too many requests are in flight, so one got a 503.");
    let reply = Reply::from(Problem::new(503, NO_ROOM)).with("Retry-After", "1");
    reply.readable_by(&arrival.request, &on.rules())
}

/// Gives the `traceparent` for the origin, if the decision got a span.
fn record(on: Hosted, arrival: &Arrival, decision: &Decision, start: Time) -> Option<String> {
    on.telemetry().record(&on.limiter(), decision, arrival, None, start, on.host)
}
