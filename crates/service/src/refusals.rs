//! The reply to a request that is refused. A flood gets the same one again and again, and making it costs
//! more than deciding it, so the last is kept.

use crate::pages::{self, Visit};
use crate::reply::page_of;
use crate::{Reply, grpc};
use rltbe_limiter::answer::{HeaderValues, Problem};
use rltbe_limiter::rules::{Request, Rules};
use rltbe_limiter::{Decision, Reason, Tokens};
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Default)]
pub struct Refusals {
    last: RefCell<Option<Last>>,
    /// Kept for its buffers.
    limits: RefCell<HeaderValues>,
}

/// A reply, with all that it was made from.
struct Last {
    limits: HeaderValues,
    /// For each check: its limit, why it is over, and its cost.
    causes: Vec<(usize, Option<Reason>, Tokens)>,
    page: Option<String>,
    visit: Option<Visit>,
    reply: Rc<Reply>,
}

impl Refusals {
    /// For when the rules change.
    pub fn forget(&self) {
        self.last.take();
    }

    /// `None` if the request is allowed. `rules` are those in force now.
    pub fn reply(
        &self,
        decision: &Decision,
        request: &Request,
        rules: &Rules,
    ) -> Option<Rc<Reply>> {
        if decision.allowed() {
            return None;
        }
        // The rules may have changed while the ledger was asked.
        let is_current = decision.rules().is_some_and(|its| std::ptr::eq(its, rules));
        let is_usual = decision.rejection().is_none()
            && !decision.has_own_limits()
            && grpc::content_type(request).is_none();
        let visit = pages::prefers_html(request).then(|| Visit::new(request, decision.challenge()));
        if !is_usual || !is_current {
            return new_reply(decision, request, visit.as_ref(), rules);
        }
        let mut limits = self.limits.borrow_mut();
        limits.read(decision, decision.at());
        let causes = || decision.checks().map(|(.., it)| (it.limit, it.over(), it.cost()));
        let page = page_of(request, rules);
        let mut last = self.last.borrow_mut();
        if let Some(last) = &*last
            && last.limits == *limits
            && last.page.as_deref() == page
            && last.visit == visit
            && last.causes.iter().copied().eq(causes())
        {
            return Some(last.reply.clone());
        }
        let reply = new_reply(decision, request, visit.as_ref(), rules)?;
        let page = page.map(str::to_owned);
        *last = Some(Last {
            limits: limits.clone(),
            causes: causes().collect(),
            page,
            visit,
            reply: reply.clone(),
        });
        Some(reply)
    }
}

/// For a request that the limiter turns away with no decision.
pub fn unjudged(problem: Problem, request: &Request, rules: &Rules) -> Reply {
    if pages::prefers_html(request) {
        return pages::plain(&problem, problem.retry_after(), &Visit::new(request, None));
    }
    Reply::from(problem).readable_by(request, rules)
}

/// `visit` is given for a client that prefers HTML.
fn new_reply(
    decision: &Decision,
    request: &Request,
    visit: Option<&Visit>,
    rules: &Rules,
) -> Option<Rc<Reply>> {
    let problem = decision.refusal()?;
    let grpc_type = grpc::content_type(request);
    let reply = match (grpc_type, visit) {
        (Some(content_type), _) => grpc::refusal(&problem, content_type, request.via),
        (None, Some(visit)) => for_browser(&problem, decision, visit),
        (None, None) => Reply::refusal(&problem, decision.form(&problem)),
    };
    let reply = reply.readable_by(request, rules);
    let reply = match decision.rejection().and_then(Problem::retry_after) {
        Some(secs) => reply.with("Retry-After", &secs.to_string()),
        None => reply.with_limits(decision),
    };
    Some(Rc::new(if grpc_type.is_some() { grpc::finish(reply) } else { reply }))
}

fn for_browser(problem: &Problem, decision: &Decision, visit: &Visit) -> Reply {
    let wait = decision.retry_after();
    let turnstile = decision.rules().and_then(|rules| rules.turnstile.as_ref());
    if let Some((wanted, turnstile)) = visit.challenge.as_ref().zip(turnstile) {
        return pages::challenge(problem, wait, visit, wanted, turnstile);
    }
    match decision.page(problem) {
        Some(page) => Reply::refusal(problem, Some(page)),
        None => pages::plain(problem, wait, visit).asking_for_credential(problem),
    }
}
