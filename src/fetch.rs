//! The fetch handler: hands a request to its service, and the service's step to JavaScript.

use crate::incoming::Fetched;
use crate::platform::{self, Context};
use crate::services::{Scope, respond};
use crate::ticket::Ticket;
use rltbe_service::limiter::Span;
use rltbe_service::meter::llm::Splice;
use rltbe_service::{Forward, LimitHeaders, Step};
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;

/// Returns a draft for `reply`, a pass for `relay`, or a promise of either.
pub fn begin(request: Fetched, scope: Scope) -> JsValue {
    start(&scope.host.ctx.clone(), Box::pin(admit(request, scope)))
}

/// Gives the result, or a promise of it. Most work waits for nothing, and so never pays for a promise.
pub fn start(ctx: &Context, mut work: Pin<Box<dyn Future<Output = JsValue>>>) -> JsValue {
    if let Poll::Ready(step) = work.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
        return step;
    }
    let promise = future_to_promise(async { Ok(work.await) });
    // If the client leaves, the work must still end, or its memory and reservations would stay.
    let _ = ctx.wait_until(&promise);
    promise.into()
}

async fn admit(request: Fetched, scope: Scope) -> JsValue {
    #[cfg(trap_on_request)]
    trap_if_asked(&request).await;
    let step = scope.on().admit(&request).await;
    scope.start_jobs(Some(&request));
    match step {
        Step::Answer(reply) => respond(reply),
        Step::Forward(forward) => pass(forward, scope),
    }
}

fn pass(forward: Forward, scope: Scope) -> JsValue {
    let Forward { delay, request, response, unreached, drops_body, splice, ticket } = forward;
    let LimitHeaders { headers, reader } = response;
    let pass = platform::new_pass(headers.as_lines(), reader.is_authorized, reader.may_be_anyone);
    if delay > Span::ZERO {
        pass.set_delay(delay.as_millis().floor());
    }
    if !request.is_empty() {
        pass.set_request(request.as_lines());
    }
    if !unreached.is_empty() {
        pass.set_unreached(unreached.as_lines());
    }
    if drops_body {
        pass.set_drops_body(true);
    }
    if let Some(ticket) = ticket {
        pass.set_ticket(Ticket::new(ticket, scope).into());
    }
    if let Some(Splice { range, text }) = splice {
        platform::add_splice(&pass, range.start, range.end, &text);
    }
    pass.into()
}

/// For the tests of the fallback, in a build that is never shipped.
#[cfg(trap_on_request)]
async fn trap_if_asked(request: &dyn rltbe_service::Incoming) {
    let mut head = rltbe_service::rules::Request::default();
    request.read_head(&mut head);
    let Some(when) = head.header("x-trap") else { return };
    if when == "after-reading" {
        let _ = request.read_body(1 << 16, Span::secs(20.0)).await;
    }
    core::arch::wasm32::unreachable()
}
