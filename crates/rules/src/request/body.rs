//! What the rules read in a request's body. It is all worked out at once, so that the bytes can go.

use super::fields::{self, Field, Nfkc};
use super::{Fault, Request};
use crate::file::{File, Paths, Upfront};
use crate::value::normalise;
use crate::{KeyPart, Match, Rules};
use rltbe_meter::is_nested_over;
use rltbe_meter::llm::{
    Call, PROMPT_BYTES, Prompt, Splice, ask_for_usage, is_only_metadata, is_signed,
};
use serde::de::IgnoredAny;
use std::borrow::Cow;

/// The default of `max_body`.
pub const USUAL_BODY_BYTES: usize = 64 * 1024;
const DEEPEST: usize = 1000;

/// All that a file's rules may ask of a body.
#[derive(Debug, Default)]
pub(crate) struct BodyUse {
    fields: Vec<String>,
    batch: bool,
    prompt: bool,
}

impl BodyUse {
    pub fn of(file: &File) -> Self {
        let mut found = Self::default();
        for exemption in file.exempt.iter() {
            found.add_condition(exemption);
        }
        for rule in file.list.iter() {
            for condition in rule.conditions() {
                found.add_condition(condition);
            }
            for part in rule.key.iter().chain(&rule.label) {
                if let KeyPart::Body(name) = part {
                    found.add_field(name);
                }
            }
            found.batch |= rule.cost.upfront == Upfront::Batch;
            found.prompt |= rule.cost.upfront == Upfront::Llm;
        }
        found
    }

    fn add_condition(&mut self, condition: &Match) {
        for (name, _) in condition.body.0.iter() {
            self.add_field(name);
        }
        for it in condition.not.iter().chain(condition.alternatives()) {
            self.add_condition(it);
        }
    }

    fn add_field(&mut self, name: &String) {
        if !self.fields.contains(name) {
            self.fields.push(name.clone());
        }
    }

    /// How much of a body is read.
    pub fn most_bytes(&self, file: &File) -> usize {
        file.max_body().0.max(if self.prompt { PROMPT_BYTES } else { 0 })
    }
}

/// The status of a refusal, and what it says that the body must be.
pub(super) type Flaw = (u16, Cow<'static, str>);

const NOT_TEXT: Flaw =
    (415, Cow::Borrowed("must be JSON or a URL-encoded form, in UTF-8 and not compressed"));

#[derive(Clone, Debug)]
pub struct Body {
    fields: Vec<(String, Result<Field, Flaw>)>,
    items: Result<usize, Flaw>,
    pub(crate) prompt: Prompt,
    /// It has the field `metadata`, and no other.
    pub(crate) is_only_metadata: bool,
    /// The change with which a chat stream would have its count.
    pub usage_splice: Option<Splice>,
}

impl Body {
    /// `bytes` is the body, or as much as shows it to be over [`Rules::body_bytes`].
    pub fn read(bytes: &[u8], request: &Request, rules: &Rules, nfkc: Nfkc) -> Self {
        let wanted = &rules.body_use;
        let kind = request.header("content-type").unwrap_or_default().to_ascii_lowercase();
        let compressed = request
            .header("content-encoding")
            .is_some_and(|it| !it.eq_ignore_ascii_case("identity"));
        let is_opaque = !bytes.is_empty() && (compressed || kind.contains("multipart/"));
        let text = match bytes {
            _ if wanted.fields.is_empty() && !wanted.batch => Ok(Cow::from("")),
            _ if bytes.len() > rules.max_body().0 => {
                Err((413, format!("may be at most {}", rules.max_body()).into()))
            }
            // NUL bytes mean UTF-16 or UTF-32, which some frameworks decode.
            _ if is_opaque || memchr::memchr(0, bytes).is_some() => Err(NOT_TEXT),
            _ if bytes.len() <= USUAL_BODY_BYTES => Ok(String::from_utf8_lossy(bytes)),
            // Mending or parsing these would take several times their size.
            _ if is_nested_over(bytes, DEEPEST) => {
                Err((400, "may be nested at most 1,000 deep".into()))
            }
            _ => str::from_utf8(bytes).map(Cow::from).map_err(|_| NOT_TEXT),
        };
        let text = text.as_deref().map(|text| text.trim_start_matches('\u{feff}').trim_start());
        let values = |name: &String| {
            fields::values(text.map_err(Flaw::clone)?, &kind, name, request.target().query, nfkc)
        };
        let length = request.header("content-length").and_then(|length| length.parse().ok());
        let mut prompt = match length.unwrap_or(0).max(bytes.len()) {
            _ if !wanted.prompt => Prompt::default(),
            _ if is_opaque && kind.starts_with("multipart/") => Prompt::unreadable(0),
            length if is_opaque && compressed => Prompt::unreadable(length),
            length => Prompt::read(bytes, length),
        };
        let is_chat = wanted.prompt
            && normalise(request.target().path, Paths::Loose).ends_with("/chat/completions");
        let is_whole = bytes.len() <= rules.body_bytes();
        let mut usage_splice = (is_chat && is_whole).then(|| ask_for_usage(bytes)).flatten();
        let must_stay = usage_splice.take_if(|_| is_signed(&|name| request.header(name))).is_some();
        if prompt.call == Call::Ordinary && (must_stay || is_chat && !is_whole) {
            prompt.call = Call::Uncounted;
        }
        Self {
            fields: wanted.fields.iter().map(|name| (name.clone(), values(name))).collect(),
            items: text.map_err(Flaw::clone).and_then(|text| items(text, wanted.batch)),
            prompt,
            is_only_metadata: wanted.prompt && is_only_metadata(bytes),
            usage_splice,
        }
    }

    pub(crate) fn field(&self, name: &str) -> Result<&Field, Fault> {
        let changed = || Fault::Rejected(503, "The rules have just changed.".to_owned());
        let (_, values) =
            self.fields.iter().find(|(known, _)| known == name).ok_or_else(changed)?;
        values.as_ref().map_err(|flaw| rejection(&format!("`{name}`"), flaw))
    }

    pub(crate) fn items(&self) -> Result<usize, Fault> {
        self.items.as_ref().copied().map_err(|flaw| rejection("the size of a batch", flaw))
    }
}

fn rejection(what: &str, (status, must): &Flaw) -> Fault {
    Fault::Rejected(*status, format!("The rate limit reads {what} from the body, which {must}."))
}

fn items(text: &str, is_wanted: bool) -> Result<usize, Flaw> {
    if !is_wanted || !text.starts_with('[') {
        return Ok(1);
    }
    let items = serde_json::from_str::<Vec<IgnoredAny>>(text);
    items.map(|items| items.len().max(1)).map_err(|_| (400, "must be valid JSON".into()))
}
