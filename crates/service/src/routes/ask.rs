//! Questions about a request that is not being proxied: `budget` and `check`.

use super::{LARGEST_QUESTION, Routed, as_text, body_text, gate, object, parameter, requests};
use crate::admit::Purpose;
use crate::arrival::{About, Arrival};
use crate::telemetry::Subject;
use crate::{Hosted, Incoming, Reply, Sight, State};
use rltbe_ledger::requests::ListRequests;
use rltbe_limiter::answer::{Problem, Timestamp};
use rltbe_limiter::rules::file::{Action, Rule};
use rltbe_limiter::rules::value::{Amount, HeaderName, Method, Named};
use rltbe_limiter::rules::{
    ClientId, Customer, Described, KeyPart, Limit, Request, from_json, parse_address,
};
use rltbe_limiter::{Budget, Check, Decision, Reason, Receipt, Span, Time, Tokens, Viewer};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    endpoint: String,
    request_id: Option<Value>,
    user_id: Option<Value>,
    timestamp: Option<Value>,
    ip: Option<String>,
    method: Option<Method>,
    #[serde(default)]
    headers: Named<HeaderName, String>,
    pub cost: Option<Amount>,
    customer: Option<Value>,
}

/// A path is taken to be on the host that was asked.
fn locate(endpoint: &str, request: &Arrival) -> Result<String, Problem> {
    match endpoint {
        path if path.starts_with('/') => {
            Ok(format!("https://{}{path}", request.target().authority))
        }
        url if url.starts_with("https://") || url.starts_with("http://") => Ok(url.to_owned()),
        _ => Err(Problem::new(400, "Give a path that starts with /, or a whole URL.")),
    }
}

/// The request that a question is about. `add` may say more of it.
pub fn pose<'a>(
    request: &Arrival<'a>,
    question: Question,
    add: &dyn Fn(&mut Described),
) -> Result<(Question, Arrival<'a>), Problem> {
    let mut about = Described::new(
        question.method.as_deref().unwrap_or("GET"),
        &locate(&question.endpoint, request)?,
    );
    about = question.headers.0.iter().fold(about, |about, (name, value)| about.with(name, value));
    let peer = |ip| parse_address(ip).ok_or_else(|| Problem::new(400, "`ip` is not an address."));
    about.peer = question.ip.as_deref().map(peer).transpose()?;
    about.user = question.user_id.as_ref().map(as_text);
    add(&mut about);
    if let Some(platform) = request.incoming.peer_headers() {
        about = about.behind(platform);
    }
    // A question is the whole of its request, on any host.
    let about = Arrival {
        sight: Sight::ALL,
        ..Arrival::new(request.incoming, About::Another(about.into()))
    };
    if let Some(given) = &question.customer {
        let customer = Customer::from_json(&given.to_string())
            .map_err(|why| Problem::new(400, format!("`customer` is not valid: {why}.")))?;
        about.customer.get_or_init(|| Ok(Ok(customer.into())));
    }
    Ok((question, about))
}

fn read<'a>(request: &Arrival<'a>, json: &str) -> Result<(Question, Arrival<'a>), Problem> {
    let invalid = |error| Problem::new(400, format!("The body is not a valid question: {error}"));
    pose(request, from_json(json).map_err(invalid)?, &|_| {})
}

pub async fn check(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let question = body_text(on, request, LARGEST_QUESTION).await?;
    Ok(on.check(request.incoming, &question).await?.0)
}

impl Hosted<'_> {
    /// Answers a question as the route `check` does. With the answer comes a receipt for
    /// [`Self::settle`], so that nothing is kept for a caller who never settles.
    pub async fn check(self, asker: &dyn Incoming, json: &str) -> Result<(Reply, String), Problem> {
        self.await_live_rules().await;
        answer(self, &Arrival::new(asker, About::Itself), json).await
    }

    /// Replaces what the question was charged, under the rules that its receipt names. The caller may be
    /// about to exit, so this ends only once the ledger has answered.
    pub async fn settle(
        self,
        asker: &dyn Incoming,
        json: &str,
        receipt: &str,
        real: Tokens,
    ) -> Result<(), Problem> {
        let (_, about) = read(&Arrival::new(asker, About::Itself), json)?;
        let receipt: Receipt = serde_json::from_str(receipt).unwrap_or_default();
        let mut selected =
            self.select(&about, Purpose::Ask(&|rule| receipt.rate(rule).is_some())).await;
        self.state().limiter.amend(receipt, &mut selected, real, self.host.now());
        self.deliver_all().await;
        Ok(())
    }
}

/// If some rules settle, and no one cost was given for all, a receipt names only those.
fn receipt(decision: &Decision, is_cost_given: bool) -> String {
    let settles = |rule: &Rule| rule.cost.settle.is_some();
    let names_all = is_cost_given || !decision.checks().any(|(rule, ..)| settles(rule));
    serde_json::to_string(&decision.receipt(|rule| names_all || settles(rule))).unwrap_or_default()
}

