//! Plays one case in a new sandbox, in front of an origin that answers as the steps say.

use super::client::{Cookies, Turn};
use super::expect::{wrong_figure, wrong_outcome};
use super::file::{Case, Line, Origin, Step, Turnstile};
use crate::assume;
use crate::explain::Account;
use crate::sandbox::{Loaded, Sandbox, Sent};
use rltbe_limiter::{Decision, ResponseHead, Span, Time};
use rltbe_rules::{CHALLENGE_HEADER, Described, Facts, Rules};
use rltbe_service::{CHALLENGE_ACTION, Response, Ticket};
use serde_json::json;
use std::collections::{BTreeMap, HashMap};

pub struct Failure {
    /// The step's place in its case.
    pub step: usize,
    pub message: String,
    pub account: Account,
}

struct Player<'a> {
    sandbox: Sandbox,
    rules: &'a Rules,
    usual_origin: &'a Origin,
    /// By when each is answered, and then in the order in which they were sent.
    in_flight: BTreeMap<(u64, u64), InFlight<'a>>,
    sent: u64,
    devices: HashMap<Device, Cookies>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Device {
    Named(String),
    /// A client with no name keeps its cookies for one turn, which has this number among all.
    Passing(u64),
}

struct InFlight<'a> {
    ticket: Ticket,
    origin: &'a Origin,
    device: Device,
}

/// A request that has been sent.
struct Played {
    request: Described,
    /// What was assumed of it.
    notes: Vec<String>,
    /// As it stands when the clock next moves.
    decision: Decision,
    /// The status, if the limiter answered.
    refusal: Option<u16>,
}

/// The later steps are not played, since they would only echo it.
pub fn first_failure(case: &Case, loaded: &Loaded) -> anyhow::Result<Option<Failure>> {
    let mut player = Player {
        sandbox: Sandbox::new(loaded, case.start.0),
        rules: &loaded.rules,
        usual_origin: &Origin::default(),
        in_flight: BTreeMap::new(),
        sent: 0,
        devices: HashMap::new(),
    };
    for (at, step) in case.steps.iter().enumerate() {
        if let Some(wait) = step.wait {
            player.wait(wait.0);
        }
        if let Some(line) = &step.request
            && let Some((message, Played { request, notes, .. })) = player.play(step, line)?
        {
            let account = Account::of(&player.sandbox.find_facts(&request)?, &loaded.rules, notes);
            return Ok(Some(Failure { step: at, message, account }));
        }
    }
    Ok(None)
}

impl<'a> Player<'a> {
    /// Gives what was not as the step expects, and the request that showed it.
    fn play(&mut self, step: &'a Step, line: &Line) -> anyhow::Result<Option<(String, Played)>> {
        let times = step.times();
        let mut allowed = 0;
        for number in 1..=times {
            if let Some(every) = step.every.filter(|_| number > 1) {
                self.wait(every.0);
            }
            let turn = Turn { step, number };
            let in_turn = |wrong: String| match times {
                1 => wrong,
                _ => format!("request {number} of {times}: {wrong}"),
            };
            let passing = Device::Passing(self.sent);
            let device = turn.device().map_or(passing.clone(), Device::Named);
            let played = self.visit(turn, line, &device)?;
            let mut wrong =
                wrong_outcome(step, &played.decision, played.refusal, self.origin(step));
            if number == times {
                wrong = wrong.or_else(|| wrong_figure(step, &played.decision));
            }
            if let Some(wrong) = wrong {
                return Ok(Some((in_turn(wrong), played)));
            }
            if played.refusal.is_none() {
                allowed += 1;
                if let Some((wrong, later)) = self.go_on(turn, &device)? {
                    return Ok(Some((in_turn(wrong), later)));
                }
            }
            self.devices.remove(&passing);
            if let Some(wanted) =
                step.allowed.filter(|wanted| number == times && *wanted != allowed)
            {
                let wrong =
                    format!("expected {wanted} of {times} to be allowed, but {allowed} were");
                return Ok(Some((wrong, played)));
            }
        }
        Ok(None)
    }

    /// Sends the step's further requests, and gives the first that is refused.
    fn go_on(
        &mut self,
        turn: Turn<'a>,
        device: &Device,
    ) -> anyhow::Result<Option<(String, Played)>> {
        for line in turn.step.then.iter() {
            let played = self.visit(turn, line, device)?;
            if let Some(status) = played.refusal {
                let detail =
                    played.decision.refusal().map(|it| it.detail.clone()).unwrap_or_default();
                let Line { method, url } = line;
                return Ok(Some((format!("then {method} {url} got {status}: {detail}"), played)));
            }
        }
        Ok(None)
    }

