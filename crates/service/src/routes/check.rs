//! `POST check`: a program asks whether a request may go ahead, and is charged if so.

use super::question::Question;
use super::request::USUAL_BYTES;
use super::{RouteRequest, Routed, as_text, object};
use crate::arrival::Arrival;
use crate::decide::{Purpose, decide, select};
use crate::ledger_client::deliveries;
use crate::telemetry::Subject;
use crate::{Hosted, Incoming, Reply};
use rltbe_limiter::answer::{Problem, Timestamp};
use rltbe_limiter::rules::file::{Action, Rule};
use rltbe_limiter::{Check, Decision, Reason, Receipt, Span, Tokens};
use serde_json::{Value, json};

pub(super) async fn route(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let json = request.text(USUAL_BYTES).await?;
    let (reply, _) = answer_arrival(on, &request.arrival, &json).await?;
    Ok(reply)
}

/// The answer to a question, and a receipt for [`settle`].
pub async fn answer(
    on: Hosted<'_>,
    asker: &dyn Incoming,
    json: &str,
) -> Result<(Reply, String), Problem> {
    on.live_rules().await_first_read().await;
    answer_arrival(on, &Arrival::read_all(asker), json).await
}

async fn answer_arrival(
    on: Hosted<'_>,
    asker: &Arrival<'_>,
    json: &str,
) -> Result<(Reply, String), Problem> {
    if let Some(problem) = on.config().problem() {
        return Err(problem);
    }
    let start = on.now();
    let question = Question::read(json)?;
    let mut about = question.about(asker)?;
    let mut decision = decide(on, &mut about, Purpose::Check(question.cost())).await;
    if let Some(problem) = callers_mistake(&decision) {
        return Err(problem.clone());
    }
    let reply = Reply::json(&in_json(&decision)).with_limits(&decision);

    let request_id = question.request_id.as_ref().map(as_text);
    let timestamp = question.timestamp.as_ref().map(as_text);
    let asked = Subject {
        request_id: request_id.as_deref(),
        timestamp: timestamp.as_deref(),
        ..Subject::default()
    };
    on.telemetry().record(&on.limiter(), &decision, &about, Some(asked), start, on.host);
    let receipt = receipt(&decision, question.cost().is_some());
    on.limiter().unobserved(&mut decision);
    Ok((reply, receipt))
}

/// A key that cannot be read fails the call. A client that is unknown or blocked does not, since a 401 or
/// a 403 would read as if the caller's own token were wrong.
fn callers_mistake(decision: &Decision) -> Option<&Problem> {
    let is_blocked = decision
        .checks()
        .any(|(rule, _, check)| rule.refuses() && check.over() == Some(Reason::Blocked));
    decision.rejection().filter(|problem| problem.status != 401 && !is_blocked)
}

fn in_json(decision: &Decision) -> Value {
    let now = decision.at();
    let budget = decision.tightest(now);
    let reset = Timestamp::at_or_after(now + budget.map_or(Span::ZERO, |budget| budget.until_full));
    let violated = decision.over(Action::Refuse).map(|(rule, ..)| &*rule.name);
    let headers = decision.headers(now).into_iter().map(|(name, value)| (name, value.into()));
    let mut fields = vec![
        ("allowed", json!(decision.allowed())),
        ("remaining", json!(budget.map(|budget| budget.remaining))),
        ("reset_time", json!(reset.to_string())),
        ("violated", violated.collect()),
        ("headers", object(headers)),
    ];

    let worst = decision.worst().map(|(.., check)| check);
    let reason = match decision.rejection() {
        Some(problem) if problem.status == 401 => Some("unauthorized"),
        _ => worst.and_then(Check::over).map(Reason::name),
    };
    if let Some(reason) = reason {
        fields.push(("reason", json!(reason)));
    }
    if let Some(problem) = decision.rejection() {
        fields.push(("detail", json!(problem.detail)));
    }
    if let Some(secs) = worst.and_then(Check::retry_after) {
        fields.push(("retry_after", json!(secs)));
    }
    if decision.allowed() && decision.delay() > Span::ZERO {
        fields.push(("delay", json!(decision.delay().as_secs())));
    }
    let degraded = decision.names_over(Action::Degrade);
    if !degraded.is_empty() {
        fields.push(("degraded", json!(degraded)));
    }
    object(fields)
}

/// If some rules settle, and no one cost was given for all, a receipt names only those.
fn receipt(decision: &Decision, is_cost_given: bool) -> String {
    let settles = |rule: &Rule| rule.cost.settle.is_some();
    let names_all = is_cost_given || !decision.checks().any(|(rule, ..)| settles(rule));
    serde_json::to_string(&decision.receipt(|rule| names_all || settles(rule))).unwrap_or_default()
}

/// Replaces what a question was charged with its `real` cost.
pub async fn settle(
    on: Hosted<'_>,
    asker: &dyn Incoming,
    json: &str,
    receipt: &str,
    real: Tokens,
) -> Result<(), Problem> {
    let mut about = Question::read(json)?.about(&Arrival::read_all(asker))?;
    let receipt: Receipt = serde_json::from_str(receipt).unwrap_or_default();
    let is_named = |rule: &Rule| receipt.rate(rule).is_some();
    let mut selected = select(on, &mut about, Purpose::Ask(&is_named)).await;
    on.limiter().amend(receipt, &mut selected, real, on.now());
    deliveries::send_all(on.ledger()).await;
    Ok(())
}
