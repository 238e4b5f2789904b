//! The whole service, on the in-memory host.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod fleet;
mod hints;
mod jobs;
mod ledger;
mod live;
mod names;
mod requests;
mod tickets;
