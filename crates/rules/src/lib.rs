//! The rules of R-LTBE: what a rules [`file`] may say, and which of its rules apply to a [`Request`].
//!
//! ```
//! let rules = rltbe_rules::Rules::from_json(r#"{ "rules": { "name": "api", "rate": "5/min" } }"#)?;
//! assert_eq!(rules.list[0].to_string(), "5 at once, then 5 a minute, per address");
//! # Ok::<(), rltbe_rules::Error>(())
//! ```

mod error;
pub mod file;
mod index;
mod key;
mod limit;
mod locate;
mod matching;
mod read;
mod request;
mod validate;
pub mod value;
mod words;

pub use error::{Error, Place, Step};
pub use key::{KeyPart, Secret};
pub use limit::{Limit, PREFLIGHT, Rules};
pub use matching::{Doubt, Match};
#[cfg(feature = "files")]
pub use read::Document;
pub use read::MAX_FILE_BYTES;
pub use request::{Described, Facts, Fault, Geo, MAX_BODY_BYTES, Request, Target, parse_address};
