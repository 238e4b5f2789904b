//! What a request costs.

use crate::value::{Amount, CostSource, HeaderName, from_text, number};
use crate::{Facts, Fault};
use rltbe_engine::Tokens;
use rltbe_meter::llm::{Call, Prompt, is_stored_completion};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::{fmt, str::FromStr};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cost {
    pub upfront: Upfront,
    /// Where the response gives the real cost, if it does.
    pub settle: Option<CostSource>,
}

/// What is charged before the request is forwarded.
#[derive(Clone, Debug, PartialEq)]
pub enum Upfront {
    Fixed(Amount),
    /// What a request header says, and at least 1.
    Declared(HeaderName),
    /// The items of a JSON array in the body.
    Batch,
    /// A guess at a call to a language model.
    Llm,
}

impl Cost {
    /// What is charged before the request is forwarded, under a limit of this burst.
    #[inline]
    pub fn upfront(&self, facts: &Facts, burst: Tokens) -> Result<Prompt, Fault> {
        if facts.is_by_name() {
            return Ok(Prompt::of(self.least()));
        }
        if self.is_llm()
            && let Some(call) = self.special_call(facts)?
        {
            return Ok(Prompt { call, ..Prompt::default() });
        }
        let cost = match &self.upfront {
            Upfront::Fixed(amount) => amount.0,
            Upfront::Declared(header) => {
                // A repeated header arrives joined by commas, and the origin may read any of its values.
                let values = facts.request.header(header).unwrap_or_default().split(',');
                values.filter_map(number).fold(1.0, f64::max)
            }
            Upfront::Batch => facts.body()?.items()? as Tokens,
            Upfront::Llm => {
                let prompt = facts.body()?.prompt;
                return Ok(Prompt { guess: prompt.guess.min(burst.max(1.0)), ..prompt });
            }
        };
        Ok(Prompt::of(cost))
    }

    /// The kind of call to a provider, unless it is one whose prompt must be read.
    fn special_call(&self, facts: &Facts) -> Result<Option<Call>, Fault> {
        let call =
            Call::of(facts.request.method(), facts.path(), &|name| facts.request.header(name));
        let may_be_metadata = self.upfront == Upfront::Llm && is_stored_completion(facts.path());
        if call.is_none() && may_be_metadata && facts.body()?.is_only_metadata {
            return Ok(Some(Call::Stored));
        }
        Ok(call)
    }

    pub(crate) fn is_llm(&self) -> bool {
        self.upfront == Upfront::Llm || self.settle == Some(CostSource::Llm)
    }

    /// What the cheapest ordinary request is charged up front.
    #[inline]
    pub fn least(&self) -> Tokens {
        if let Upfront::Fixed(amount) = self.upfront { amount.0 } else { 1.0 }
    }

    pub fn source(&self) -> Option<&CostSource> {
        self.settle.as_ref()
    }
}

impl Default for Upfront {
    fn default() -> Self {
        Self::Fixed(Amount(1.0))
    }
}

impl FromStr for Upfront {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "llm" => Ok(Self::Llm),
            "batch" => Ok(Self::Batch),
            word if word.starts_with(|first: char| first.is_ascii_alphabetic()) => {
                Err(format!("`{text}` is not a number, `llm` or `batch`"))
            }
            _ => text.parse().map(Self::Fixed),
        }
    }
}

from_text!(Upfront, "a number, llm for a call to a language model, or batch for the items of a JSON array",
    "anyOf": [{ "type": "number", "exclusiveMinimum": 0 }, { "enum": ["llm", "batch"] }]);

#[cfg(feature = "schema")]
impl schemars::JsonSchema for Cost {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Cost".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let form = |properties, required: &str| serde_json::json!({ "type": "object", "properties": properties, "required": [required], "additionalProperties": false });
        let reserve = generator.subschema_for::<Upfront>();
        let settle = generator.subschema_for::<CostSource>();
        schemars::json_schema!({
            "description": "The tokens that a request takes: a number (default 1), or how to find one.",
            "anyOf": [
                reserve,
                form(serde_json::json!({ "header": generator.subschema_for::<HeaderName>() }), "header"),
                form(serde_json::json!({ "reserve": reserve, "settle": settle }), "settle"),
                form(serde_json::json!({ "reserve": { "const": "llm" } }), "reserve"),
            ],
        })
    }
}

/// Written by hand because serde's untagged enums lose the place and the cause of a mistake.
impl<'de> Deserialize<'de> for Cost {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reading)
    }
}

struct Reading;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    header: Option<HeaderName>,
    reserve: Option<Upfront>,
    settle: Option<CostSource>,
}

const FORMS: &str =
    r#"a number, llm, batch, { "header": NAME } or { "reserve": NUMBER, "settle": SOURCE }"#;

impl<'de> Visitor<'de> for Reading {
    type Value = Cost;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(FORMS)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cost, E> {
        let upfront = text.parse().map_err(E::custom)?;
        Ok(Cost { settle: (upfront == Upfront::Llm).then_some(CostSource::Llm), upfront })
    }

    fn visit_u64<E: de::Error>(self, cost: u64) -> Result<Cost, E> {
        self.visit_str(&cost.to_string())
    }

    fn visit_f64<E: de::Error>(self, cost: f64) -> Result<Cost, E> {
        self.visit_str(&cost.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Cost, A::Error> {
        let Fields { header, reserve, settle } =
            Fields::deserialize(MapAccessDeserializer::new(map))?;
        let upfront = match (header, reserve, &settle) {
            (Some(header), None, None) => Upfront::Declared(header),
            (None, Some(reserve), Some(_)) | (None, Some(reserve @ Upfront::Llm), None) => reserve,
            (None, None, Some(CostSource::Llm)) => Upfront::default(),
            _ => return Err(de::Error::custom(format_args!("a cost is {FORMS}"))),
        };
        Ok(Cost { upfront, settle })
    }
}
