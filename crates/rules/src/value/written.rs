//! Values that have a short form, such as `login`, and a long one in braces.

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::{fmt, marker::PhantomData};

#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(untagged, inline))]
pub(crate) enum Written<Short, Long> {
    Short(Short),
    Long(Long),
}

/// Written by hand because serde's untagged enums lose the place and the cause of a mistake.
impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Deserialize<'de>
    for Written<Short, Long>
{
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Reading(PhantomData))
    }
}

struct Reading<T>(PhantomData<T>);

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Visitor<'de>
    for Reading<Written<Short, Long>>
{
    type Value = Written<Short, Long>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one word, or fields in braces")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        let word = text.trim().to_ascii_lowercase();
        Short::deserialize(word.as_str().into_deserializer()).map(Written::Short)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Long::deserialize(MapAccessDeserializer::new(map)).map(Written::Long)
    }
}
