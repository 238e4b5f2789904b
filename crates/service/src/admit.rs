//! The way of a request: read its facts, decide, and then forward it or refuse it.
//!
//! [`begin`] takes most requests all the way in one plain call, with buffers that it has used before. One that
//! must wait for something goes on in [`finish`], from where it stopped.

use crate::arrival::Arrival;
use crate::decide::{self, Purpose, Wait};
use crate::questions::by_name;
use crate::room::{Allocation, NO_ROOM};
use crate::tickets::Opening;
use crate::{
    Awaits, Forward, Hosted, Incoming, Reply, Sight, challenge, persisted, refusals, routes,
};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{OWN_ROUTES, Request};
use rltbe_limiter::{Decision, Time};
use std::cell::Cell;
use std::rc::Rc;

/// [`OWN_ROUTES`] without its last slash.
const OWN_FOLDER: &str = "/.rltbe";

/// What the host is to do with a request.
pub enum Step {
    /// A flood gets the same `Rc` again and again, so a host can keep what it made of it.
    Answer(Rc<Reply>),
    Forward(Box<Forward>),
}

impl From<Reply> for Step {
    fn from(reply: Reply) -> Self {
        Self::Answer(reply.into())
    }
}

/// A request that must wait for something. It may hold tokens, so the host must [finish](Hosted::finish) it at once.
#[must_use]
pub struct Unfinished(Option<(Box<Request>, Paused)>);

struct Paused {
    decision: Box<Decision>,
    wait: Wait,
    /// When the request came.
    start: Time,
}

/// What the last request has left, for the sake of its buffers.
#[derive(Default)]
pub struct Spares {
    pub request: Cell<Option<Box<Request>>>,
    pub decision: Cell<Option<Box<Decision>>>,
    pub forward: Cell<Option<Box<Forward>>>,
}

/// The request's path from [`OWN_FOLDER`] on, if it may be for a route.
#[inline]
fn own_path(incoming: &dyn Incoming) -> Option<&str> {
    let path = incoming.target().path;
    if incoming.is_mounted() && path.contains('.') {
        path.get(path.find(OWN_ROUTES).or_else(|| path.rfind(OWN_FOLDER))?..)
    } else {
        path.starts_with(OWN_FOLDER).then_some(path)
    }
}

pub fn begin(on: Hosted, incoming: &dyn Incoming) -> Result<Step, Unfinished> {
    if own_path(incoming).is_some() || on.live_rules().awaits_first_read() {
        return Err(Unfinished(None));
    }
    let mut arrival = read(on, incoming);
    if challenge::answer_in(&arrival.request, &on.limiter()).is_some() {
        return Err(Unfinished(None));
    }
    match judge_at_once(on, &mut arrival, on.now()) {
        Ok(step) => {
            on.service.spares.request.set(Some(arrival.request));
            Ok(step)
        }
        Err(paused) => Err(Unfinished(Some((arrival.request, paused)))),
    }
}

pub async fn finish(
    on: Hosted<'_>,
    incoming: &dyn Incoming,
    Unfinished(begun): Unfinished,
) -> Step {
    let Some((request, paused)) = begun else { return Box::pin(admit_slowly(on, incoming)).await };
    let mut arrival = Arrival::new(incoming, request);
    let step = resume(on, &mut arrival, paused).await;
    on.service.spares.request.set(Some(arrival.request));
    step
}

/// For a request that may be for a route, answers a challenge, or has come before the live rules.
async fn admit_slowly(on: Hosted<'_>, incoming: &dyn Incoming) -> Step {
    let start = on.now();
    on.live_rules().await_first_read().await;
    let path = own_path(incoming).unwrap_or_default();
    // The routes can mend live rules, but only deployed ones say where those are.
    if let Some(route) = path.strip_prefix(OWN_ROUTES)
        && (on.config().deployed().is_some() || routes::NEED_NO_RULES.contains(&route))
    {
        return routes::serve(on, route, incoming).await.into();
    }
    if path == OWN_FOLDER {
        // Under a mount, only a relative address is sure to stay on this host.
        let location =
            if incoming.target().path == path { OWN_ROUTES } else { ".rltbe/index.html" };
        return Reply::new(308, "text/plain", "").with("Location", location).into();
    }
    let mut arrival = read(on, incoming);
    let answer = challenge::answer_in(&arrival.request, &on.limiter());
    if let Some((wanted, token)) = answer {
        return challenge::judge_answer(on, &arrival.request, wanted, token).await.into();
    }
    judge(on, &mut arrival, start).await
}

fn read<'a>(on: Hosted, incoming: &'a dyn Incoming) -> Arrival<'a> {
    let buffers = on.service.spares.request.take().unwrap_or_default();
    Arrival::read(incoming, &on.rules().plan, buffers)
}

/// Judges a request that is for the origin, and came at `start`.
pub async fn judge(on: Hosted<'_>, arrival: &mut Arrival<'_>, start: Time) -> Step {
    match judge_at_once(on, arrival, start) {
        Ok(step) => step,
        Err(paused) => resume(on, arrival, paused).await,
    }
}

fn judge_at_once(on: Hosted, arrival: &mut Arrival, start: Time) -> Result<Step, Paused> {
    let problem = on.config().problem();
    if let Some(problem) = problem {
        return Ok(refusals::unjudged(problem, &arrival.request, &on.rules()).into());
    }
    let mut decision = on.service.spares.decision.take().unwrap_or_default();
    match decide::advance(on, arrival, Purpose::Admit, &mut decision) {
        None => Ok(act(on, arrival, decision, start)),
        Some(wait) => Err(Paused { decision, wait, start }),
    }
}

async fn resume(on: Hosted<'_>, arrival: &mut Arrival<'_>, paused: Paused) -> Step {
    let Paused { mut decision, wait, start } = paused;
    decide::finish(on, arrival, Purpose::Admit, &mut decision, Some(wait)).await;
    act(on, arrival, decision, start)
}

/// The step for a decision that stands.
fn act(on: Hosted, arrival: &mut Arrival, mut decision: Box<Decision>, start: Time) -> Step {
    let rules = on.rules();
    arrival.catch_up(&rules.plan);
    let sight = arrival.request.sight;
    if sight != Sight::ALL {
        on.telemetry().note_sight(sight, &decision, on.host);
    }
    if let Some(mount) = &arrival.request.mount {
        for name in mount.rules.iter().filter(|name| rules.find(name).is_none()) {
            by_name::note_removed(on, name);
        }
    }
    on.host.decided(&decision);
    if let Some(reply) = persisted::ask_for_text(&decision, &arrival.request) {
        return reply.readable_by(&arrival.request, &rules).into();
    }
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
    on.service.spares.decision.set(Some(decision));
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
    let rules = on.rules();
    let mut forward = on.service.spares.forward.take().unwrap_or_default();
    forward.edit_request(&arrival.request, decision, &origin, traceparent, awaits, &rules);
    forward.plan_response(&arrival.request, decision, &on.service.wordings, &rules);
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
    refusals::unjudged(Problem::new(503, NO_ROOM), &arrival.request, &on.rules())
        .with("Retry-After", "1")
}

/// Gives the `traceparent` for the origin, if the decision got a span.
fn record(on: Hosted, arrival: &Arrival, decision: &Decision, start: Time) -> Option<String> {
    on.telemetry().record(&on.limiter(), decision, arrival, None, start, on.host)
}