    fn origin(&self, step: &'a Step) -> &'a Origin {
        step.origin.as_ref().map_or(self.usual_origin, |origin| &origin.0)
    }

    /// Sends a request. A client that is challenged and gets its pass sends it again.
    fn visit(&mut self, turn: Turn<'a>, line: &Line, device: &Device) -> anyhow::Result<Played> {
        let origin = self.origin(turn.step);
        let played = self.send(turn.request(line), origin, device)?;
        let Some((turnstile, wanted)) = turn.step.turnstile.zip(played.decision.challenge()) else {
            return Ok(played);
        };
        let host = Facts::new(&played.request.to_request(), self.rules).public_host();
        self.sandbox.set_turnstile_answer(turnstile_answer(turnstile, &host));
        let answer = turn.request(line).with(CHALLENGE_HEADER, &format!("{wanted} token"));
        match self.send(answer, origin, device)?.refusal {
            Some(200) => self.send(turn.request(line), origin, device),
            _ => Ok(played),
        }
    }

    fn send(
        &mut self,
        mut request: Described,
        origin: &'a Origin,
        device: &Device,
    ) -> anyhow::Result<Played> {
        if let Some(cookies) = self.devices.get(device) {
            request = cookies.add_to(request);
        }
        let (request, notes) = assume::complete(request, self.rules, self.sandbox.now());
        self.sent += 1;
        let answered = match self.sandbox.send(&request)? {
            Sent::Answered(reply) => {
                let cookies = reply.headers.iter().filter(|(name, _)| *name == "Set-Cookie");
                self.keep_cookies(device, cookies.map(|(_, value)| value));
                Some(reply.status)
            }
            Sent::Forwarded { delay, ticket } => {
                let own_cookie = header_of(origin, "set-cookie");
                self.keep_cookies(device, own_cookie.as_deref());
                if let Some(ticket) = ticket {
                    self.forward(InFlight { ticket, origin, device: device.clone() }, delay);
                }
                None
            }
        };
        let decision = self.sandbox.take_decision();
        // A gRPC call is refused with a 200.
        let refusal = answered.map(|status| decision.refusal().map_or(status, |it| it.status));
        Ok(Played { request, notes, decision, refusal })
    }

    fn forward(&mut self, request: InFlight<'a>, delay: Span) {
        let takes = delay + request.origin.takes.map_or(Span::ZERO, |takes| takes.0);
        if takes == Span::ZERO {
            return self.answer(request);
        }
        let answered_at = (self.sandbox.now() + takes).as_millis().ceil() as u64;
        self.in_flight.insert((answered_at, self.sent), request);
    }

    fn wait(&mut self, span: Span) {
        let end = self.sandbox.now() + span;
        while let Some(next) = self.in_flight.first_entry()
            && next.key().0 <= end.as_millis() as u64
        {
            let ((millis, _), request) = next.remove_entry();
            self.sandbox.set_time(Time::from_millis(millis as f64));
            self.answer(request);
        }
        self.sandbox.set_time(end);
        for request in self.in_flight.values() {
            self.sandbox.tickets().renew(&request.ticket);
        }
    }

    fn answer(&mut self, InFlight { mut ticket, origin, device }: InFlight) {
        let head = ResponseHead { status: origin.status, header: &|name| header_of(origin, name) };
        let body = origin.body.as_ref().map_or("", |body| &body.0);
        let tickets = self.sandbox.tickets();
        let passes = tickets.responded(&mut ticket, &head).unwrap_or_default().passes;
        tickets.read(&ticket, body.as_bytes());
        tickets.ended(ticket, origin.bytes.unwrap_or(body.len() as u64) as f64);
        self.keep_cookies(&device, passes.iter().map(String::as_str));
    }

    fn keep_cookies<'c>(&mut self, device: &Device, cookies: impl IntoIterator<Item = &'c str>) {
        for cookie in cookies {
            self.devices.entry(device.clone()).or_default().keep(cookie);
        }
    }
}

fn header_of(origin: &Origin, wanted: &str) -> Option<String> {
    let found = origin.headers.0.iter().find(|(name, _)| **name == *wanted);
    found.map(|(_, value)| value.0.clone())
}

fn turnstile_answer(turnstile: Turnstile, host: &str) -> Response {
    let verdict = json!({
        "success": turnstile != Turnstile::Failed,
        "hostname": if turnstile == Turnstile::OtherHost { "elsewhere.invalid" } else { host },
        "action": CHALLENGE_ACTION,
    });
    let status = if turnstile == Turnstile::Down { 503 } else { 200 };
    Response { status, body: verdict.to_string(), retry_after: None }
}
