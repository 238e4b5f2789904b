//! One field of a JSON or form body.
//!
//! The origin parses the body again, in its own way. So every spelling that some parser would take
//! for the field counts as the field, and a body that cannot be read here is not forwarded.

use super::USUAL_BODY_BYTES;
use super::body::Flaw;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, value::RawValue};
use std::borrow::Cow;

const NOT_JSON: Flaw = (
    400,
    Cow::Borrowed(
        "must be valid JSON in which that field is text or a number, and not a list or an object",
    ),
);
/// However large a body may be, what is kept of one field is not.
const MOST_VALUES: usize = 64;

/// Gives text in Unicode's form NFKC. A platform that can do this itself spares its bundle 58 KiB of tables.
pub type Nfkc<'a> = &'a dyn Fn(&str) -> String;

/// An [`Nfkc`] that works anywhere.
pub fn nfkc(text: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfkc(text).collect()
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
    /// In Unicode's form NFKC, trimmed and in lower case.
    pub fn values(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.values.iter().map(Cow::from)
    }
}

pub(super) fn values(
    body: &str,
    content_type: &str,
    name: &str,
    query: &str,
    nfkc: Nfkc,
) -> Result<Field, Flaw> {
    let mut found = Found { values: Some(Vec::new()), times: 0 };
    let is_list = body.starts_with('[') && serde_json::from_str::<&RawValue>(body).is_ok();
    if is_list || body.starts_with('{') || content_type.contains("json") && !body.is_empty() {
        in_json(body, name, &mut found).ok_or(NOT_JSON)?;
    }
    if !body.starts_with('{') || content_type.contains("urlencoded") {
        in_form(body, name, &mut found);
    }
    let is_only_in_query = found.times == 0;
    // Many frameworks merge the query into the body's fields.
    in_form(query, name, &mut found);
    let is_alone = found.times == 1 && !is_list && !is_only_in_query;
    let values = found
        .values
        .ok_or((400, "may give it 64 values, and have no name or such value over 64 KiB".into()))?;
    let values = values.iter().map(|value| one_spelling(value, nfkc)).collect();
    Ok(Field { values, is_only_in_query, is_alone })
}

/// Lower case can leave a letter beside an accent that belongs in it, and has two forms of sigma.
pub(crate) fn one_spelling(value: &str, nfkc: Nfkc) -> String {
    if value.is_ascii() {
        return value.trim().to_ascii_lowercase();
    }
    nfkc(&folded(nfkc(value).trim()).collect::<String>())
}

/// In lower case, with one form of each letter.
fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_lowercase).map(|letter| match letter {
        'ς' => 'σ',
        'ſ' => 's',
        other => other,
    })
}

/// Go's JSON decoder, for one, takes `ſ` for `s` and any case for any other.
fn same_name(field: &str, name: &str) -> bool {
    folded(field).eq(folded(name))
}

/// Rails, PHP and Express read `user[email]` as a nested field, and `email[]` as a list.
fn in_form(form: &str, path: &str, found: &mut Found) {
    let dotted =
        |field: &str| field.trim().trim_end_matches("[]").replace('[', ".").replace(']', "");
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

/// `path` is a name, or names joined by dots that lead into nested objects.
fn in_json(object: &str, path: &str, found: &mut Found) -> Option<()> {
    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_any(Search { path, found }).and_then(|()| parser.end()).ok()
}

struct Search<'a> {
    path: &'a str,
    found: &'a mut Found,
}

impl Search<'_> {
    /// Both are JSON text.
    fn take(&mut self, field: &str, value: &str) -> Option<()> {
        let Some(field) = self.found.if_short(field) else { return Some(()) };
        let field = &serde_json::from_str::<String>(field).ok()?;
        if same_name(field, self.path) {
            let Some(value) = self.found.if_short(value) else { return Some(()) };
            match serde_json::from_str(Some(value).filter(|it| !it.starts_with(['[', '{']))?)
                .ok()?
            {
                Value::String(text) => self.found.push(&text),
                Value::Null => {}
                // 7, 7.0 and "7" may all be account 7.
                Value::Number(number) if number.is_f64() => {
                    self.found.push(&number.as_f64()?.to_string())
                }
                other => self.found.push(&other.to_string()),
            }
        } else if let Some((_, rest)) =
            self.path.split_once('.').filter(|(first, _)| same_name(field, first))
            && value != "null"
        {
            in_json(value, rest, self.found)?;
        }
        Some(())
    }
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    /// Each item of a batch may have the field.
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            let object = Some(item.get()).filter(|item| item.starts_with('{'));
            let found = object.and_then(|object| in_json(object, self.path, self.found));
            found.ok_or_else(|| de::Error::custom("unreadable"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((field, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            self.take(field.get(), value.get()).ok_or_else(|| de::Error::custom("unreadable"))?;
        }
        Ok(())
    }
}
