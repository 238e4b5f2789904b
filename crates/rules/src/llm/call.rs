//! Not every request to a provider runs a model.

use crate::{Facts, Fault, Request};

/// A path with one of these segments is about something that the provider keeps, which shows its usage again.
const STORED: [&str; 7] =
    ["responses", "completions", "interactions", "batches", "threads", "files", "operations"];
const UPLOADS: [&str; 2] = ["files", "uploads"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Call {
    #[default]
    Ordinary,
    /// It brings no prompt, so it pays only for what the response counts.
    Promptless,
    /// It is about a stored response. That is free, unless it comes as a stream and so is being made now.
    Stored,
    /// Its tokens are spent where the limiter cannot see: in the background, or over a WebSocket.
    Deferred,
}

/// The kind of call, unless it is one whose prompt must be read.
pub(crate) fn call_of(
    facts: &Facts<impl Request>,
    reads_body: bool,
) -> Result<Option<Call>, Fault> {
    let request = facts.request;
    let has_segment = |names: &[&str]| facts.path().split('/').any(|it| names.contains(&it));
    let is_about_one = || facts.path().rsplit('/').nth(1) == Some("completions");
    let content_type = || request.header("content-type").unwrap_or_default().to_ascii_lowercase();
    Ok(match request.method() {
        "GET"
            if request.header("upgrade").is_some_and(|it| it.eq_ignore_ascii_case("websocket")) =>
        {
            Some(Call::Deferred)
        }
        "GET" | "HEAD" if has_segment(&STORED) => Some(Call::Stored),
        "GET" | "HEAD" => Some(Call::Promptless),
        _ if has_segment(&UPLOADS) && content_type().starts_with("multipart/") => {
            Some(Call::Promptless)
        }
        _ if reads_body && is_about_one() && facts.body()?.is_only_metadata => Some(Call::Stored),
        _ => None,
    })
}
