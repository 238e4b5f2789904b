//! The limit on all of a file's regexes together. It is checked before any of them is kept, so that a
//! file with too many is refused quickly and in little memory.

use crate::value::regex_bytes;
use crate::{Error, Step};
use serde_json::Value;

const MOST_BYTES: usize = 2 * 1024 * 1024;
/// What a regex that does not compile counts for, so that a file of them is not tried to the end.
const UNUSABLE: usize = MOST_BYTES / 32;

#[derive(Default)]
struct Total {
    path: Vec<Step>,
    bytes: usize,
    costliest: (usize, Vec<Step>),
}

/// Leaves every other mistake to the reader of the file.
pub(crate) fn check_total(text: &str) -> Result<(), Error> {
    let may_have_any = text.contains('~') || text.contains("\\u007");
    let (mut total, file) =
        (Total::default(), may_have_any.then(|| serde_json::from_str(text).ok()));
    if file.flatten().is_none_or(|file| total.add(&file).is_some()) {
        return Ok(());
    }
    let (bytes, path) = total.costliest;
    let why = format!(
        "the regexes of one file may take 2,048 KiB together, and these take more; the costliest found is this one, at {} KiB. A count such as {{1,255}} costs far more than +, and a ( ) more than a (?: )",
        bytes.div_ceil(1024)
    );
    Err(Error::new(path, why))
}

impl Total {
    /// `None` as soon as the total is passed.
    fn add(&mut self, value: &Value) -> Option<()> {
        match value {
            Value::Object(fields) => {
                fields.iter().try_for_each(|(name, value)| self.under(name.as_str().into(), value))
            }
            Value::Array(items) => {
                items.iter().enumerate().try_for_each(|(at, item)| self.under(at.into(), item))
            }
            Value::String(text) => {
                let bytes = text
                    .trim_start()
                    .strip_prefix('~')
                    .map_or(Some(0), regex_bytes)
                    .unwrap_or(UNUSABLE);
                if bytes > self.costliest.0 {
                    self.costliest = (bytes, self.path.clone());
                }
                self.bytes = self.bytes.saturating_add(bytes);
                (self.bytes <= MOST_BYTES).then_some(())
            }
            _ => Some(()),
        }
    }

    fn under(&mut self, step: Step, value: &Value) -> Option<()> {
        self.path.push(step);
        self.add(value)?;
        self.path.pop().map(drop)
    }
}
