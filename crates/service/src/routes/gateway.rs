//! Forward auth: a gateway asks about a request that it carries itself. It sends the client's headers as its own.

use super::{RouteRequest, Routed, bad_request};
use crate::arrival::Arrival;
use crate::{Hosted, Reply, Sight, Step, admit};
use rltbe_limiter::rules::{Target, Via, parse_address};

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

pub async fn auth(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let lacking = || bad_request("The gateway must send X-Forwarded-Method and X-Forwarded-Uri.");
    let method = request.header("x-forwarded-method").ok_or_else(lacking)?;
    let target = request.header("x-forwarded-uri").ok_or_else(lacking)?;
    let host = request.header("x-forwarded-host");
    Ok(judge(on, forwarded(request, method, host, target)).await)
}

/// Envoy keeps the client's method, and appends the client's path to the route's.
pub async fn auth_at_path(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let head = request.head();
    let target = format!("/{}?{}", request.variable, head.target().query);
    Ok(judge(on, forwarded(request, head.method(), head.header("rltbe-host"), &target)).await)
}

/// nginx takes any status but 2xx, 401 and 403 for a failure.
pub async fn auth_request(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let reply = auth(on, request).await?;
    if reply.status == 200 {
        return Ok(reply);
    }
    let status = reply.status.to_string();
    Ok(Reply { status: 403, ..reply }.with("RLTBE-Status", &status))
}
