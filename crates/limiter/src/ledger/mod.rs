//! The isolate's side of the ledger, behind quotas and `synced` and `exact` rates.
//!
//! A request that must wait for the ledger puts `exact` questions. Everything else goes into an
//! `outbox`, from which the host takes `deliveries`. `meter` is what an isolate knows of a quota, and
//! `synced` the same for a synced rate.

mod breaker;
mod clock;
mod deliveries;
mod exact;
mod gathering;
mod inspect;
mod link;
mod meter;
mod outbox;
mod synced;
mod terms;

pub use deliveries::Timer;
pub use exact::Asked;
pub use inspect::{Sight, Source};
pub(crate) use link::Link;
pub use outbox::Delivery;
pub(crate) use synced::LEDGER_BURSTS;
pub(crate) use terms::{Billed, Terms};
