//! Forward auth: a gateway asks about a request that it carries itself. It sends the client's headers as its own.

use super::{RouteRequest, Routed, bad_request};
use crate::arrival::Arrival;
use crate::edits::escaped;
use crate::{Edits, Hosted, Reply, Sight, Step, admit, pairs_in};
use percent_encoding::percent_decode_str;
use rltbe_limiter::rules::{Facts, Target, Via, parse_address};

/// Of a refusal in one header. The shipped nginx file has a buffer for this much, and for the other headers.
const LARGEST_PACKED: usize = 24 * 1024;

/// The refusal, or else a 200 that has the limit headers and those for the origin.
pub async fn judge(on: Hosted<'_>, mut about: Arrival<'_>) -> Reply {
    about.request.sight = Sight::HEAD;
    let forward = match admit::judge(on, &mut about, on.now()).await {
        Step::Answer(refusal) => return Reply::clone(&refusal),
        Step::Forward(forward) => forward,
    };
    on.host.sleep(forward.delay).await;
    let mut reply = Reply::new(200, "text/plain", "");
    forward.response.set_without_cors(&mut reply.headers);
    for (name, value) in forward.request.iter().filter(|(_, value)| !value.is_empty()) {
        reply.headers.set_own(name, value);
    }
    if reply.headers.get("RLTBE-Client-IP").is_none()
        && let Some(address) = Facts::new(&about.request, &on.rules()).address()
    {
        reply.headers.set_address("RLTBE-Client-IP", address);
    }
    on.recycle(forward);
    reply
}

/// The request that the gateway has received. `target` is its path and its query.
fn forwarded<'a>(
    request: &RouteRequest<'a>,
    method: &str,
    host: Option<&str>,
    target: &str,
) -> Arrival<'a> {
    let mut hops = request.header("x-forwarded-for").unwrap_or_default();
    // A platform such as Cloudflare has appended the gateway's own address.
    if let Some((earlier, last)) = hops.rsplit_once(',')
        && request.arrival.incoming.peer_headers().is_some()
        && parse_address(last) == request.head().peer
    {
        hops = earlier;
    }
    // A slash in the host would otherwise become the start of the path.
    let host = host.unwrap_or_default().split(['/', '?', '#']).next().unwrap_or_default();

    let mut about = request.arrival.copy();
    let head = &mut about.request;
    head.via = Via::Gateway;
    head.set_line(&method.to_ascii_uppercase(), Target { authority: host, ..Target::of(target) });
    head.set_header("host", host, false);
    head.set_header("x-forwarded-for", hops, request.head().repeats("x-forwarded-for"));
    head.peer = hops.rsplit(',').next().and_then(parse_address);
    // A gateway's connections say nothing about a client's.
    head.connection.clear();
    about
}

/// A client's own request to a route, which a gateway has passed on.
pub fn passed_on<'a>(request: &RouteRequest<'a>) -> Arrival<'a> {
    let head = request.head();
    let Target { path, query, .. } = head.target();
    let host = request.header("x-forwarded-host");
    let mut arrival = forwarded(request, head.method(), host, &format!("{path}?{query}"));
    arrival.request.sight = Sight::HEAD;
    arrival
}

/// For a gateway that would misread the refusal's own status.
fn disguised(refusal: Reply, status: u16) -> Reply {
    let own = refusal.status.to_string();
    Reply { status, ..refusal }.with("RLTBE-Status", &own)
}

pub async fn auth(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let lacking = || bad_request("The gateway must send X-Forwarded-Method and X-Forwarded-Uri.");
    let method = request.header("x-forwarded-method").ok_or_else(lacking)?;
    let target = request.header("x-forwarded-uri").ok_or_else(lacking)?;
    let host = request.header("x-forwarded-host");
    Ok(judge(on, forwarded(request, method, host, target)).await)
}

/// Envoy keeps the client's method, and appends the client's path to the route's. It takes any 5xx for
/// an outage, in which it may be told to allow the request.
pub async fn auth_at_path(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let head = request.head();
    let target = format!("/{}?{}", request.variable, head.target().query);
    let reply =
        judge(on, forwarded(request, head.method(), head.header("rltbe-host"), &target)).await;
    Ok(if reply.status >= 500 { disguised(reply, 429) } else { reply })
}

/// nginx takes any status but 2xx, 401 and 403 for a failure. It keeps nothing of a refusal but headers that
/// it names, so it can ask for the whole of it in one header.
pub async fn auth_request(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let wants_whole = request.flag("refusal")?;
    let mut reply = auth(on, request).await?;
    if reply.status == 200 {
        return Ok(reply);
    }
    if wants_whole {
        let packed = pack(&reply);
        // nginx closes a connection on which a body is left unread.
        reply = Reply::new(reply.status, "text/plain", "").with("RLTBE-Refusal", &packed);
    }
    Ok(disguised(reply, 403))
}

/// Gives nginx the refusal that `auth_request` has packed, as a response. Nothing is charged.
pub fn auth_refusal(request: &RouteRequest<'_>) -> Routed {
    let refusal = request.header("rltbe-refusal").and_then(unpack);
    Ok(refusal.ok_or_else(|| bad_request("RLTBE-Refusal must be as auth-request gave it."))?)
}

/// A refusal that is too large loses its body, and then its headers.
fn pack(refusal: &Reply) -> String {
    let headers = refusal.headers.as_lines();
    let mut packed =
        [(headers, &*refusal.body), (headers, ""), ("", "")].into_iter().map(|(headers, body)| {
            let json = serde_json::to_string(&(refusal.status, headers, body)).unwrap_or_default();
            escaped(&json)
        });
    packed.find(|text| text.len() <= LARGEST_PACKED).unwrap_or_default()
}

fn unpack(packed: &str) -> Option<Reply> {
    let json = percent_decode_str(packed).decode_utf8_lossy();
    let (status, lines, body): (u16, String, String) = serde_json::from_str(&json).ok()?;
    let mut headers = Edits::default();
    for (name, value) in pairs_in(&lines) {
        headers.set(name, value);
    }
    (400..600).contains(&status).then_some(Reply { status, headers, body })
}
