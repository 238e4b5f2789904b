//! Finds the calls in a request: in its URL, and in a body that is JSON, a batch, a form or a bare query.

use super::Sent;
use crate::request::body::{Content, Flaw};
use crate::request::members::{decoded, each_member};
use crate::request::spelling::same_name;
use std::borrow::Cow;

const MOST_CALLS: usize = 1000;
const MOST_QUERY_BYTES: usize = 128 * 1024;
/// No parameter's name is this long, however it is escaped.
const LONGEST_NAME: usize = 128;

const NOT_JSON: Flaw = (400, Cow::Borrowed("must be valid JSON"));
const TOO_LONG: Flaw = (400, Cow::Borrowed("may have no query of over 128 KiB"));
const TOO_MANY: Flaw = (400, Cow::Borrowed("may have at most 1,000 queries"));
const AMBIGUOUS: Flaw = (
    400,
    Cow::Borrowed(
        "must have its query or the query's id, `variables` and `operationName` once each, and in one place",
    ),
);

/// One query, and what was sent with it.
#[derive(Default)]
pub(super) struct Call<'a> {
    pub query: Option<Cow<'a, str>>,
    /// As JSON.
    pub variables: Option<Cow<'a, str>>,
    pub operation_name: Option<Cow<'a, str>>,
    /// It names a query by a hash, or by an id that only GraphQL has.
    names_query: bool,
    has_id: bool,
    is_ambiguous: bool,
    /// JSON that holds further calls.
    wrapped: Option<Cow<'a, str>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Parameter {
    Query,
    Variables,
    OperationName,
    Extensions,
    /// Names a query on the server's list.
    QueryId,
    /// The same, in a parameter that other APIs have too.
    Id,
    /// An upload has its calls in `operations`, and Rails takes `_json` for a batch.
    Wrapper,
}

const PARAMETERS: [(&str, Parameter); 10] = [
    ("query", Parameter::Query),
    ("variables", Parameter::Variables),
    ("operationName", Parameter::OperationName),
    ("extensions", Parameter::Extensions),
    ("documentId", Parameter::QueryId),
    ("doc_id", Parameter::QueryId),
    ("queryId", Parameter::QueryId),
    ("id", Parameter::Id),
    ("operations", Parameter::Wrapper),
    ("_json", Parameter::Wrapper),
];

/// What some server would take this name for, and whether all would. A form may have `variables[email]`.
fn parameter(name: &str) -> Option<(Parameter, bool)> {
    let start = name.trim().split(['[', '.']).next()?;
    let (usual, parameter) = PARAMETERS.iter().find(|(usual, _)| same_name(start, usual))?;
    Some((*parameter, name == *usual))
}

pub(in crate::request) fn is_parameter(name: &str) -> bool {
    parameter(name).is_some()
}

type Take<'f> = &'f mut dyn FnMut(Call) -> Result<(), Flaw>;

/// Gives `take` each call that has a query, or names one.
pub(super) fn each(content: &Content, url_query: &str, take: Take) -> Result<Sent, Flaw> {
    let in_url = Call::in_form(url_query)?;
    let mut calls = 0;
    let mut take_from_body = |mut call: Call| {
        // Some servers merge the URL's parameters with the body's, and others do not.
        let is_split = call.is_graphql() && (in_url.is_graphql() || in_url.variables.is_some())
            || in_url.is_graphql() && (call.variables.is_some() || call.operation_name.is_some());
        if is_split {
            return Err(AMBIGUOUS);
        }
        if in_url.operation_name.is_some() && in_url.operation_name != call.operation_name {
            call.operation_name = None;
        }
        calls += usize::from(call.is_graphql());
        if calls > MOST_CALLS { Err(TOO_MANY) } else { call.offer(take) }
    };
    let sent = in_body(content, &mut take_from_body)?;
    in_url.offer(take)?;
    Ok(sent)
}

fn in_body(content: &Content, take: Take) -> Result<Sent, Flaw> {
    let names_other_type = content.has_type("json") || content.has_type("urlencoded");
    if content.has_type("application/graphql") && !names_other_type {
        let mut call = Call::default();
        call.set(Parameter::Query, true, content.text().into())?;
        return take(call).map(|()| Sent::Alone);
    }
    let mut in_form = Call::in_form(content.form().unwrap_or_default())?;
    for (name, text) in content.parts() {
        if let Some((parameter, is_usual)) = parameter(name) {
            in_form.set(parameter, is_usual, text.as_ref().map_err(Flaw::clone)?.into())?;
        }
    }
    let mut sent = unwrap(in_form, take)?;
    if let Some(json) = content.json().filter(|_| content.parts().is_empty()) {
        sent = in_json(json, &mut |call| unwrap(call, take).map(drop))?;
    }
    Ok(sent)
}

