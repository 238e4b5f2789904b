//! The whole service, on the in-memory host.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod bystanders;
mod fleet;
mod hints;
mod jobs;
mod ledger;
mod live;
mod load;
mod names;
mod outages;
mod requests;
mod spellings;
mod tickets;
mod warnings;
