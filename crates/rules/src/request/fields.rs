//! One field of a body that is JSON or a form.
//!
//! The origin parses the body again, in its own way. So every spelling that some parser would take
//! for the field counts as the field, and a body that cannot be read here is not forwarded.

use super::USUAL_BODY_BYTES;
use super::body::{Content, Flaw};
use super::members::{decoded, each_member};
use super::spelling::{Nfkc, Spelling, same_name};
use serde_json::Value;
use std::borrow::Cow;

const NOT_JSON: Flaw = (
    400,
    Cow::Borrowed(
        "must be valid JSON in which that field is text or a number, and not a list or an object",
    ),
);
/// However large a body may be, what is kept of one field is not.
const MOST_VALUES: usize = 64;

/// A field that a rule reads.
#[derive(Clone, Debug, PartialEq)]
pub struct BodyField {
    /// A name, or names joined by dots that lead into nested objects.
    pub name: String,
    pub spelling: Spelling,
}

struct Found {
    /// The different values. `None` once there are too many, or they are too long.
    values: Option<Vec<String>>,
    /// How often the field has come, with whatever value.
    times: usize,
}

impl Found {
    /// The text, unless it is too long to be worth decoding, which spoils the field.
    fn if_short<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        self.values.take_if(|_| text.len() > USUAL_BODY_BYTES);
        self.values.as_ref().map(|_| text)
    }

    fn push(&mut self, value: &str) {
        self.times += 1;
        let Some(values) =
            self.values.as_mut().filter(|values| values.iter().all(|it| it != value))
        else {
            return;
        };
        let bytes = value.len() + values.iter().map(String::len).sum::<usize>();
        if values.len() < MOST_VALUES && bytes <= USUAL_BODY_BYTES {
            values.push(value.to_owned())
        } else {
            self.values = None
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    values: Vec<String>,
    pub is_only_in_query: bool,
    /// It comes once, in a body that is not a batch.
    pub is_alone: bool,
}

impl Field {
    /// Each in the one spelling of its kind.
    pub fn values(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.values.iter().map(Cow::from)
    }
}

pub(super) fn values(
    content: &Content,
    query: &str,
    BodyField { name, spelling }: &BodyField,
    nfkc: Nfkc,
) -> Result<Field, Flaw> {
    let mut found = Found { values: Some(Vec::new()), times: 0 };
    let json = content.json();
    if let Some(json) = json {
        in_json(json, name, &mut found).ok_or(NOT_JSON)?;
    }
    in_form(content.form().unwrap_or_default(), name, &mut found);
    for (_, text) in content.parts().iter().filter(|(field, _)| is_in_form_as(name, field)) {
        found.push(text.as_ref().map_err(Flaw::clone)?);
    }
    let is_only_in_query = found.times == 0;
    // Many frameworks merge the query into the body's fields.
    in_form(query, name, &mut found);
    let is_batch = json.is_some_and(|json| json.starts_with('['));
    let is_alone = found.times == 1 && !is_batch && !is_only_in_query;
    let values = found
        .values
        .ok_or((400, "may give it 64 values, and have no name or such value over 64 KiB".into()))?;
    let values = values.iter().map(|value| {
        let unclear = || (400, format!("must have {} there", spelling.wanted()).into());
        spelling.apply(value, nfkc).ok_or_else(unclear)
    });
    Ok(Field { values: values.collect::<Result<_, Flaw>>()?, is_only_in_query, is_alone })
}

/// Rails, PHP and Express read `user[email]` as a nested field, and `email[]` as a list.
fn dotted(field: &str) -> String {
    field.trim().trim_end_matches("[]").replace('[', ".").replace(']', "")
}

/// Whether a part of a multipart form is this field. Some parsers decode escapes in its name, which has
/// lost any backslashes.
pub(super) fn is_in_form_as(path: &str, part: &str) -> bool {
    let unescaped = percent_encoding::percent_decode_str(part).decode_utf8_lossy();
    same_name(&dotted(&unescaped), &dotted(&path.replace('\\', "")))
}

fn in_form(form: &str, path: &str, found: &mut Found) {
    let path = dotted(path);
    let decoded = |text| form_urlencoded::parse(str::as_bytes(text)).next().unwrap_or_default();
    for pair in form.split('&') {
        let field = found.if_short(pair.split_once('=').map_or(pair, |(field, _)| field));
        if field.is_some_and(|field| same_name(&dotted(&decoded(field).0), &path))
            && let Some(pair) = found.if_short(pair)
        {
            found.push(&decoded(pair).1);
        }
    }
}

fn in_json(json: &str, path: &str, found: &mut Found) -> Option<()> {
    each_member(json, &mut |field, value| match field {
        Some(field) => in_member(field, value, path, found),
        // Each item of a batch may have the field.
        None if value.starts_with('{') => in_json(value, path, found),
        None => None,
    })
}

/// `field` and `value` are JSON text.
fn in_member(field: &str, value: &str, path: &str, found: &mut Found) -> Option<()> {
    let Some(field) = found.if_short(field) else { return Some(()) };
    let field = &decoded(field)?;
    if same_name(field, path) {
        let Some(value) = found.if_short(value) else { return Some(()) };
        if let Some(text) = scalar_text(scalar(value)?) {
            found.push(&text);
        }
    } else if let Some((_, rest)) =
        path.split_once('.').filter(|(first, _)| same_name(field, first))
        && value != "null"
    {
        in_json(value, rest, found)?;
    }
    Some(())
}

/// `None` for a list or an object.
pub(super) fn scalar(json: &str) -> Option<Value> {
    if json.starts_with(['[', '{']) { None } else { serde_json::from_str(json).ok() }
}

/// `None` for null.
pub(super) fn scalar_text(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        // 7, 7.0 and "7" may all be account 7.
        Value::Number(number) if number.is_f64() => Some(number.as_f64()?.to_string()),
        other => Some(other.to_string()),
    }
}