/// Gives `take` the call, and then those that it wraps.
fn unwrap(mut call: Call, take: Take) -> Result<Sent, Flaw> {
    let wrapped = call.wrapped.take();
    take(call)?;
    wrapped.map_or(Ok(Sent::Alone), |json| in_json(&json, take))
}

/// For an object, or a list of them.
fn in_json(json: &str, take: Take) -> Result<Sent, Flaw> {
    if !json.trim_start().starts_with('[') {
        return take(Call::in_object(json)?).map(|()| Sent::Alone);
    }
    let mut items = 0;
    try_members(json, &mut |_, item| {
        items += 1;
        if item.starts_with('{') { take(Call::in_object(item)?) } else { Ok(()) }
    })?;
    Ok(Sent::InBatchOf(items.min(MOST_CALLS)))
}

/// As [`each_member`], with each name decoded.
fn try_members<'a>(
    json: &'a str,
    take: &mut dyn FnMut(&str, &'a str) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let mut flaw = NOT_JSON;
    let read = each_member(json, &mut |name, value| {
        let name = name.filter(|name| name.len() <= LONGEST_NAME).and_then(decoded);
        take(&name.unwrap_or_default(), value).map_err(|found| flaw = found).ok()
    });
    read.ok_or(flaw)
}

fn has_hash(extensions: &str) -> bool {
    let mut is_found = false;
    let _ = try_members(extensions, &mut |name, _| {
        is_found |= same_name(name, "persistedQuery");
        Ok(())
    });
    is_found
}

impl<'a> Call<'a> {
    fn in_form(form: &'a str) -> Result<Self, Flaw> {
        let mut call = Self::default();
        for pair in form.split('&') {
            let decode = |text: &'a str| form_urlencoded::parse(text.as_bytes()).next();
            let name = pair.split('=').next().filter(|name| name.len() <= LONGEST_NAME);
            if let Some((name, _)) = name.and_then(decode)
                && let Some((parameter, is_usual)) = parameter(&name)
                && let Some((_, value)) = decode(pair)
            {
                call.set(parameter, is_usual, value)?;
            }
        }
        Ok(call)
    }

    fn in_object(json: &'a str) -> Result<Self, Flaw> {
        let mut call = Self::default();
        try_members(json, &mut |name, value| {
            let Some((parameter, is_usual)) = parameter(name) else { return Ok(()) };
            let is_text = value.starts_with('"');
            match parameter {
                _ if value == "null" => call.set(parameter, is_usual, Cow::from("")),
                Parameter::Query if !is_text => Ok(()),
                // Many servers also take variables that are JSON inside a string.
                _ if is_text => {
                    call.set(parameter, is_usual, decoded(value).ok_or(NOT_JSON)?.into())
                }
                _ => call.set(parameter, is_usual, value.into()),
            }
        })?;
        Ok(call)
    }

    fn set(
        &mut self,
        parameter: Parameter,
        is_usual: bool,
        value: Cow<'a, str>,
    ) -> Result<(), Flaw> {
        let place = match parameter {
            // Every query has a brace, so this is some other API's parameter.
            Parameter::Query | Parameter::Wrapper if !value.contains('{') => return Ok(()),
            Parameter::Query if value.len() > MOST_QUERY_BYTES => return Err(TOO_LONG),
            Parameter::Query => &mut self.query,
            Parameter::Variables => &mut self.variables,
            Parameter::OperationName => &mut self.operation_name,
            Parameter::Wrapper if self.wrapped.is_some() => return Err(AMBIGUOUS),
            Parameter::Wrapper => &mut self.wrapped,
            Parameter::Extensions => {
                self.names_query |= has_hash(&value) || !is_usual;
                return Ok(());
            }
            Parameter::QueryId => {
                self.names_query |= !value.is_empty();
                return Ok(());
            }
            Parameter::Id => {
                self.has_id |= !value.is_empty();
                return Ok(());
            }
        };
        self.is_ambiguous |= place.replace(value).is_some() || !is_usual;
        Ok(())
    }

    pub fn is_persisted(&self) -> bool {
        let has_more = self.variables.is_some() || self.operation_name.is_some();
        self.query.is_none() && (self.names_query || self.has_id && has_more)
    }

    fn is_graphql(&self) -> bool {
        self.query.is_some() || self.is_persisted()
    }

    fn offer(self, take: Take) -> Result<(), Flaw> {
        if !self.is_graphql() {
            return Ok(());
        }
        if self.is_ambiguous { Err(AMBIGUOUS) } else { take(self) }
    }
}
