//! The whole service, on the in-memory host.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic)]

mod bill;
mod by_name;
mod bystanders;
mod checks;
mod clients;
mod costs;
mod customers;
mod fleet;
mod gateways;
mod guard;
mod hints;
mod jobs;
mod ledger;
mod limit_headers;
mod live;
mod load;
mod logins;
mod meetings;
mod names;
mod outages;
mod overrides;
mod probe;
mod quotas;
mod refusals;
mod requests;
mod revisions;
mod spellings;
mod strict;
mod telemetry;
mod tickets;
mod usage;
