//! What a client sees of a decision: headers on every response, and the document of a refusal.

mod calendar;
mod headers;
mod problem;
mod refusal;
mod wording;

pub use calendar::Timestamp;
pub use headers::{HeaderValues, write_headers};
pub(crate) use headers::{list_headers, names_over, tightest};
pub use problem::Problem;
pub use refusal::Form;
pub use wording::{EXPOSE, HEADER_NAMES, Layout, Wording};
