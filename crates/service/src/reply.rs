//! The responses that the service makes itself. None may be cached.

use crate::{Edit, Edits, Incoming, State};
use rltbe_limiter::answer::write_headers;
use rltbe_limiter::answer::{Form, HEADER_NAMES, Problem};
use rltbe_limiter::rules::Rules;
use rltbe_limiter::{Decision, Reason, Tokens};
use std::rc::Rc;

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

    fn refusal(problem: &Problem, form: Option<Form>) -> Self {
        let Form { content_type, body, headers } = form.unwrap_or_else(|| Form {
            content_type: "application/problem+json".to_owned(),
            body: serde_json::to_string(problem).unwrap_or_default() + "\n",
            headers: Vec::new(),
        });
        let mut reply = Self::new(problem.status, &content_type, body);
        if problem.status == 401 && problem.violated.is_empty() {
            reply = reply.with("WWW-Authenticate", "Bearer");
        }
        headers.iter().fold(reply, |reply, (name, value)| reply.with(name, value))
    }

    pub fn json(value: &serde_json::Value) -> Self {
        Self::new(200, JSON, value.to_string() + "\n")
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push(Edit::Set, name, value);
        self
    }

    pub fn with_limits(mut self, decision: &Decision) -> Self {
        let mut set = |name, value: &str| self.headers.push(Edit::Set, name, value);
        write_headers(decision, decision.at(), &mut set);
        self
    }

    /// Lets a page read the response, if `cors.origins` lists the page's origin.
    pub fn readable_by(self, request: &dyn Incoming, rules: &Rules) -> Self {
        if rules.cors.origins.is_empty() {
            return self;
        }
        let grant = cors_grant(request, rules);
        let reply = grant.iter().fold(self, |reply, (_, name, value)| reply.with(name, value));
        let reply = reply.with("Vary", "Origin");
        if grant.is_empty() {
            return reply;
        }
        reply.with("Access-Control-Expose-Headers", &HEADER_NAMES.join(", "))
    }
}

/// The headers that let the request's page read a response. There are none unless `cors.origins` lists it.
#[inline]
pub fn cors_grant(request: &dyn Incoming, rules: &Rules) -> Edits {
    let (mut grant, origins) = (Edits::default(), &rules.cors.origins);
    let page = if origins.is_empty() { None } else { request.header("origin") };
    let Some(page) = page else { return grant };
    let granting = origins.iter().filter(|listed| listed.matches_lowered(page));
    if let Some(listed) = granting.min_by_key(|listed| listed.as_str() == "*") {
        grant.push(Edit::Set, "Access-Control-Allow-Origin", page);
        // With `*`, any site could otherwise read a visitor's budget by the visitor's cookies.
        if listed.as_str() != "*" {
            grant.push(Edit::Set, "Access-Control-Allow-Credentials", "true");
        }
    }
    grant
}

impl From<Problem> for Reply {
    fn from(problem: Problem) -> Self {
        Self::refusal(&problem, None)
    }
}

/// A flood gets the same refusal again and again, and making one costs more than deciding it.
pub struct LastRefusal {
    limits: String,
    causes: Vec<(usize, Option<Reason>, Tokens)>,
    origin: Option<String>,
    reply: Rc<Reply>,
}

impl State {
    /// The response to a request, if `decision` refuses it.
    pub fn refusal(&mut self, request: &dyn Incoming, decision: &Decision) -> Option<Rc<Reply>> {
        let rules = decision.rules().filter(|_| !decision.allowed())?;
        let make = || {
            let problem = decision.refusal()?;
            let reply = Reply::refusal(&problem, decision.form(&problem));
            let reply = reply.readable_by(request, self.limiter.rules());
            Some(Rc::new(match decision.rejection().and_then(Problem::retry_after) {
                Some(secs) => reply.with("Retry-After", &secs.to_string()),
                None => reply.with_limits(decision),
            }))
        };
        // The rules may have changed while the ledger was asked.
        let is_current = std::ptr::eq(rules, &**self.limiter.rules());
        if decision.rejection().is_some() || decision.has_own_limits() || !is_current {
            return make();
        }
        let mut limits = String::with_capacity(256);
        write_headers(decision, decision.at(), &mut |_, value| limits.extend([value, "\n"]));
        let causes =
            || decision.checks().map(|(_, _, check)| (check.limit, check.over(), check.cost()));
        let origin = if rules.cors.origins.is_empty() { None } else { request.header("origin") };
        let is_same = |last: &LastRefusal| {
            last.limits == limits
                && last.origin.as_deref() == origin
                && last.causes.iter().copied().eq(causes())
        };
        if !self.last_refusal.as_ref().is_some_and(is_same) {
            let (causes, origin) = (causes().collect(), origin.map(str::to_owned));
            self.last_refusal = Some(LastRefusal { limits, causes, origin, reply: make()? });
        }
        self.last_refusal.as_ref().map(|last| last.reply.clone())
    }
}
