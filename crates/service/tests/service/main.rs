//! The whole service, on the in-memory host.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod fleet;
mod jobs;
mod ledger;
mod live;
mod requests;
mod tickets;