async fn answer(
    on: Hosted<'_>,
    request: &Arrival<'_>,
    json: &str,
) -> Result<(Reply, String), Problem> {
    on.state().config.problem().map_or(Ok(()), Err)?;
    let (start, (question, about)) = (on.host.now(), read(request, json)?);
    let mut decision = on.decide_on(&about, Purpose::Check(question.cost.map(|cost| cost.0))).await;
    // A key that cannot be read is the caller's mistake. A 401 or 403 would read as if its token were wrong.
    let is_blocked =
        decision.checks().any(|(rule, _, it)| rule.refuses() && it.over() == Some(Reason::Blocked));
    if let Some(problem) = decision.rejection().filter(|it| it.status != 401 && !is_blocked) {
        return Err(problem.clone());
    }
    let (request_id, timestamp, now) = (
        question.request_id.as_ref().map(as_text),
        question.timestamp.as_ref().map(as_text),
        decision.at(),
    );
    let budget = decision.tightest(now);
    let reset = Timestamp::at_or_after(now + budget.map_or(Span::ZERO, |budget| budget.until_full));
    let refused = decision.worst().map(|(_, _, check)| check);
    let reason = refused.and_then(|check| check.over()).map(Reason::name);
    let unauthorized = decision.rejection().filter(|problem| problem.status == 401);
    let violated = decision.over(Action::Refuse).map(|(rule, ..)| &*rule.name);
    let headers = decision.headers(now).into_iter().map(|(name, value)| (name, value.into()));
    let (delay, degraded) = (decision.delay().as_secs(), decision.names_over(Action::Degrade));
    let fields = [
        ("allowed", Some(json!(decision.allowed()))),
        ("remaining", Some(json!(budget.map(|budget| budget.remaining)))),
        ("reset_time", Some(json!(reset.to_string()))),
        ("violated", Some(violated.collect())),
        ("headers", Some(object(headers))),
        ("reason", unauthorized.map(|_| "unauthorized").or(reason).map(Value::from)),
        ("detail", decision.rejection().map(|problem| json!(problem.detail))),
        ("retry_after", refused.and_then(Check::retry_after).map(Value::from)),
        ("delay", (decision.allowed() && delay > 0.0).then(|| json!(delay))),
        ("degraded", (!degraded.is_empty()).then(|| json!(degraded))),
    ];
    let answer = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let reply = Reply::json(&object(answer)).with_limits(&decision);

    let (request_id, timestamp) = (request_id.as_deref(), timestamp.as_deref());
    let asked = Subject { request_id, timestamp, ..Subject::default() };
    let State { telemetry, limiter, .. } = &mut *on.state();
    telemetry.record(limiter, &decision, &about, Some(asked), start, on.host);
    let receipt = receipt(&decision, question.cost.is_some());
    limiter.unobserved(&mut decision);
    Ok((reply, receipt))
}

pub async fn budget(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let headers = &on.rules().headers;
    if !headers.ietf && !headers.legacy {
        return Err(gate::not_found().into());
    }
    let given = |name, default: &str| parameter(on, request, name).unwrap_or(default.to_owned());
    let url = locate(&given("path", "/"), request)?;
    let method = given("method", "GET").parse::<Method>().map_err(|why| Problem::new(400, why))?;
    let about =
        Arrival::new(request.incoming, About::Elsewhere { method: method.to_string(), url });
    // These parts come from the question and not from the caller, so they could name anyone.
    let is_own = |rule: &Rule| {
        let is_asked =
            |part: &KeyPart| matches!(part, KeyPart::Path | KeyPart::Method | KeyPart::Host);
        rule.action != Action::Shadow
            && (rule.key.is_empty() || !rule.key.iter().all(is_asked))
            && !rule.key.iter().any(|part| {
                matches!(part, KeyPart::Param(_) | KeyPart::Query(_) | KeyPart::Body(_))
            })
    };
    let mut decision = on.select(&about, Purpose::Ask(&is_own)).await;
    decision.rejection().cloned().map_or(Ok(()), Err)?;
    let queries = on.state().limiter.begin_preview(&mut decision, Viewer::Client, on.host.now());
    let asked = on.ask_ledger(queries).await;
    on.state().limiter.finish_preview(&mut decision, &asked, Viewer::Client);
    let (now, mut budgets) = (decision.at(), Vec::new());
    for (rule, limit, check) in decision.checks().filter(|(.., check)| !check.is_exempt()) {
        let hash = rule.requests.then(|| check.client());
        let asked = if let Some(hash) = hash { request_of(on, hash).await } else { None };
        let fields = budget_fields(rule, limit, check, check.budget(now), now);
        budgets.push(object(fields.chain(rule.requests.then(|| ("request", asked.into())))));
    }
    Ok(Reply::json(&object([("budgets", budgets.into())])))
}

/// A client's latest request for more.
async fn request_of(on: Hosted<'_>, hash: ClientId) -> Option<Value> {
    on.about_overrides(ListRequests::Of { hash }, "").await.ok()?.first().map(requests::shown)
}

pub fn budget_fields(
    rule: &Rule,
    limit: &Limit,
    check: &Check,
    budget: Budget,
    now: Time,
) -> impl Iterator<Item = (&'static str, Value)> + use<> {
    let fields = [
        ("rule", json!(&*rule.name)),
        ("tier", json!(limit.tier.as_deref())),
        ("rate", json!(limit.size.rate().map(|rate| rate.frequency).map(|rate| rate.to_string()))),
        ("limit", json!(budget.burst)),
        ("remaining", json!(budget.whole_tokens())),
        ("reset_time", json!(Timestamp::at_or_after(now + budget.until_full).to_string())),
        ("retry_after", json!(check.retry_after())),
        ("reason", json!(check.over().map(Reason::name))),
    ];
    fields.into_iter().chain(limit.size.quota().map(|quota| ("quota", json!(quota.to_string()))))
}

/// A page that sends its API key to `budget` or `requests` must first be allowed to.
pub fn preflight(request: &Arrival) -> Routed {
    let asked = request.header("access-control-request-headers").unwrap_or("authorization");
    Ok(Reply::new(200, "text/plain", "")
        .with("Access-Control-Allow-Headers", asked)
        .with("Access-Control-Max-Age", "7200"))
}
