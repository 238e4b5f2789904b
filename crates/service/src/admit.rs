//! The way of a request: match, decide, then forward or refuse.

use crate::arrival::{About, Arrival};
use crate::{Awaits, Edit, Edits, Hosted, Incoming, Reply, Ticket, routes};
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Fault, MAX_BODY_BYTES, OWN_ROUTES};
use rltbe_limiter::{Decision, Span, Time};
use std::rc::Rc;

/// The encodings of a response that every host can decode.
const READABLE: [&str; 4] = ["gzip", "deflate", "br", "identity"];

/// What the host is to do with a request.
pub enum Step {
    /// A flood gets the same `Rc` again and again, so a host can keep what it made of it.
    Answer(Rc<Reply>),
    Forward(Forward),
}

pub struct Forward {
    /// How long the request waits before it goes to the origin.
    pub delay: Span,
    pub request: Edits,
    pub response: Edits,
    pub ticket: Option<Ticket>,
}

impl Hosted<'_> {
    /// Most requests need nothing from outside, and for those this is ready when first polled.
    pub async fn admit(self, incoming: &dyn Incoming) -> Step {
        let start = self.host.now();
        let problem = self.state().config.problem();
        if let Some(problem) = problem {
            return Step::Answer(Reply::from(problem).readable_by(incoming, &self.rules()).into());
        }
        if let Some(route) = incoming.target().path.strip_prefix(OWN_ROUTES) {
            return Step::Answer(Box::pin(routes::serve(self, route, incoming)).await.into());
        }

        let request = Arrival::new(incoming, About::Itself);
        let mut decision = self.select(&request, &|_| true).await;
        self.decide(&mut decision).await;
        let state = &mut *self.state();
        let traceparent = state.telemetry.record(&decision, &request, None, start, self.host);
        let step = match state.refusal(incoming, &decision) {
            Some(refusal) => Step::Answer(refusal),
            None => {
                let (delay, awaits) = (decision.delay(), Awaits::of(&decision));
                let request = request_edits(incoming, &decision, traceparent, awaits);
                let response = response_edits(&decision, decision.at() + delay);
                let ticket =
                    awaits.map(|awaits| state.tickets.issue(std::mem::take(&mut decision), awaits));
                Step::Forward(Forward { delay, request, response, ticket })
            }
        };
        state.spare = decision;
        step
    }

    /// Finds the limits that apply. The token is verified and the body read only if a rule asks.
    pub(crate) async fn select(
        self,
        request: &Arrival<'_>,
        wanted: &dyn Fn(&Rule) -> bool,
    ) -> Decision {
        let mut decision = std::mem::take(&mut self.state().spare);
        loop {
            let selected = self.state().limiter.select_among(request, &mut decision, wanted);
            match selected {
                Err(Fault::NeedsBody) => _ = Box::pin(request.read_body(MAX_BODY_BYTES)).await,
                Err(Fault::NeedsClaims) => Box::pin(self.verify(request)).await,
                _ => return decision,
            }
        }
    }

    /// Judges and charges the limits that were selected. Only an `exact` rule makes this wait.
    pub async fn decide(self, decision: &mut Decision) {
        let now = self.host.now();
        self.state().expire_tickets(now);
        self.state().limiter.reserve(decision, now);
        if decision.has_questions() {
            let answers = Box::pin(self.ask_ledger(decision.questions())).await;
            self.state().limiter.conclude(decision, &answers, self.host.now());
        }
    }
}

fn request_edits(
    request: &dyn Incoming,
    decision: &Decision,
    traceparent: Option<String>,
    awaits: Option<Awaits>,
) -> Edits {
    let mut edits = Edits::default();
    // The origin trusts these names, and many servers read an underscore as a dash.
    for name in request.header_names("rltbe") {
        if name.starts_with("rltbe-") || name.starts_with("rltbe_") {
            edits.push(Edit::Delete, &name, "");
        }
    }
    let reads_content = awaits == Some(Awaits::Content);
    let added = [
        ("RLTBE-Degraded", Some(decision.degraded()).filter(|rules| !rules.is_empty())),
        ("traceparent", traceparent),
        ("accept-encoding", reads_content.then(|| readable_encodings(request)).flatten()),
    ];
    for (name, value) in &added {
        value.iter().for_each(|value| edits.push(Edit::Set, name, value));
    }
    edits
}

/// A client must not hide its usage by asking for an encoding that cannot be read here. Gives the
/// rest of `Accept-Encoding`, if it asks for one.
fn readable_encodings(request: &dyn Incoming) -> Option<String> {
    let offered = request.header("accept-encoding")?;
    let is_readable = |coding: &&str| {
        let name = coding.split(';').next().unwrap_or_default().trim();
        READABLE.iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    let readable = offered.split(',').filter(is_readable).collect::<Vec<_>>().join(",");
    (readable != offered)
        .then(|| if readable.is_empty() { "identity".to_owned() } else { readable })
}

/// Adds the limit headers. An origin may have limits of its own: its policies stay beside ours, and
/// its `X-RateLimit-*` stay in place of ours if it has less left.
pub fn response_edits(decision: &Decision, now: Time) -> Edits {
    let mut edits = Edits::with_capacity(320);
    decision.write_headers(now, &mut |name, value| {
        if name == "X-RateLimit-Remaining" {
            edits.push(Edit::StopIfBelow, name, value);
        }
        edits.push(
            if name.starts_with("RateLimit") { Edit::Append } else { Edit::Set },
            name,
            value,
        );
    });
    edits
}
