//! The members of a JSON object or list, one at a time and still as JSON, so that a large body takes no memory.

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// Takes a member's name, which an item of a list lacks, and its value. `None` ends the reading.
type Take<'f, 'a> = &'f mut dyn FnMut(Option<&'a str>, &'a str) -> Option<()>;

/// `None` if the text is no object or list, or if `take` has failed.
pub(super) fn each_member<'a>(json: &'a str, take: Take<'_, 'a>) -> Option<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_any(Members(take)).and_then(|()| parser.end()).ok()
}

/// The text of a JSON string.
pub(super) fn decoded(json: &str) -> Option<String> {
    serde_json::from_str(json).ok()
}

struct Members<'f, 'a>(Take<'f, 'a>);

impl<'a> Visitor<'a> for Members<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            self.0(None, item.get()).ok_or_else(|| de::Error::custom("unreadable"))?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some((name, value)) = fields.next_entry::<&RawValue, &RawValue>()? {
            self.0(Some(name.get()), value.get()).ok_or_else(|| de::Error::custom("unreadable"))?;
        }
        Ok(())
    }
}
