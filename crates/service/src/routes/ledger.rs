//! Lends this host's ledger to other hosts.

use super::{Routed, body_text};
use crate::arrival::Arrival;
use crate::link::{TOTALS, shard_name, status_for};
use crate::reply::JSON;
use crate::{Hosted, Io, Reply, Store};
use rltbe_ledger::SHARDS;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Request, value::Name};

const LARGEST_MESSAGE: usize = 4 * 1024 * 1024;

fn is_object(object: &str) -> bool {
    match object.split_once(':') {
        Some((kind, name)) => kind == TOTALS && name.parse::<Name>().is_ok(),
        None => object == TOTALS || (0..SHARDS).any(|shard| shard_name(shard) == object),
    }
}

pub async fn carry(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let object = request.header("rltbe-object").filter(|object| is_object(object));
    let fault = |status, why| Err(Problem::new(status, why).into());
    match object {
        _ if !on.host.has(Store::Ledger) => fault(404, "This host has no ledger of its own."),
        _ if request.header("rltbe-fingerprint") != Some(&on.fingerprint()) => {
            fault(409, "RLTBE_SECRET differs between the two hosts. Give both the same.")
        }
        None => fault(400, "RLTBE-Object must name a ledger object."),
        Some(object) => {
            let message = &body_text(on, request, LARGEST_MESSAGE).await?;
            let answer = on.host.start(Io::Ledger { object, message }).await;
            let answer = answer.map_err(|why| Problem::new(status_for(&why), why.to_string()))?;
            Ok(Reply::new(200, JSON, answer.unwrap_or_default()))
        }
    }
}
