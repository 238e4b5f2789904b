//! Refusals as a gRPC client reads them: headers, and no body.

use crate::Reply;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Request, Via};

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

const INVALID_ARGUMENT: &str = "3";
const PERMISSION_DENIED: &str = "7";
const RESOURCE_EXHAUSTED: &str = "8";
const UNAVAILABLE: &str = "14";
const UNAUTHENTICATED: &str = "16";
/// In place of a wait, this tells a client not to try again.
const NEVER: &str = "-1";

/// The request's type, if it is a call of gRPC or of gRPC-Web.
#[inline]
pub fn content_type(request: &Request) -> Option<&str> {
    request.header("content-type").filter(|kind| kind.starts_with("application/grpc"))
}

/// It has no header that says how long to wait until [`with_pushback`] adds that.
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
        .with("grpc-message", &utf8_percent_encode(&problem.detail, ESCAPED).to_string())
}

/// Repeats the reply's `Retry-After` in gRPC's own header.
pub fn with_pushback(reply: Reply) -> Reply {
    let millis = reply.headers.get("Retry-After").map(|secs| format!("{secs}000"));
    reply.with("grpc-retry-pushback-ms", millis.as_deref().unwrap_or(NEVER))
}
