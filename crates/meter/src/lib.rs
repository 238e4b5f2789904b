//! Bytes in, a cost out. Some requests cost what their response says: its length, a field of its JSON, or
//! the tokens that a language model used. This crate finds that number as the body streams past, in
//! constant memory. It knows nothing of rules, clients or buckets.
//!
//! ```
//! use rltbe_meter::{Figure, Usage};
//!
//! let figure = Figure::parse("rows.read+rows.written").unwrap();
//! let mut usage = Usage::new("application/json");
//! usage.look_for(&figure);
//! usage.read(br#"{ "rows": { "read": 40, "wri"#);
//! usage.read(br#"tten": 2 } }"#);
//! assert_eq!(usage.figure(&figure), Some(42.0));
//! ```
//!
//! A [`Usage`] reads one response. It hands each chunk to `framing`, which takes the JSON out of a stream of
//! events, and that JSON to `scan`, which picks out numbers. [`llm`] knows where each provider of language
//! models puts its counts, and guesses what a request will cost before it is sent.

mod figure;
mod framing;
pub mod llm;
mod scan;
mod usage;

pub use figure::Figure;
pub use framing::is_stream;
pub use scan::is_nested_over;
pub use usage::Usage;
