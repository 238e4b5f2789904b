//! gRPC, in which a call fails with a 200 that has headers and no body.

use crate::Reply;
use crate::edits::escaped;
use rltbe_limiter::ResponseHead;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Request, Via};

const TYPE: &str = "application/grpc";

const OK: &str = "0";
const INVALID_ARGUMENT: &str = "3";
const NOT_FOUND: &str = "5";
const PERMISSION_DENIED: &str = "7";
const RESOURCE_EXHAUSTED: &str = "8";
const UNAVAILABLE: &str = "14";
const UNAUTHENTICATED: &str = "16";
/// Cancelled, already exists, failed precondition, aborted, and out of range.
const CALLERS_MISTAKES: [&str; 5] = ["1", "6", "9", "10", "11"];
/// In place of a wait, this tells a client not to try again.
const NEVER: &str = "-1";

/// The request's type, if it is a call of gRPC or of gRPC-Web.
#[inline]
pub fn content_type(request: &Request) -> Option<&str> {
    request
        .header("content-type")
        .filter(|kind| kind.starts_with(TYPE) && request.method() == "POST")
}

/// The status by which the rules go. A call that has failed, perhaps at another limiter, is no success.
pub fn status_of(head: &ResponseHead) -> u16 {
    let is_grpc = || (head.header)("content-type").is_some_and(|kind| kind.starts_with(TYPE));
    if head.status != 200 || !is_grpc() {
        return head.status;
    }
    match (head.header)("grpc-status").as_deref() {
        None | Some(OK) => 200,
        Some(INVALID_ARGUMENT) => 400,
        Some(UNAUTHENTICATED) => 401,
        Some(PERMISSION_DENIED) => 403,
        Some(NOT_FOUND) => 404,
        Some(RESOURCE_EXHAUSTED) => 429,
        Some(UNAVAILABLE) => 503,
        Some(code) if CALLERS_MISTAKES.contains(&code) => 400,
        Some(_) => 500,
    }
}

/// It is to get the usual headers of a refusal, and then to be [finished](finish).
pub fn refusal(problem: &Problem, content_type: &str, via: Via) -> Reply {
    let code = match problem.status {
        _ if problem.is_over_limit() => RESOURCE_EXHAUSTED,
        400 => INVALID_ARGUMENT,
        401 => UNAUTHENTICATED,
        503 => UNAVAILABLE,
        _ => PERMISSION_DENIED,
    };
    // gRPC fails with a 200, but a gateway would take that to allow the call.
    let status = if via == Via::Client { 200 } else { problem.status };
    Reply::new(status, content_type, "")
        .with("grpc-status", code)
        .with("grpc-message", &escaped(&problem.detail))
}

/// Repeats the reply's `Retry-After` in gRPC's own header. A page that may read the reply may read gRPC's headers too.
pub fn finish(mut reply: Reply) -> Reply {
    const EXPOSE: &str = "Access-Control-Expose-Headers";
    let exposed = reply.headers.get(EXPOSE);
    if let Some(all) =
        exposed.map(|it| format!("{it}, grpc-status, grpc-message, grpc-retry-pushback-ms"))
    {
        reply = reply.with(EXPOSE, &all);
    }
    let millis = reply.headers.get("Retry-After").map(|secs| format!("{secs}000"));
    reply.with("grpc-retry-pushback-ms", millis.as_deref().unwrap_or(NEVER))
}
