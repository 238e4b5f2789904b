//! The responses that the Worker makes itself. None may be cached.

use crate::incoming::Incoming;
use crate::{host, isolate};
use rltbe_limiter::answer::{HEADER_NAMES, Problem};
use rltbe_limiter::rules::Request;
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

    /// `value` must hold no line break, as no header's value can.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.extend([name, "\n", value, "\n"]);
        self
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

    /// `limits` is what `Decision::write_headers` wrote, or nothing.
    pub fn send(mut self, limits: &str) -> JsValue {
        for (name, value) in
            HEADER_NAMES.iter().zip(limits.split('\n')).filter(|(_, value)| !value.is_empty())
        {
            self = self.with(name, value);
        }
        self.headers.extend(["\n", &self.body]);
        host::reply(self.status, &self.headers)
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

pub fn problem(request: &Incoming, problem: &Problem, limits: &str) -> JsValue {
    Reply::from(problem).readable_by(request).send(limits)
}
