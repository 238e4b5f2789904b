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
    /// Clients with more to send, in the order of the answers that they wait for.
    journeys: BTreeMap<(u64, u64), Journey<'a>>,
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

/// A client that has been allowed, and has these lines of `then` still to send.
struct Journey<'a> {
    turn: Turn<'a>,
    device: Device,
    lines: &'a [Line],
}

/// What was not as a step expects, and the request that showed it.
type Wrong = (String, Played);

/// A request that has been sent.
struct Played {
    request: Described,
    /// What was assumed of it.
    notes: Vec<String>,
    /// As it stands when the clock next moves.
    decision: Decision,
    /// The status, if the limiter answered.
    refusal: Option<u16>,
    /// When its answer comes, in milliseconds.
    answered_at: u64,
}

/// The later steps are not played, since they would only echo it.
pub fn first_failure(case: &Case, loaded: &Loaded) -> anyhow::Result<Option<Failure>> {
    let mut player = Player {
        sandbox: Sandbox::new(loaded, case.start.0),
        rules: &loaded.rules,
        usual_origin: &Origin::default(),
        in_flight: BTreeMap::new(),
        journeys: BTreeMap::new(),
        sent: 0,
        devices: HashMap::new(),
    };
    for (at, step) in case.steps.iter().enumerate() {
        if let Some(wait) = step.wait {
            player.wait_until(player.sandbox.now() + wait.0);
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
    /// The step ends when its last request has been sent.
    fn play(&mut self, step: &'a Step, line: &Line) -> anyhow::Result<Option<Wrong>> {
        let times = step.times();
        let mut allowed = 0;
        let mut due = self.sandbox.now();
        for number in 1..=times {
            if let Some(wrong) = self.go_on_until(due.as_millis())? {
                return Ok(Some(wrong));
            }
            self.wait_until(due);
            due = due + step.every.map_or(Span::ZERO, |every| every.0);
            let turn = Turn { step, number };
            let device = turn.device().map_or(Device::Passing(self.sent), Device::Named);
            let played = self.visit(turn, line, &device)?;
            let mut wrong =
                wrong_outcome(step, &played.decision, played.refusal, self.origin(step));
            if number == times {
                wrong = wrong.or_else(|| wrong_figure(step, &played.decision));
            }
            if let Some(wrong) = wrong {
                return Ok(Some((turn.about(wrong), played)));
            }
            allowed += u32::from(played.refusal.is_none());
            let lines: &[Line] = if played.refusal.is_none() { &step.then } else { &[] };
            self.go_on_after(&played, Journey { turn, device, lines });
            if let Some(wanted) =
                step.allowed.filter(|wanted| number == times && *wanted != allowed)
            {
                let wrong =
                    format!("expected {wanted} of {times} to be allowed, but {allowed} were");
                return Ok(Some((wrong, played)));
            }
        }
        self.go_on_until(f64::INFINITY)
    }

    fn go_on_after(&mut self, played: &Played, journey: Journey<'a>) {
        if !journey.lines.is_empty() {
            self.journeys.insert((played.answered_at, self.sent), journey);
        } else if matches!(journey.device, Device::Passing(_)) {
            self.devices.remove(&journey.device);
        }
    }

    /// Sends each further request whose time comes by `end_millis`, and gives the first that is refused.
    fn go_on_until(&mut self, end_millis: f64) -> anyhow::Result<Option<Wrong>> {
        while let Some(next) = self.journeys.first_entry()
            && next.key().0 as f64 <= end_millis.ceil()
        {
            let ((millis, _), Journey { turn, device, lines }) = next.remove_entry();
            let Some((line, lines)) = lines.split_first() else { continue };
            self.wait_until(Time::from_millis(millis as f64));
            let played = self.visit(turn, line, &device)?;
            if let Some(status) = played.refusal {
                let detail =
                    played.decision.refusal().map(|it| it.detail.clone()).unwrap_or_default();
                let Line { method, url } = line;
                let wrong = format!("then {method} {url} got {status}: {detail}");
                return Ok(Some((turn.about(wrong), played)));
            }
            self.go_on_after(&played, Journey { turn, device, lines });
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
        let mut takes = Span::ZERO;
        let answered = match self.sandbox.send(&request)? {
            Sent::Answered(reply) => {
                let cookies = reply.headers.iter().filter(|(name, _)| *name == "Set-Cookie");
                self.keep_cookies(device, cookies.map(|(_, value)| value));
                Some(reply.status)
            }
            Sent::Forwarded { delay, ticket } => {
                let own_cookie = header_of(origin, "set-cookie");
                self.keep_cookies(device, own_cookie.as_deref());
                takes = delay + origin.takes.map_or(Span::ZERO, |takes| takes.0);
                if let Some(ticket) = ticket {
                    self.forward(InFlight { ticket, origin, device: device.clone() }, takes);
                }
                None
            }
        };
        let decision = self.sandbox.take_decision();
        // A gRPC call is refused with a 200.
        let refusal = answered.map(|status| decision.refusal().map_or(status, |it| it.status));
        Ok(Played { request, notes, decision, refusal, answered_at: self.millis_after(takes) })
    }

    fn forward(&mut self, request: InFlight<'a>, takes: Span) {
        if takes == Span::ZERO {
            return self.answer(request);
        }
        self.in_flight.insert((self.millis_after(takes), self.sent), request);
    }

    fn millis_after(&self, span: Span) -> u64 {
        (self.sandbox.now() + span).as_millis().ceil() as u64
    }

    fn wait_until(&mut self, end: Time) {
        if end <= self.sandbox.now() {
            return;
        }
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
