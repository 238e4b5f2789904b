//! A refusal in the form that the rules ask for.

use super::Problem;
use crate::{Decision, Reason};
use rltbe_rules::file::{Blanks, Format, Preset, Refusal, Template};
use serde_json::json;

/// An SDK that is told to wait this many seconds or more is told not to retry.
const LONGEST_RETRY: u64 = 60;

/// The part of a refusal that `refusal` in the rules decides.
pub struct Form {
    pub content_type: String,
    pub body: String,
    pub headers: Vec<(String, String)>,
}

impl Form {
    /// `problem` is the decision's refusal. `None` if that is to be sent as it is.
    pub(crate) fn of(decision: &Decision, problem: &Problem) -> Option<Self> {
        let (.., check) = decision.worst()?;
        let blanks = blanks(decision, problem)?;
        let is_used_up = check.counted.is_billed() && check.over() != Some(Reason::Reserved);
        Some(match settings(decision).find_map(|refusal| refusal.format.as_ref())? {
            Format::Preset(provider) => preset(*provider, &blanks, is_used_up),
            Format::Template(template) => filled(template, &blanks),
        })
    }

    /// For a client that prefers HTML. `None` if the rules have no page of their own.
    pub(crate) fn page(decision: &Decision, problem: &Problem) -> Option<Self> {
        Some(filled(settings(decision).find_map(Refusal::html)?, &blanks(decision, problem)?))
    }
}

/// The `refusal` of the rule that refuses, and then that of the file.
fn settings(decision: &Decision) -> impl Iterator<Item = &Refusal> {
    let own = decision.worst().and_then(|(rule, ..)| rule.refusal.as_ref());
    own.into_iter().chain(decision.rules().and_then(|rules| rules.refusal.as_ref()))
}

fn blanks<'a>(decision: &'a Decision, problem: &'a Problem) -> Option<Blanks<'a>> {
    let (rule, _, check) = decision.worst()?;
    Some(Blanks {
        rule: &rule.name,
        detail: &problem.detail,
        status: problem.status,
        retry_after: decision.retry_after(),
        limit: decision.rejection().is_none().then(|| check.budget(decision.at()).burst as u64),
    })
}

fn preset(provider: Preset, blanks: &Blanks, is_used_up: bool) -> Form {
    let message = blanks.detail;
    let body = match provider {
        Preset::Openai => {
            let (kind, code) = match blanks.status {
                401 => ("invalid_request_error", Some("invalid_api_key")),
                403 => ("permission_error", None),
                500.. => ("server_error", None),
                _ if blanks.limit.is_none() => ("invalid_request_error", None),
                _ if is_used_up => ("insufficient_quota", Some("insufficient_quota")),
                _ => ("rate_limit_error", Some("rate_limit_exceeded")),
            };
            json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
        }
        Preset::Anthropic => {
            let kind = match blanks.status {
                401 => "authentication_error",
                402 => "billing_error",
                403 => "permission_error",
                500.. => "api_error",
                _ if blanks.limit.is_none() => "invalid_request_error",
                _ => "rate_limit_error",
            };
            json!({ "type": "error", "error": { "type": kind, "message": message } })
        }
    };
    let retries = blanks.retry_after.is_some_and(|secs| secs < LONGEST_RETRY);
    Form {
        content_type: "application/json".to_owned(),
        body: body.to_string() + "\n",
        headers: vec![("x-should-retry".to_owned(), retries.to_string())],
    }
}

/// Validation has filled the template once, so no blank is unknown.
fn filled(template: &Template, blanks: &Blanks) -> Form {
    let headers = template.headers.0.iter().filter_map(|(name, value)| {
        Some((name.to_string(), blanks.header(value).ok().filter(|value| !value.is_empty())?))
    });
    Form {
        content_type: template.content_type.clone(),
        body: template.body(blanks).unwrap_or_default(),
        headers: headers.collect(),
    }
}
