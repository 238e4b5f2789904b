//! How a message reaches the ledger: through this host's own, or over HTTP to a host that lends it.

use super::Failure;
use crate::config::trust_url;
use crate::{Edits, Fetch, Host, Io, IoError, Pending, Response, Store};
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
    Ok(Box::pin(async { answer_in(response.await?) }))
}

/// Hosts that share a ledger must hash keys alike, and this shows whether they do.
pub fn fingerprint_header(secret: Option<u64>) -> String {
    hex(secret.unwrap_or(0))
}

/// The status with which a host passes on a failure of the ledger that it lends.
pub fn status_for(error: &IoError) -> u16 {
    match error {
        IoError::Overloaded => 529,
        IoError::TimedOut(_) => 504,
        IoError::Failed(_) => 503,
    }
}

/// What the ledger at another host has answered. This reverses [`status_for`].
fn answer_in(Response { status, body }: Response) -> Result<Option<String>, IoError> {
    match status {
        200 => Ok(Some(body)),
        529 => Err(IoError::Overloaded),
        504 => Err(IoError::TimedOut(rltbe_ledger::TIMEOUT)),
        _ => Err(IoError::Failed(format!("the ledger answered {status}: {body:.300}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_borrows_the_ledger_learns_which_failures_are_not_to_be_repeated() {
        let passed_on =
            |error: &IoError| answer_in(Response { status: status_for(error), body: "why".into() });
        for error in &[IoError::Overloaded, IoError::TimedOut(rltbe_ledger::TIMEOUT)] {
            assert_eq!(passed_on(error).as_ref(), Err(error));
        }
        let failed = IoError::failed("why");
        assert_eq!(passed_on(&failed), Err(IoError::failed("the ledger answered 503: why")));
    }
}
