//! Lends this host's ledger to other hosts.

use super::gate::{LEDGER, is_among, too_short};
use super::{RouteRequest, Routed, bad_request};
use crate::ledger_client::transport::fingerprint_header;
use crate::ledger_client::{TOTALS, shard_name};
use crate::reply::JSON;
use crate::{Hosted, Io, Reply, Store};
use rltbe_ledger::SHARDS;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::value::Name;
use rltbe_limiter::rules::{Secret, bearer};

fn is_object(object: &str) -> bool {
    match object.split_once(':') {
        Some((kind, name)) => kind == TOTALS && name.parse::<Name>().is_ok(),
        None => object == TOTALS || (0..SHARDS).any(|shard| shard_name(shard) == object),
    }
}

/// The object that a message is for, by its request's headers. `fingerprint` is that of this host's secret.
fn object_of<'a>(
    header: &dyn Fn(&str) -> Option<&'a str>,
    fingerprint: Option<u64>,
) -> Result<&'a str, Problem> {
    if header("rltbe-fingerprint") != Some(&fingerprint_header(fingerprint)) {
        let why = "RLTBE_SECRET differs between the two hosts. Give both the same.";
        return Err(Problem::new(409, why));
    }
    let object = header("rltbe-object").filter(|object| is_object(object));
    object.ok_or_else(|| bad_request("RLTBE-Object must name a ledger object."))
}

pub(super) async fn carry(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    if !on.host.has(Store::Ledger) {
        return Err(Problem::new(404, "This host has no ledger of its own.").into());
    }
    let object = object_of(&|name| request.header(name), on.limiter().secret_fingerprint())?;
    let message = &request.text(Lender::LARGEST_MESSAGE).await?;
    let answer = on.host.start(Io::Ledger { object, message }).await;
    let answer = answer.map_err(|why| Problem::new(why.status(), why.to_string()))?;
    Ok(Reply::new(200, JSON, answer.unwrap_or_default()))
}

/// Who may use this route, for a server that holds a ledger and has no service.
pub struct Lender {
    secret: Secret,
    tokens: Vec<String>,
}

impl Lender {
    pub const LARGEST_MESSAGE: usize = 4 * 1024 * 1024;

    /// `setting` gives a variable. A server that `is_private` needs no token, since only its own machine can call.
    pub fn new(setting: &dyn Fn(&str) -> Option<String>, is_private: bool) -> Result<Self, String> {
        let text = |name| Some(setting(name)?.trim().to_owned()).filter(|text| !text.is_empty());
        let mut tokens = Vec::new();
        for (name, token) in LEDGER.into_iter().filter_map(|name| Some((name, text(name)?))) {
            if let Some(complaint) = too_short(name, &token) {
                return Err(complaint);
            }
            tokens.push(token);
        }
        if tokens.is_empty() && !is_private {
            return Err(
                "set RLTBE_LEDGER_TOKEN before you listen where other machines can call".into()
            );
        }
        let secret = text("RLTBE_SECRET").ok_or(
            "set RLTBE_SECRET, to the same as in the programs that share this ledger. Make one with: openssl rand -hex 32",
        )?;
        Ok(Self { secret: Secret::new(secret.as_bytes()), tokens })
    }

    /// The object that a request with these headers may send its message to.
    pub fn object<'a>(&self, header: &dyn Fn(&str) -> Option<&'a str>) -> Result<&'a str, Problem> {
        let offered = header("authorization").and_then(bearer).unwrap_or_default();
        if !self.tokens.is_empty() && !is_among(offered, &self.tokens, self.secret) {
            return Err(Problem::new(401, "This ledger needs its RLTBE_LEDGER_TOKEN."));
        }
        object_of(header, Some(self.secret.fingerprint()))
    }
}
