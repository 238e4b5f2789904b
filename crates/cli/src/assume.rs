//! What `explain` and `test` assume of a request that is only described.

use crate::CLOUDFLARE;
use rltbe_limiter::Time;
use rltbe_rules::file::Jwt;
use rltbe_rules::{Claims, Described, Facts, Rules, Token};
use std::net::Ipv4Addr;

const USUAL_ADDRESS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const TRUSTED: &str = "The token's signature is taken on trust here. The Worker verifies it.";
const NOT_TRUSTED: &str = "The token is malformed, out of date, or of another issuer or audience, so it counts as absent.";

/// The request as the Worker would see it, and a note on each thing that had to be assumed.
pub fn complete(mut request: Described, rules: &Rules, now: Time) -> (Described, Vec<String>) {
    if request.peer.is_none() && request.header(CLOUDFLARE.address).is_none() {
        request.peer = Some(USUAL_ADDRESS.into());
    }
    request = request.behind(CLOUDFLARE);
    // Cloudflare joins a header that is sent twice, and the Worker cannot tell that it was.
    request.repeated.clear();

    let mut notes = Vec::new();
    request.claims.take_if(|claims| claims.is_empty());
    let head = request.to_request();
    if let Some(jwt) = &rules.jwt
        && let offered = jwt.offered(&Facts::new(&head, rules))
        && offered.iter().any(Option::is_some)
    {
        let trusted = claims_on_trust(offered.iter().flatten(), jwt, now);
        notes.push(if trusted.is_some() { TRUSTED } else { NOT_TRUSTED }.to_owned());
        if let Some(mut claims) = trusted {
            claims.extend(request.claims.unwrap_or_default());
            request.claims = Some(claims);
        }
    }
    if let Some(why) = request.customer.as_ref().and_then(|customer| customer.mistake(rules, false))
    {
        notes.push(format!("The customer's {why}."));
    }
    (request, notes)
}

/// The claims of the first token that would hold if its signature did.
fn claims_on_trust(
    mut offered: impl Iterator<Item = impl AsRef<str>>,
    jwt: &Jwt,
    now: Time,
) -> Option<Claims> {
    offered.find_map(|text| {
        let claims = Token::parse(text.as_ref())?.claims;
        jwt.accept(&claims, now).is_ok().then_some(claims)
    })
}
