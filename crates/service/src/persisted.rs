//! A persisted GraphQL query that has come without its text. No rule can judge it, so the client is asked for
//! the text as a server would ask.

use crate::Reply;
use rltbe_limiter::Decision;
use rltbe_limiter::rules::{Request, Sent};
use serde_json::{Value, json};

/// `None` unless that is why the request is turned away.
#[inline]
pub fn ask_for_text(decision: &Decision, request: &Request) -> Option<Reply> {
    decision.rejection().filter(|problem| problem.status == 400)?;
    let error = |message, code| json!({ "errors": [{ "message": message, "extensions": { "code": code } }] });
    Some(Reply::json(&match request.body().ok()?.persisted_query()? {
        Sent::Alone => error("PersistedQueryNotFound", "PERSISTED_QUERY_NOT_FOUND"),
        // A client sends each query again only once, and its next batch might have another without text. This
        // error has it send every text from now on.
        Sent::InBatchOf(count) => {
            Value::from(vec![
                error("PersistedQueryNotSupported", "PERSISTED_QUERY_NOT_SUPPORTED");
                count
            ])
        }
    }))
}
