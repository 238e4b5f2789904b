//! Questions about a request that is not being proxied: `budget`, `check` and `lookup`.

use super::{Routed, body_text};
use crate::host::{self, Scope};
use crate::incoming::Incoming;
use crate::reply::Reply;
use crate::{admit, isolate, ledger};
use rltbe_limiter::answer::{Problem, Timestamp};
use rltbe_limiter::rules::file::{Action, Rule};
use rltbe_limiter::rules::value::{Amount, HeaderName, Method, Named};
use rltbe_limiter::rules::{Described, Facts, KeyPart, Request, from_json, parse_address};
use rltbe_limiter::telemetry::{Subject, hex};
use rltbe_limiter::{Check, Decision, Span};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const LARGEST_QUESTION: usize = 32 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    endpoint: String,
    request_id: Option<Value>,
    user_id: Option<Value>,
    timestamp: Option<Value>,
    ip: Option<String>,
    method: Option<Method>,
    #[serde(default)]
    headers: Named<HeaderName, String>,
    cost: Option<Amount>,
}

fn object(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let mut object = Map::new();
    object.extend(fields.into_iter().map(|(name, value)| (name.to_owned(), value)));
    object.into()
}

/// Ids and times come as text from some services and as numbers from others.
fn as_text(value: &Option<Value>) -> Option<String> {
    value.as_ref().map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

/// A path is taken to be on the host that was asked.
fn locate(endpoint: &str, request: &Incoming) -> Result<String, Problem> {
    match endpoint {
        path if path.starts_with('/') => {
            Ok(format!("https://{}{path}", request.target().authority))
        }
        url if url.starts_with("https://") || url.starts_with("http://") => Ok(url.to_owned()),
        _ => Err(Problem::new(400, "Give a path that starts with /, or a whole URL.")),
    }
}

/// Reads the question, and makes `request` stand for the request that it is about.
async fn pose(request: &mut Incoming) -> Result<Question, Problem> {
    let text = body_text(request, LARGEST_QUESTION).await?;
    let question: Question = from_json(&text)
        .map_err(|error| Problem::new(400, format!("The body is not a valid question: {error}")))?;
    let mut about = Described::new(
        question.method.as_deref().unwrap_or("GET"),
        &locate(&question.endpoint, request)?,
    );
    about = question.headers.0.iter().fold(about, |about, (name, value)| about.with(name, value));
    if let Some(ip) = &question.ip {
        about = about.from(
            &parse_address(ip)
                .ok_or_else(|| Problem::new(400, "`ip` is not an address."))?
                .to_string(),
        );
    }
    request.describe(Described { user: as_text(&question.user_id), ..about });
    Ok(question)
}

/// A question whose key cannot be read is the caller's mistake.
async fn select(
    request: &Incoming,
    scope: &Scope,
    wanted: &dyn Fn(&Rule) -> bool,
) -> Result<Decision, Reply> {
    let decision = admit::select(request, scope, wanted).await;
    decision.rejection().map(Reply::from).map_or(Ok(decision), Err)
}

pub async fn check(request: &mut Incoming, scope: &Scope) -> Routed {
    let start = host::now();
    let question = pose(request).await?;
    let mut decision = select(request, scope, &|_| true).await?;
    question.cost.inspect(|cost| decision.set_cost(cost.0));
    admit::decide(&mut decision, scope).await;
    let (request_id, timestamp, now) =
        (as_text(&question.request_id), as_text(&question.timestamp), decision.at());
    let budget = decision.tightest(now);
    let reset = Timestamp::at_or_after(now + budget.map_or(Span::ZERO, |budget| budget.until_full));
    let refused = decision.worst().map(|(_, _, check)| check);
    let (delay, degraded) = (decision.delay().as_secs(), decision.degraded());
    let fields = [
        ("allowed", Some(json!(decision.allowed()))),
        ("remaining", Some(json!(budget.map(|budget| budget.remaining)))),
        ("reset_time", Some(json!(reset.to_string()))),
        ("reason", refused.and_then(|check| check.over).map(|reason| json!(reason.name()))),
        ("retry_after", refused.and_then(Check::retry_after).map(Value::from)),
        ("delay", (decision.allowed() && delay > 0.0).then(|| json!(delay))),
        ("degraded", (!degraded.is_empty()).then(|| json!(degraded))),
    ];
    let answer = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let reply = Reply::json(&object(answer)).with_limits(&decision);

    isolate::with(|isolate| {
        let asked = Subject {
            request_id: request_id.as_deref(),
            timestamp: timestamp.as_deref(),
            address: None,
        };
        isolate.telemetry.record(&decision, request, Some(asked), start);
        // No response will come, so reservations stand and no slot is held.
        isolate.limiter.ended(&mut decision, None, now);
    });
    Ok(reply)
}

pub async fn budget(request: &mut Incoming, scope: &Scope) -> Routed {
    let rules = isolate::with(|isolate| isolate.limiter.rules().clone());
    let given = |name, default: &str| {
        Facts::new(request, &rules).query(name).next().map_or(default.to_owned(), String::from)
    };
    let (path, method) = (given("path", "/"), given("method", "GET"));
    (request.url, request.method) = (
        locate(&path, request)?,
        method.parse::<Method>().map_err(|why| Problem::new(400, why))?.to_string(),
    );
    // These parts come from the question and not from the caller, so they could name anyone.
    let is_own = |rule: &Rule| {
        rule.action != Action::Shadow
            && !rule.key.iter().any(|part| {
                matches!(part, KeyPart::Param(_) | KeyPart::Query(_) | KeyPart::Body(_))
            })
    };
    let decision = select(request, scope, &is_own).await?;
    Ok(budgets(decision, scope, false).await)
}

/// A page that sends its API key to `budget` must first be allowed to.
pub fn preflight(request: &Incoming) -> Reply {
    let asked = request.header("access-control-request-headers").unwrap_or("authorization");
    Reply::new(200, "text/plain", "")
        .with("Access-Control-Allow-Headers", asked)
        .with("Access-Control-Max-Age", "7200")
}

pub async fn lookup(request: &mut Incoming, scope: &Scope) -> Routed {
    pose(request).await?;
    let decision = select(request, scope, &|_| true).await?;
    Ok(budgets(decision, scope, true).await)
}

async fn budgets(mut decision: Decision, scope: &Scope, with_keys: bool) -> Reply {
    let looks = isolate::with(|isolate| {
        isolate.limiter.judge(&mut decision, host::now());
        isolate.limiter.looks(&decision)
    });
    decision.show(&ledger::ask(scope, looks).await);
    let now = decision.at();
    let budgets = decision.checks().map(|(rule, limit, check)| {
        let budget = check.budget(rule, limit, now);
        let fields = [
            ("rule", json!(&*rule.name)),
            ("tier", json!(limit.tier.as_deref())),
            ("rate", json!(limit.frequency.map(|rate| rate.to_string()))),
            ("limit", json!(budget.burst)),
            ("remaining", json!(budget.whole_tokens())),
            ("reset_time", json!(Timestamp::at_or_after(now + budget.until_full).to_string())),
            ("retry_after", json!(check.retry_after())),
            ("reason", json!(check.over.map(|reason| reason.name()))),
        ];
        object(fields.into_iter().chain(with_keys.then(|| ("key", json!(hex(check.digest))))))
    });
    Reply::json(&json!({ "budgets": budgets.collect::<Value>() }))
}
