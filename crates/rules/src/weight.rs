//! The limits on what a file takes in memory once it is read. They are checked on the text, before
//! anything is kept, so that a file which is too heavy is refused quickly and in little memory.

use crate::value::regex_bytes;
use crate::{Error, Step};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

const MOST_BYTES: usize = 20 * 1024 * 1024;
const MOST_REGEX_BYTES: usize = 2 * 1024 * 1024;
/// What a regex that does not compile counts for, so that a file of them is not tried to the end.
const UNUSABLE: usize = MOST_REGEX_BYTES / 32;

/// About what each takes in Wasm. A path keeps each of its segments in three spellings.
const OBJECT: usize = 320;
const TEXT: usize = 64;
const SEGMENT: usize = 256;

#[derive(Default)]
struct Scales {
    path: Vec<Step>,
    bytes: usize,
    regex_bytes: usize,
    costliest_regex: (usize, Vec<Step>),
}

/// About how many bytes the file will take. Leaves every other mistake to the reader of the file.
pub(crate) fn of(text: &str) -> Result<usize, Error> {
    let mut scales = Scales::default();
    let _ = scales.deserialize(&mut serde_json::Deserializer::from_str(text));
    if scales.regex_bytes > MOST_REGEX_BYTES {
        let (bytes, path) = scales.costliest_regex;
        let why = format!(
            "the regexes of one file may take 2,048 KiB together, and these take more; the costliest found is this one, at {} KiB. A count such as {{1,255}} costs far more than +, and a ( ) more than a (?: )",
            bytes.div_ceil(1024)
        );
        return Err(Error::new(path, why));
    }
    if scales.bytes > MOST_BYTES {
        let why = "a file may take 20 MiB of memory, and this one passes that here; use fewer conditions and paths";
        return Err(Error::new(scales.path, why));
    }
    Ok(scales.bytes)
}

impl Scales {
    /// Fails as soon as a limit is passed, which leaves `path` at that place.
    fn add<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.bytes = self.bytes.saturating_add(bytes);
        let fits = self.bytes <= MOST_BYTES && self.regex_bytes <= MOST_REGEX_BYTES;
        fits.then_some(()).ok_or_else(|| E::custom("too heavy"))
    }
}

impl<'de> DeserializeSeed<'de> for &mut Scales {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! weightless {
    ($($visit:ident($($type:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $type)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for &mut Scales {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("JSON")
    }

    weightless!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_unit());

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let regex = text.trim_start().strip_prefix('~');
        let regex = regex.map_or(0, |regex| regex_bytes(regex).unwrap_or(UNUSABLE));
        if regex > self.costliest_regex.0 {
            self.costliest_regex = (regex, self.path.clone());
        }
        self.regex_bytes = self.regex_bytes.saturating_add(regex);
        let segments = if text.starts_with('/') { text.matches('/').count() } else { 0 };
        // A regex may be compiled twice: as it is, and to ignore letter case.
        self.add(regex.saturating_mul(2).saturating_add(TEXT + text.len() + SEGMENT * segments))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for at in 0.. {
            self.path.push(Step::Item(at));
            let item = items.next_element_seed(&mut *self)?;
            self.path.pop();
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key()? {
            self.path.push(Step::Field(name));
            fields.next_value_seed(&mut *self)?;
            self.path.pop();
        }
        self.add(OBJECT)
    }
}
