//! R-LTBE, a rate limiter for Cloudflare Workers that decides without waiting for a store.
//!
//! [`limit`] puts it in front of the handler of your own Worker. The feature `proxy` builds the
//! ready-made Worker instead, which forwards to an origin.
//!
//! A request reads top to bottom in `admit`: facts (`incoming`), match and decide (the crate
//! `rltbe-limiter`), forward (`js/relay.js`) or refuse (`reply`), settle (`ticket`).

mod admit;
mod chores;
mod config;
mod head_count;
mod host;
mod incoming;
mod isolate;
mod jwt;
mod ledger;
mod live;
mod log;
#[cfg(feature = "proxy")]
mod proxy;
mod reply;
mod routes;
mod telemetry;
mod ticket;

pub use ledger::Ledger;

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};
use worker::web_sys::{Request, Response};
use worker::{Context, Env};

/// Runs `handler` if `rules`, the JSON text of a rules file, allow the request, and adds the limit
/// headers to its response. Otherwise answers with the refusal. Bindings and the routes under
/// `/.rltbe/` work as they do in the ready-made Worker.
///
/// An isolate has one limiter, so give every call the same `rules`. If they are invalid, every
/// request gets a 500 that says why.
pub async fn limit<F>(
    rules: &'static str,
    request: Request,
    env: &Env,
    ctx: &Context,
    handler: impl FnOnce(worker::Request) -> F + 'static,
) -> worker::Result<Response>
where
    F: Future<Output = worker::Result<worker::Response>> + 'static,
{
    let scope = host::Scope {
        env: env.clone().unchecked_into(),
        ctx: JsValue::from(ctx.as_ref()).unchecked_into(),
    };
    let incoming = incoming::Incoming::new(
        JsValue::from(&request).unchecked_into(),
        request.method(),
        request.url(),
    );
    let step = admit::begin(rules, incoming, scope.clone());
    let send = Closure::once(|request: Request| {
        future_to_promise(async { Ok(Response::from(handler(request.into()).await?).into()) })
    });
    Ok(JsFuture::from(host::guard(&step, &request, &scope.ctx, send.as_ref()))
        .await?
        .unchecked_into())
}
