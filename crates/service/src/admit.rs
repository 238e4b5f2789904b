//! The way of a request: match, decide, then forward or refuse.

use crate::arrival::{About, Arrival};
use crate::forward::{Reader, request_edits, response_edits, usage_splice};
use crate::reply::cors_grant;
use crate::room::{Claim, NO_ROOM};
use crate::{Awaits, Forward, Hosted, Incoming, Reply, Sight, routes};
use rltbe_ledger::calls::{Answer, Retry};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Fact, OWN_ROUTES};
use rltbe_limiter::{Decision, Limiter, Selection, Time, Tokens};
use std::rc::Rc;

/// The ledger may send a question back for the secret or the time, and then for an override.
const TRIES: usize = 3;

/// What the host is to do with a request.
pub enum Step {
    /// A flood gets the same `Rc` again and again, so a host can keep what it made of it.
    Answer(Rc<Reply>),
    Forward(Forward),
}

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// A request that the cheap rules refuse is refused before its body or token is looked at.
    Admit,
    /// As for a question, but the cheap rules are judged before a customer is looked up.
    /// A cost replaces the rules' own.
    Check(Option<Tokens>),
    /// A question about these rules, which needs an answer from each.
    Ask(&'a dyn Fn(&Rule) -> bool),
}

impl Hosted<'_> {
    /// Most requests need nothing from outside, and for those this is ready when first polled.
    pub async fn admit(self, incoming: &dyn Incoming) -> Step {
        let start = self.host.now();
        self.await_live_rules().await;
        let path = incoming.target().path;
        // The routes can mend live rules, but only deployed ones say where those are.
        let has_routes = || self.state().config.deployed.is_some();
        if let Some(route) = path.strip_prefix(OWN_ROUTES).filter(|_| has_routes()) {
            return Step::Answer(Box::pin(routes::serve(self, route, incoming)).await.into());
        }
        if OWN_ROUTES.strip_suffix('/') == Some(path) {
            return Step::Answer(
                Reply::new(308, "text/plain", "").with("Location", OWN_ROUTES).into(),
            );
        }
        self.pass(Arrival::new(incoming, About::Itself), start).await
    }

    /// Judges a request that is for the origin, and came at `start`.
    pub(crate) async fn pass(self, request: Arrival<'_>, start: Time) -> Step {
        let problem = self.state().config.problem();
        if let Some(problem) = problem {
            let reply = Reply::from(problem).readable_by(request.incoming, &self.rules());
            return Step::Answer(reply.into());
        }
        let mut decision = self.decide_on(&request, Purpose::Admit).await;
        let (state, incoming) = (&mut *self.state(), request.incoming);
        if request.sight != Sight::ALL {
            state.note_sight(request.sight, self.host);
        }
        let body_room = request.room.take();
        // A large body holds its room until it has been sent, and only a ticket can tell.
        let is_large = body_room.as_ref().is_some_and(Claim::is_large) && decision.allowed();
        let awaits = Awaits::of(&decision).or(is_large.then_some(Awaits::Head));
        let awaits = awaits.filter(|_| request.sight.response);
        let claim = if awaits.is_some() { state.claim_ticket(&request, &decision) } else { None };
        if awaits.is_some() && claim.is_none() {
            state.limiter.withdraw(&mut decision, start);
            let reply = Reply::from(Problem::new(503, NO_ROOM)).with("Retry-After", "1");
            state.complain(
                "out_of_room",
                "Too many requests are in flight, so one got a 503.",
                self.host,
            );
            return Step::Answer(reply.readable_by(incoming, state.limiter.rules()).into());
        }
        let traceparent =
            state.telemetry.record(&state.limiter, &decision, &request, None, start, self.host);
        let step = match state.refusal(incoming, &decision) {
            Some(refusal) => Step::Answer(refusal),
            None => {
                let delay = decision.delay();
                let edits = request_edits(&request, &state.origin, &decision, traceparent, awaits);
                let unreached = cors_grant(incoming, state.limiter.rules());
                let has_authorization = incoming.header("authorization").is_some();
                let reader = Reader { is_page: !unreached.is_empty(), has_authorization };
                let response = response_edits(&decision, reader, decision.at() + delay);
                let (drops_body, splice) =
                    (decision.is_preflight(), usage_splice(&request, &decision));
                let ticket = awaits.zip(claim).map(|(awaits, claim)| {
                    state.tickets.issue(
                        std::mem::take(&mut decision),
                        awaits,
                        reader,
                        claim,
                        body_room,
                    )
                });
                Step::Forward(Forward {
                    delay,
                    request: edits,
                    response,
                    unreached,
                    drops_body,
                    splice,
                    ticket,
                })
            }
        };
        if !request.sight.response {
            state.limiter.unobserved(&mut decision);
        }
        state.spare = decision;
        step
    }

    /// Finds the limits that apply. A token, a body or a customer is fetched only if a rule asks.
    pub(crate) async fn select(self, request: &Arrival<'_>, purpose: Purpose<'_>) -> Decision {
        let mut decision = std::mem::take(&mut self.state().spare);
        self.state().recall_customer(request, self.host);
        loop {
            let now = self.host.now();
            let selected = match purpose {
                Purpose::Ask(wanted) => {
                    self.state().limiter.select_among(request, wanted, now, &mut decision)
                }
                _ => self.state().limiter.select(request, now, &mut decision),
            };
            if let Purpose::Check(Some(cost)) = purpose {
                decision.set_cost(cost);
            }
            if let (Selection::Needs(_), Purpose::Admit)
            | (Selection::Needs(Fact::Customer), Purpose::Check(_)) = (&selected, purpose)
            {
                self.state().expire_tickets(self.host.now());
                self.state().limiter.refuse_early(&mut decision, self.host.now());
            }
            match selected {
                Selection::Needs(Fact::Body) if decision.allowed() => {
                    Box::pin(self.read_body(request)).await
                }
                Selection::Needs(Fact::Claims) if decision.allowed() => {
                    Box::pin(self.verify(request)).await
                }
                Selection::Needs(Fact::Customer) if decision.allowed() => {
                    let hold = self.state().limiter.hold(&decision, self.host.now());
                    Box::pin(self.find_customer(request)).await;
                    self.state().limiter.release_hold(hold, self.host.now());
                }
                _ => return decision,
            }
        }
    }

    /// Selects and decides, and charges for a wrong credential.
    pub(crate) async fn decide_on(self, request: &Arrival<'_>, purpose: Purpose<'_>) -> Decision {
        let mut tries = 1;
        let mut decision = loop {
            let mut decision = self.select(request, purpose).await;
            if !request.sight.response || matches!(purpose, Purpose::Check(_)) {
                decision.expect_no_response();
            }
            if !decision.allowed() || self.try_to_decide(&mut decision, tries == TRIES).await {
                break decision;
            }
            tries += 1;
        };
        let is_unauthorized = decision.rejection().is_some_and(|problem| problem.status == 401);
        if !decision.allowed() && (is_unauthorized || request.wasted_lookup.get()) {
            Box::pin(self.charge_for_guess(&mut decision)).await;
        }
        decision
    }

    async fn charge_for_guess(self, refused: &mut Decision) {
        let status = refused.refusal().map_or(401, |problem| problem.status);
        let Some(mut charge) = Limiter::charge_for_guess(refused) else { return };
        self.decide(&mut charge).await;
        if charge.allowed() {
            self.state().limiter.settle_guess(&mut charge, status, self.host.now());
        } else {
            *refused = charge;
        }
    }

    /// Judges and charges the limits that were selected. Only the ledger makes this wait.
    pub async fn decide(self, decision: &mut Decision) {
        self.try_to_decide(decision, true).await;
    }

    /// False if nothing was charged, and the request must be selected afresh.
    async fn try_to_decide(self, decision: &mut Decision, is_last_try: bool) -> bool {
        let now = self.host.now();
        self.state().expire_tickets(now);
        self.state().limiter.reserve(decision, now);
        !decision.has_questions() || Box::pin(self.ask_about(decision, is_last_try)).await
    }

    async fn ask_about(self, decision: &mut Decision, mut is_last_try: bool) -> bool {
        let questions = self.state().limiter.questions(decision, is_last_try);
        let asked = self.ask_ledger(questions).await;
        let unknown_secret = Some(Answer::Retry(Retry::UnknownSecret));
        if !is_last_try && asked.iter().any(|asked| asked.answer == unknown_secret) {
            is_last_try = self.check_secret(false).await.is_err();
        }
        let stands = self.state().limiter.conclude(decision, asked, is_last_try, self.host.now());
        // The next try must not find its own tokens gone.
        if !stands {
            self.deliver_all().await;
        }
        stands
    }
}
