//! From a request's facts to its decision. The limiter decides, and this fetches what it must wait for:
//! a token's claims, a customer, a body, and the answers of the ledger.
//!
//! Admission and `check` go through [`decide`]. `budget` and the dashboard go through [`select`] and
//! [`preview`], which judge in the same way and charge nothing.

use crate::arrival::Arrival;
use crate::ledger_client::deliveries;
use crate::{Hosted, Incoming};
use rltbe_ledger::calls::{Answer, Retry};
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Fact, Plan, Request};
use rltbe_limiter::{Decision, Limiter, Reading, Selection, Tokens, Viewer};

/// The ledger may send a question back for the secret or the time, and then for an override.
const TRIES: usize = 3;

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Admit,
    /// A question to `check`. A cost replaces the rules' own.
    Check(Option<Tokens>),
    /// A question about these rules, which needs an answer from each.
    Ask(&'a dyn Fn(&Rule) -> bool),
}

impl Purpose<'_> {
    /// Whether the rules that do without this fact may refuse the request before it is fetched.
    fn may_refuse_before(self, fact: Fact) -> bool {
        match self {
            Self::Admit => true,
            Self::Check(_) => fact == Fact::Customer,
            Self::Ask(_) => false,
        }
    }
}

/// Selects and decides, and charges for a wrong credential.
pub async fn decide(on: Hosted<'_>, arrival: &mut Arrival<'_>, purpose: Purpose<'_>) -> Decision {
    let mut tries = 1;
    let mut decision = loop {
        let mut decision = select(on, arrival, purpose).await;
        if !arrival.request.sight.response || matches!(purpose, Purpose::Check(_)) {
            decision.expect_no_response();
        }
        if !decision.allowed() || try_to_decide(on, &mut decision, tries == TRIES).await {
            break decision;
        }
        tries += 1;
    };
    let is_unauthorized = decision.rejection().is_some_and(|problem| problem.status == 401);
    if !decision.allowed() && (is_unauthorized || arrival.wasted_lookup) {
        Box::pin(charge_for_guess(on, &mut decision)).await;
    }
    decision
}

/// Finds the limits that apply, and fetches each fact that a rule asks for. The decision that it gives is
/// yet to be made, unless it is a refusal.
pub async fn select(on: Hosted<'_>, arrival: &mut Arrival<'_>, purpose: Purpose<'_>) -> Decision {
    let mut decision = on.service.spare_decision.take();
    loop {
        let Selection::Needs(fact) = select_once(on, arrival, purpose, &mut decision) else {
            return decision;
        };
        if purpose.may_refuse_before(fact) {
            on.tickets().expire();
            on.limiter().refuse_early(&mut decision, on.now());
        }
        if !decision.allowed() {
            return decision;
        }
        let hold = (fact == Fact::Customer).then(|| on.limiter().hold(&decision, on.now()));
        Box::pin(fetch(on, arrival, fact)).await;
        if let Some(hold) = hold {
            on.limiter().release_hold(hold, on.now());
        }
    }
}

fn select_once(
    on: Hosted,
    arrival: &mut Arrival,
    purpose: Purpose,
    decision: &mut Decision,
) -> Selection {
    let limiter = on.limiter();
    arrival.catch_up(&limiter.rules().plan);
    // A customer who is remembered needs no waiting.
    if arrival.request.customer.is_none() && !arrival.asks_program() {
        on.service.customers.recall(&mut arrival.request, on.context());
    }
    let request = &arrival.request;
    let selection = match purpose {
        Purpose::Ask(wanted) => limiter.select_among(request, wanted, on.now(), decision),
        Purpose::Admit | Purpose::Check(_) => limiter.select(request, on.now(), decision),
    };
    if let Purpose::Check(Some(cost)) = purpose {
        decision.set_cost(cost);
    }
    selection
}

/// Gives the request this fact, or the reason why it has none.
pub async fn fetch(on: Hosted<'_>, arrival: &mut Arrival<'_>, fact: Fact) {
    // The rules may change while this waits, and reading a body takes headers that no plan lists.
    arrival.catch_up(&Plan::EVERYTHING);
    let context = on.context();
    match fact {
        Fact::Claims => {
            let claims = on.service.verifier.claims_of(&arrival.request, context).await;
            arrival.request.claims = Some(claims);
        }
        Fact::Customer => on.service.customers.find(arrival, context).await,
        Fact::Body => {
            let bodies = &on.service.bodies;
            let client = on.address_of(&arrival.request);
            let length = bodies.receive(arrival, client, &on.rules(), context).await;
            let body = length.map(|length| bodies.read(arrival, length, &on.rules(), on.host));
            arrival.request.body = Some(body);
        }
    }
}

/// A request with every fact fetched.
pub async fn find_facts(on: Hosted<'_>, incoming: &dyn Incoming) -> Request {
    let mut arrival = Arrival::read_all(incoming);
    if arrival.request.claims.is_none() {
        fetch(on, &mut arrival, Fact::Claims).await;
    }
    if arrival.request.customer.is_none() {
        fetch(on, &mut arrival, Fact::Customer).await;
    }
    fetch(on, &mut arrival, Fact::Body).await;
    *arrival.request
}

/// Judges and charges limits that have been selected.
pub async fn decide_selected(on: Hosted<'_>, decision: &mut Decision) {
    try_to_decide(on, decision, true).await;
}

/// False if nothing was charged, and the request must be selected afresh.
async fn try_to_decide(on: Hosted<'_>, decision: &mut Decision, is_last_try: bool) -> bool {
    on.tickets().expire();
    on.limiter().reserve(decision, on.now());
    !decision.has_questions() || Box::pin(ask_ledger(on, decision, is_last_try)).await
}

async fn ask_ledger(on: Hosted<'_>, decision: &mut Decision, mut is_last_try: bool) -> bool {
    let questions = on.limiter().questions(decision, is_last_try);
    let asked = on.ledger().ask(questions).await;
    let unknown_secret = Some(Answer::Retry(Retry::UnknownSecret));
    if !is_last_try && asked.iter().any(|asked| asked.answer == unknown_secret) {
        is_last_try = on.ledger().check_secret(false).await.is_err();
    }
    let stands = on.limiter().conclude(decision, asked, is_last_try, on.now());
    // The next try must not find its own tokens gone.
    if !stands {
        deliveries::send_all(on.ledger()).await;
    }
    stands
}

async fn charge_for_guess(on: Hosted<'_>, refused: &mut Decision) {
    let status = refused.refusal().map_or(401, |problem| problem.status);
    let Some(mut charge) = Limiter::charge_for_guess(refused) else { return };
    decide_selected(on, &mut charge).await;
    if charge.allowed() {
        on.limiter().settle_guess(&mut charge, status, on.now());
    } else {
        *refused = charge;
    }
}

/// What a client would get now under the selected limits: a reading for each of the decision's checks.
pub async fn preview(on: Hosted<'_>, decision: &mut Decision, viewer: Viewer) -> Vec<Reading> {
    let reads = on.limiter().begin_preview(decision, viewer, on.now());
    let asked = on.ledger().ask(reads).await;
    on.limiter().finish_preview(decision, &asked, viewer)
}
