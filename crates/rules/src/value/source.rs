//! Where a response says what its request really cost.

use super::{HeaderName, from_text};
use rltbe_meter::{Figure, Usage};
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub enum CostSource {
    Header(HeaderName),
    Bytes,
    Json(Figure),
    /// The counts of a language model's provider.
    Llm,
}

impl CostSource {
    /// A reader of a response's body that looks for the figures of these sources.
    pub fn usage<'a>(sources: impl IntoIterator<Item = &'a Self>, content_type: &str) -> Usage {
        let mut usage = Usage::new(content_type);
        for source in sources {
            match source {
                Self::Llm => usage.look_for_tokens(),
                Self::Json(figure) => usage.look_for(figure),
                Self::Header(_) | Self::Bytes => {}
            }
        }
        usage
    }
}

impl FromStr for CostSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unknown = || {
            format!(
                "`{text}` is not `llm`, `bytes`, `header:NAME` or `json:FIELD.FIELD`, with + or | between fields"
            )
        };
        match text.split_once(':') {
            None if text == "bytes" => Ok(Self::Bytes),
            None if text == "llm" => Ok(Self::Llm),
            Some(("header", name)) => name.parse().map(Self::Header),
            Some(("json", paths)) => Figure::parse(paths).map(Self::Json).ok_or_else(unknown),
            _ => Err(unknown()),
        }
    }
}

from_text!(CostSource, "llm, bytes, header:NAME or json:FIELD.FIELD, with + for a sum and | for the first that is present",
    "type": "string", "examples": ["llm", "bytes", "header:x-cost", "json:usage.total_tokens", "json:read+written"]);
