//! Lends this host's ledger to other hosts.

use super::{RouteRequest, Routed, bad_request};
use crate::ledger_client::transport::fingerprint_header;
use crate::ledger_client::{TOTALS, shard_name};
use crate::reply::JSON;
use crate::{Hosted, Io, Reply, Store};
use rltbe_ledger::SHARDS;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::value::Name;

const LARGEST_MESSAGE: usize = 4 * 1024 * 1024;

fn is_object(object: &str) -> bool {
    match object.split_once(':') {
        Some((kind, name)) => kind == TOTALS && name.parse::<Name>().is_ok(),
        None => object == TOTALS || (0..SHARDS).any(|shard| shard_name(shard) == object),
    }
}

pub async fn carry(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    if !on.host.has(Store::Ledger) {
        return Err(Problem::new(404, "This host has no ledger of its own.").into());
    }
    let fingerprint = fingerprint_header(on.limiter().secret_fingerprint());
    if request.header("rltbe-fingerprint") != Some(&fingerprint) {
        let why = "RLTBE_SECRET differs between the two hosts. Give both the same.";
        return Err(Problem::new(409, why).into());
    }
    let object = request.header("rltbe-object").filter(|object| is_object(object));
    let object = object.ok_or_else(|| bad_request("RLTBE-Object must name a ledger object."))?;
    let message = &request.text(LARGEST_MESSAGE).await?;
    let answer = on.host.start(Io::Ledger { object, message }).await;
    let answer = answer.map_err(|why| Problem::new(why.status(), why.to_string()))?;
    Ok(Reply::new(200, JSON, answer.unwrap_or_default()))
}
