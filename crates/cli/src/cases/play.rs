//! Plays one case in a new sandbox, in front of an origin that answers as the steps say.

use super::expect::{wrong_figure, wrong_outcome};
use super::file::{Case, Line, Origin, Step};
use crate::assume;
use crate::explain::Account;
use crate::sandbox::{Loaded, Sandbox, Sent};
use rltbe_limiter::{Decision, ResponseHead, Span, Time};
use rltbe_rules::Described;
use rltbe_service::Ticket;
use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Failure {
    /// The step's place in its case.
    pub step: usize,
    pub message: String,
    pub account: Account,
}

struct Player<'a> {
    sandbox: Sandbox,
    /// By when each is answered, and then in the order in which they were sent.
    in_flight: BTreeMap<(u64, u64), (Ticket, &'a Origin)>,
    sent: u64,
}

/// The later steps are not played, since they would only echo it.
pub fn first_failure(case: &Case, loaded: &Loaded) -> anyhow::Result<Option<Failure>> {
    let usual_origin = Origin::default();
    let sandbox = Sandbox::new(loaded, case.start.0);
    let mut player = Player { sandbox, in_flight: BTreeMap::new(), sent: 0 };
    for (at, step) in case.steps.iter().enumerate() {
        if let Some(wait) = step.wait {
            player.wait(wait.0);
        }
        let Some(line) = &step.request else { continue };
        let (request, notes) =
            assume::complete(describe(line, step), &loaded.rules, player.sandbox.now());
        let origin = step.origin.as_ref().map_or(&usual_origin, |origin| &origin.0);
        let times = step.times.unwrap_or(1);
        for turn in 1..=times {
            let (decision, refusal) = player.send(&request, origin)?;
            let mut wrong = wrong_outcome(step, &decision, refusal, origin);
            if turn == times {
                wrong = wrong.or_else(|| wrong_figure(step, &decision));
            }
            let Some(wrong) = wrong else { continue };
            let message =
                if times > 1 { format!("request {turn} of {times}: {wrong}") } else { wrong };
            let account = Account::of(&player.sandbox.find_facts(&request)?, &loaded.rules, notes);
            return Ok(Some(Failure { step: at, message, account }));
        }
    }
    Ok(None)
}

fn describe(line: &Line, step: &Step) -> Described {
    let mut request = Described {
        peer: step.ip.map(|ip| ip.0),
        claims: Some(step.claims.clone()),
        customer: step.customer.as_ref().map(|customer| Rc::new(customer.0.clone())),
        user: step.user.as_ref().map(|user| user.0.clone()),
        ..Described::new(&line.method, &line.url)
    };
    for (name, value) in &step.headers.0 {
        request = request.with(name, &value.0);
    }
    if let Some(body) = &step.body {
        request = request.with_body(&body.0);
    }
    request.placed(step.country.as_ref(), step.continent.as_ref(), step.asn)
}

impl<'a> Player<'a> {
    fn wait(&mut self, span: Span) {
        let end = self.sandbox.now() + span;
        let due = ..=(end.as_millis() as u64, u64::MAX);
        for ((millis, _), (ticket, origin)) in self.in_flight.extract_if(due, |_, _| true) {
            self.sandbox.set_time(Time::from_millis(millis as f64));
            answer(&self.sandbox, ticket, origin);
        }
        self.sandbox.set_time(end);
        for (ticket, _) in self.in_flight.values() {
            self.sandbox.tickets().renew(ticket);
        }
    }

    /// Gives the decision as it stands when the clock next moves, and the status of a refusal.
    fn send(
        &mut self,
        request: &Described,
        origin: &'a Origin,
    ) -> anyhow::Result<(Decision, Option<u16>)> {
        let (delay, ticket) = match self.sandbox.send(request)? {
            Sent::Answered { status } => {
                let decision = self.sandbox.take_decision();
                // A gRPC call is refused with a 200.
                let status = decision.refusal().map_or(status, |problem| problem.status);
                return Ok((decision, Some(status)));
            }
            Sent::Forwarded { delay, ticket } => (delay, ticket),
        };
        let takes = delay + origin.takes.map_or(Span::ZERO, |takes| takes.0);
        match ticket {
            Some(ticket) if takes == Span::ZERO => answer(&self.sandbox, ticket, origin),
            Some(ticket) => {
                self.sent += 1;
                let answered_at = (self.sandbox.now() + takes).as_millis().ceil() as u64;
                self.in_flight.insert((answered_at, self.sent), (ticket, origin));
            }
            None => {}
        }
        Ok((self.sandbox.take_decision(), None))
    }
}

fn answer(sandbox: &Sandbox, mut ticket: Ticket, origin: &Origin) {
    let header = |wanted: &str| {
        let found = origin.headers.0.iter().find(|(name, _)| **name == *wanted);
        found.map(|(_, value)| value.0.clone())
    };
    let body = origin.body.as_ref().map_or("", |body| &body.0);
    let tickets = sandbox.tickets();
    tickets.responded(&mut ticket, &ResponseHead { status: origin.status, header: &header });
    tickets.read(&ticket, body.as_bytes());
    tickets.ended(ticket, origin.bytes.unwrap_or(body.len() as u64) as f64);
}
