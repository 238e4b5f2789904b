//! The fetch handler: hands a request to its service, and the service's step to JavaScript.

use crate::decision::new_decision;
use crate::incoming::{Fetched, Handed};
use crate::platform::{self, Context};
use crate::services::{Scope, respond};
use crate::ticket::Ticket;
use rltbe_service::limiter::Span;
use rltbe_service::meter::llm::Splice;
use rltbe_service::{Forward, Mounted, Reader, Step, Unfinished};
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;

/// Makes what JavaScript gets for a request that may pass.
type MakePermit = fn(&mut Forward, &Scope) -> JsValue;

/// Returns a draft for `reply`, a permit, or a promise of either. `permit_at_once` makes the permit of a request that
/// has not had to wait.
pub fn admit(handed: Handed, facts: &str, scope: Scope, permit_at_once: MakePermit) -> JsValue {
    #[cfg(feature = "trap")]
    if let Some(when) = crate::trap::asked_for(facts) {
        return start(&scope.host.ctx, Box::pin(crate::trap::trap(handed.native, when.to_owned())));
    }
    let request = Fetched::new(&handed, facts);
    match scope.on().begin(&request) {
        Ok(step) => hand_over(step, &scope, permit_at_once),
        Err(unfinished) => {
            let scope = scope.for_later();
            let ctx = scope.host.ctx.clone();
            start(&ctx, Box::pin(finish(handed, facts.to_owned(), scope, unfinished)))
        }
    }
}

async fn finish(handed: Handed, facts: String, scope: Scope, unfinished: Unfinished) -> JsValue {
    let request = Fetched::new(&handed, &facts);
    let step = scope.on().finish(&request, unfinished).await;
    hand_over(step, &scope, new_permit)
}

/// Gives the result, or a promise of it. Work that waits for nothing never pays for a promise.
pub fn start(ctx: &Context, mut work: Pin<Box<dyn Future<Output = JsValue>>>) -> JsValue {
    if let Poll::Ready(step) = work.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
        return step;
    }
    let promise = future_to_promise(async { Ok(work.await) });
    // If the client leaves, the work must still end, or its memory and reservations would stay.
    let _ = ctx.wait_until(&promise);
    promise.into()
}

fn hand_over(step: Step, scope: &Scope, make_permit: MakePermit) -> JsValue {
    scope.start_jobs();
    match step {
        Step::Answer(reply) => respond(reply),
        Step::Forward(mut forward) => {
            let permit = make_permit(&mut forward, scope);
            scope.on().recycle(forward);
            permit
        }
    }
}

/// A permit for `relay`, as an object.
pub fn new_permit(forward: &mut Forward, scope: &Scope) -> JsValue {
    let Forward { delay, request, response, unreached, drops_body, splice, ticket, mounted } =
        forward;
    let Reader { is_authorized, may_be_anyone, .. } = response.reader;
    let limits = scope.host.limiter.memo.list_of(response);
    let permit = platform::new_permit(&limits, is_authorized, may_be_anyone);
    if let Some(Mounted { view, applied }) = mounted.take() {
        permit.set_decision(&new_decision(view, &limits));
        permit.set_applied(&applied.0);
    }
    if *delay > Span::ZERO {
        permit.set_delay(delay.as_millis().floor());
    }
    if !request.is_empty() {
        permit.set_request(request.as_lines());
    }
    if !unreached.is_empty() {
        permit.set_unreached(unreached.as_lines());
    }
    if *drops_body {
        permit.set_drops_body(true);
    }
    if let Some(ticket) = ticket.take() {
        permit.set_ticket(Ticket::new(ticket, scope.for_later()).into());
    }
    if let Some(Splice { range, text }) = splice {
        platform::add_splice(&permit, range.start, range.end, text);
    }
    permit.into()
}
