//! The responses that the Worker makes itself. None may be cached.

use crate::host;
use crate::incoming::Incoming;
use crate::isolate::{self, Isolate};
use rltbe_limiter::answer::{HEADER_NAMES, Problem};
use rltbe_limiter::rules::Request;
use rltbe_limiter::{Decision, Reason, Tokens};
use wasm_bindgen::JsValue;

pub const JSON: &str = "application/json";

pub struct Reply {
    status: u16,
    /// Each header as a line with its name and a line with its value.
    headers: String,
    body: String,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<String>) -> Self {
        Self { status, headers: String::with_capacity(128), body: body.into() }
            .with("Content-Type", content_type)
            .with("Cache-Control", "no-store")
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::new(200, JSON, value.to_string() + "\n")
    }

    /// `value` must hold no line break, as no header's value can. An empty one is left out, since
    /// an empty line starts the body.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.headers.extend([name, "\n", value, "\n"]);
        }
        self
    }

    pub fn with_limits(self, decision: &Decision) -> Self {
        let headers = decision.headers(decision.at());
        headers.iter().fold(self, |reply, (name, value)| reply.with(name, value))
    }

    /// Lets a page read the response, if `cors.origins` lists the page's origin.
    pub fn readable_by(self, request: &Incoming) -> Self {
        let rules = isolate::with(|isolate| isolate.limiter.rules().clone());
        if rules.cors.origins.is_empty() {
            return self;
        }
        let reply = self.with("Vary", "Origin");
        let granting = |origin| {
            Some((
                origin,
                rules
                    .cors
                    .origins
                    .iter()
                    .filter(|listed| listed.matches_lowered(origin))
                    .min_by_key(|listed| listed.as_str() == "*")?,
            ))
        };
        let Some((origin, listed)) = request.header("origin").and_then(granting) else {
            return reply;
        };
        let reply = reply
            .with("Access-Control-Allow-Origin", origin)
            .with("Access-Control-Expose-Headers", &HEADER_NAMES.join(", "));
        // With `*`, any site could otherwise read a visitor's budget by the visitor's cookies.
        if listed.as_str() == "*" {
            reply
        } else {
            reply.with("Access-Control-Allow-Credentials", "true")
        }
    }

    pub fn send(self) -> JsValue {
        host::reply(&self.draft())
    }

    fn draft(mut self) -> JsValue {
        self.headers.extend(["\n", &self.body]);
        host::draft(self.status, &self.headers)
    }
}

impl From<&Problem> for Reply {
    fn from(problem: &Problem) -> Self {
        Self::new(
            problem.status,
            "application/problem+json",
            serde_json::to_string(problem).unwrap_or_default() + "\n",
        )
    }
}

pub fn problem(request: &Incoming, problem: &Problem) -> JsValue {
    Reply::from(problem).readable_by(request).send()
}

/// A flood gets the same refusal again and again, and making one costs more than deciding it.
#[derive(Default)]
pub struct LastRefusal {
    limits: String,
    causes: Vec<(usize, Option<Reason>, Tokens)>,
    origin: Option<String>,
    draft: Option<JsValue>,
}

/// The response to a request that `decision` refuses.
pub fn refusal(request: &Incoming, decision: &Decision) -> Option<JsValue> {
    let rules = decision.rules().filter(|_| !decision.allowed())?;
    if let Some(rejection) = decision.rejection() {
        return Some(problem(request, rejection));
    }
    let mut limits = String::with_capacity(256);
    decision.write_headers(decision.at(), &mut limits);
    let causes = || decision.checks().map(|(_, _, check)| (check.limit, check.over, check.cost));
    let origin = if rules.cors.origins.is_empty() { None } else { request.header("origin") };

    let repeated = isolate::with(|Isolate { last_refusal: last, .. }| {
        let is_same = last.limits == limits
            && last.origin.as_deref() == origin
            && last.causes.iter().copied().eq(causes());
        last.draft.as_ref().filter(|_| is_same).map(host::reply)
    });
    repeated.or_else(|| {
        let draft =
            Reply::from(decision.refusal()?).readable_by(request).with_limits(decision).draft();
        let response = host::reply(&draft);
        let last = LastRefusal {
            limits,
            causes: causes().collect(),
            origin: origin.map(str::to_owned),
            draft: Some(draft),
        };
        isolate::with(|isolate| {
            // The rules may have changed while the ledger was asked.
            if std::ptr::eq(rules, &**isolate.limiter.rules()) {
                isolate.last_refusal = last;
            }
        });
        Some(response)
    })
}
