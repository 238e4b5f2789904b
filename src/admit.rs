//! The way of a request: match, decide, then pass or refuse.

use crate::host::{self, Scope};
use crate::incoming::Incoming;
use crate::{chores, isolate, jwt, ledger, reply, routes};
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Fault, MAX_BODY_BYTES, OWN_ROUTES, Request};
use rltbe_limiter::{Decision, Span, Time};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;

/// Starts on a request, and returns a `Response`, a pass for `relay`, or a promise of either.
///
/// Most requests wait for nothing, and so never pay for a promise.
pub fn begin(built_in: &'static str, request: Incoming, scope: Scope) -> JsValue {
    let ctx = scope.ctx.clone();
    let mut work: Pin<Box<dyn Future<Output = JsValue>>> =
        Box::pin(admit(built_in, request, scope));
    if let Poll::Ready(step) = work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return step;
    }
    let promise = future_to_promise(async { Ok(work.await) });
    // If the client leaves, the work must still end, or its memory and reservations would stay.
    let _ = ctx.wait_until(&promise);
    promise.into()
}

async fn admit(built_in: &'static str, mut request: Incoming, scope: Scope) -> JsValue {
    let now = host::now();
    // A route may make the request stand for another, on any host.
    let mut own_url = None;
    let step = match isolate::with(|isolate| isolate.configure(built_in, &scope)) {
        Err(problem) => reply::problem(&request, &problem),
        Ok(()) if request.target().path.starts_with(OWN_ROUTES) => {
            own_url = Some(request.url.clone());
            Box::pin(routes::serve(&mut request, &scope)).await
        }
        Ok(()) => limit(&request, &scope, now).await,
    };
    chores::start(&scope, Some(own_url.as_ref().unwrap_or(&request.url)), now);
    step
}

async fn limit(request: &Incoming, scope: &Scope, start: Time) -> JsValue {
    #[cfg(trap_on_request)]
    trap_if_asked(request).await;
    let mut decision = select(request, scope, &|_| true).await;
    decide(&mut decision, scope).await;
    let traceparent =
        isolate::with(|isolate| isolate.telemetry.record(&decision, request, None, start));

    if let Some(refusal) = reply::refusal(request, &decision) {
        isolate::with(|isolate| isolate.spare = decision);
        return refusal;
    }
    // The lines of a pass are listed in js/relay.js.
    let (mut lines, delay) = (String::with_capacity(256), decision.delay());
    lines.extend([&decision.degraded(), "\n", traceparent.as_deref().unwrap_or_default(), "\n"]);
    if delay > Span::ZERO {
        lines += &(delay.as_millis() as u64).to_string();
    }
    lines.push('\n');
    decision.write_headers(decision.at() + delay, &mut lines);
    if decision.awaits_response() {
        let ticket = isolate::with(|isolate| isolate.tickets.issue(decision, scope));
        return host::ticketed(&lines, ticket);
    }
    isolate::with(|isolate| isolate.spare = decision);
    lines.into()
}

/// Finds the limits that apply. The token is verified and the body read only if a rule asks.
pub async fn select(request: &Incoming, scope: &Scope, wanted: &dyn Fn(&Rule) -> bool) -> Decision {
    let mut decision = isolate::with(|isolate| std::mem::take(&mut isolate.spare));
    loop {
        match isolate::with(|isolate| isolate.limiter.select_among(request, &mut decision, wanted))
        {
            Err(Fault::NeedsBody) => _ = Box::pin(request.read_body(MAX_BODY_BYTES)).await,
            Err(Fault::NeedsClaims) => Box::pin(jwt::verify(request, scope)).await,
            _ => return decision,
        }
    }
}

/// Only an `exact` rule makes this wait.
pub async fn decide(decision: &mut Decision, scope: &Scope) {
    let now = host::now();
    isolate::with(|isolate| {
        isolate.expire_tickets(now);
        isolate.limiter.reserve(decision, now);
    });
    if decision.has_questions() {
        let answers = Box::pin(ledger::ask(scope, decision.questions())).await;
        isolate::with(|isolate| isolate.limiter.conclude(decision, &answers, host::now()));
    }
}

/// For the tests of the fallback, in a build that is never shipped.
#[cfg(trap_on_request)]
async fn trap_if_asked(request: &Incoming) {
    let Some(when) = request.header("x-trap") else { return };
    if when == "after-reading" {
        let _ = request.read_body(MAX_BODY_BYTES).await;
    }
    isolate::with(|_| core::arch::wasm32::unreachable())
}
