//! How a message reaches the ledger: through this host's own, or over HTTP to a host that lends it.

use super::Failure;
use crate::config::trust_url;
use crate::{Edits, Fetch, Host, Io, Pending, Store};
use rltbe_ledger::hex;
use rltbe_limiter::rules::OWN_ROUTES;

const LARGEST_ANSWER: usize = 64 * 1024 * 1024;

/// Starts at once. `secret` is the fingerprint of `RLTBE_SECRET`.
pub fn carry(
    object: &str,
    message: &str,
    secret: Option<u64>,
    host: &dyn Host,
) -> Result<Pending, Failure> {
    if host.has(Store::Ledger) {
        return Ok(host.start(Io::Ledger { object, message }));
    }
    let base = host.text("RLTBE_LEDGER_URL").ok_or(Failure::NotBound)?;
    trust_url("RLTBE_LEDGER_URL", &base, host).map_err(Failure::Untrusted)?;
    let mut headers = Edits::default();
    let token = host.text("RLTBE_LEDGER_TOKEN").unwrap_or_default();
    headers.set("authorization", &format!("Bearer {token}"));
    headers.set("rltbe-object", object);
    headers.set("rltbe-fingerprint", &fingerprint_header(secret));
    let base = base.split(OWN_ROUTES).next().unwrap_or_default().trim_end_matches('/');
    let url = &format!("{base}{OWN_ROUTES}ledger");
    let post = Fetch::post(url, &headers, message, LARGEST_ANSWER);
    let response = host.fetch(Fetch { deadline: rltbe_ledger::TIMEOUT, ..post });
    Ok(Box::pin(async { response.await?.into_ledger_answer() }))
}

/// Hosts that share a ledger must hash keys alike, and this shows whether they do.
pub fn fingerprint_header(secret: Option<u64>) -> String {
    hex(secret.unwrap_or(0))
}
