//! The responses that the service makes itself. None may be cached.

use crate::Edits;
use rltbe_limiter::Decision;
use rltbe_limiter::answer::write_headers;
use rltbe_limiter::answer::{Form, HEADER_NAMES, Problem};
use rltbe_limiter::rules::{Request, Rules};

pub const JSON: &str = "application/json";

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Edits,
    pub body: String,
}

impl Reply {
    pub fn new(status: u16, content_type: &str, body: impl Into<String>) -> Self {
        Self { status, headers: Edits::with_capacity(640), body: body.into() }
            .with("Content-Type", content_type)
            .with("Cache-Control", "no-store")
    }

    pub(crate) fn refusal(problem: &Problem, form: Option<Form>) -> Self {
        let Form { content_type, body, headers } = form.unwrap_or_else(|| Form {
            content_type: "application/problem+json".to_owned(),
            body: serde_json::to_string(problem).unwrap_or_default() + "\n",
            headers: Vec::new(),
        });
        let reply = Self::new(problem.status, &content_type, body).asking_for_credential(problem);
        headers.iter().fold(reply, |reply, (name, value)| reply.with(name, value))
    }

    /// Says how to authenticate, if the problem is that the client has not.
    pub(crate) fn asking_for_credential(self, problem: &Problem) -> Self {
        let lacks_credential = problem.status == 401 && problem.violated.is_empty();
        if lacks_credential { self.with("WWW-Authenticate", "Bearer") } else { self }
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::new(200, JSON, value.to_string() + "\n")
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.set(name, value);
        self
    }

    pub(crate) fn with_limits(mut self, decision: &Decision) -> Self {
        write_headers(decision, decision.at(), &mut |name, value| {
            self.headers.set_own(name, value)
        });
        self
    }

    /// Lets a page read the response, if `cors.origins` lists the page's origin.
    pub(crate) fn readable_by(mut self, request: &Request, rules: &Rules) -> Self {
        if rules.cors.origins.is_empty() {
            return self;
        }
        let grant = cors_grant(request, rules);
        for (name, value) in grant.iter() {
            self.headers.set_own(name, value);
        }
        self.headers.set_own("Vary", "Origin");
        if !grant.is_empty() {
            self.headers.set_own("Access-Control-Expose-Headers", &HEADER_NAMES.join(", "));
        }
        self
    }
}

/// The origin of the page that sent a request, if the rules care.
#[inline]
pub fn page_of<'a>(request: &'a Request, rules: &Rules) -> Option<&'a str> {
    if rules.cors.origins.is_empty() { None } else { request.header("origin") }
}

/// The headers that let the request's page read a response. There are none unless `cors.origins` lists it.
#[inline]
pub fn cors_grant(request: &Request, rules: &Rules) -> Edits {
    let mut grant = Edits::default();
    let Some(page) = page_of(request, rules) else { return grant };
    let granting = rules.cors.origins.iter().filter(|listed| listed.matches_lowered(page));
    if let Some(listed) = granting.min_by_key(|listed| listed.as_str() == "*") {
        grant.set("Access-Control-Allow-Origin", page);
        // With `*`, any site could otherwise read a visitor's budget by the visitor's cookies.
        if listed.as_str() != "*" {
            grant.set("Access-Control-Allow-Credentials", "true");
        }
    }
    grant
}

impl From<Problem> for Reply {
    fn from(problem: Problem) -> Self {
        Self::refusal(&problem, None)
    }
}
