//! The routes under `/.rltbe/`.

mod ask;
mod gate;
mod gateway;
mod ledger;
mod lookup;
mod observe;
mod overrides;
mod requests;
mod rules;
mod usage;

pub use gate::{Gate, short_tokens};

use crate::arrival::{About, Arrival};
use crate::room::{NO_ROOM, Use};
use crate::{Hosted, Incoming, Reply, body};
use gate::Access::{self, Admin, Anyone, Gateway, Ledger, Page, Service, Usage};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Facts, OWN_ROUTES, from_json};
use rules::Change::{Delete, Deploy, Put, Rollback};
use serde_json::{Map, Value};
use std::future::ready;
use std::pin::Pin;

const ANY: &str = "*";
const LARGEST_QUESTION: usize = 32 * 1024;

/// A route's own failure is a reply too, so `?` can return either kind.
type Routed = Result<Reply, Reply>;
type Handler =
    for<'a> fn(Hosted<'a>, &'a Arrival<'a>) -> Pin<Box<dyn Future<Output = Routed> + 'a>>;

/// Each route's name and method, who may use it, and what answers it.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, Access, Handler)] = &[
    ("budget",        "GET",     Anyone,  |on, request| Box::pin(ask::budget(on, request))),
    ("budget",        "OPTIONS", Anyone,  |_, request| Box::pin(ready(ask::preflight(request)))),
    ("check",         "POST",    Service, |on, request| Box::pin(ask::check(on, request))),
    ("auth",          ANY,       Gateway, |on, request| Box::pin(gateway::auth(on, request))),
    ("auth/PATH",     ANY,       Gateway, |on, request| Box::pin(gateway::auth_at_path(on, request))),
    ("auth-request",  ANY,       Gateway, |on, request| Box::pin(gateway::auth_request(on, request))),
    ("admission",     "POST",    Service, |on, request| Box::pin(gateway::admission(on, request))),
    ("ledger",        "POST",    Ledger,  |on, request| Box::pin(ledger::carry(on, request))),
    ("metrics",       "GET",     Service, |on, _| Box::pin(observe::metrics(on))),
    ("usage",         "GET",     Usage,   |on, request| Box::pin(usage::show(on, request))),
    ("usage/restart", "POST",    Admin,   |on, request| Box::pin(usage::restart(on, request))),
    ("status",        "GET",     Admin,   |on, request| Box::pin(observe::status(on, request))),
    ("lookup",        "POST",    Admin,   |on, request| Box::pin(lookup::lookup(on, request))),
    ("rules",         "GET",     Admin,   |on, _| Box::pin(rules::show(on))),
    ("rules",         "PUT",     Admin,   |on, request| Box::pin(rules::change(on, request, Put))),
    ("rules",         "DELETE",  Admin,   |on, request| Box::pin(rules::change(on, request, Delete))),
    ("rollback",      "POST",    Admin,   |on, request| Box::pin(rules::change(on, request, Rollback))),
    ("deploy",        "POST",    Admin,   |on, request| Box::pin(rules::change(on, request, Deploy))),
    ("revisions",     "GET",     Admin,   |on, _| Box::pin(rules::revisions(on))),
    ("overrides",     "GET",     Admin,   |on, request| Box::pin(overrides::list(on, request))),
    ("overrides",     "POST",    Admin,   |on, request| Box::pin(overrides::create(on, request))),
    ("overrides/ID",  "DELETE",  Admin,   |on, request| Box::pin(overrides::remove(on, request))),
    ("reset",         "POST",    Admin,   |on, request| Box::pin(overrides::reset(on, request))),
    ("requests",      "GET",     Admin,   |on, _| Box::pin(requests::list(on))),
    ("requests",      "POST",    Anyone,  |on, request| Box::pin(requests::open(on, request))),
    ("requests",      "OPTIONS", Anyone,  |_, request| Box::pin(ready(ask::preflight(request)))),
    ("requests/ID/approve", "POST", Admin, |on, request| Box::pin(requests::approve(on, request))),
    ("requests/ID/decline", "POST", Admin, |on, request| Box::pin(requests::decline(on, request))),
    ("FILE",          "GET",     Page,    |_, request| Box::pin(ready(observe::file(request)))),
];

/// The name in [`ROUTES`] of what was asked for.
fn pattern(name: &str) -> String {
    let segment = |(at, text)| if at == 1 { "ID" } else { text };
    match observe::FILES.iter().any(|(file, _)| *file == name) {
        true => "FILE".to_owned(),
        false if name == "usage/restart" => name.to_owned(),
        false if name.starts_with("auth/") => "auth/PATH".to_owned(),
        false => name.split('/').enumerate().map(segment).collect::<Vec<_>>().join("/"),
    }
}

pub async fn serve(on: Hosted<'_>, name: &str, incoming: &dyn Incoming) -> Reply {
    let name = &pattern(name);
    let (Ok(reply) | Err(reply)) = route(on, name, &Arrival::new(incoming, About::Itself)).await;
    let is_public = ROUTES.iter().any(|&(known, _, access, _)| known == name && access == Anyone);
    let reply = if is_public { reply.readable_by(incoming, &on.rules()) } else { reply };
    reply.with("X-Content-Type-Options", "nosniff")
}

async fn route(on: Hosted<'_>, name: &str, request: &Arrival<'_>) -> Routed {
    let named = || ROUTES.iter().filter(|(known, ..)| *known == name);
    let method =
        if request.incoming.method() == "HEAD" { "GET" } else { request.incoming.method() };
    let found = named().find(|(_, known, ..)| *known == method || *known == ANY);
    let (_, _, access, _) = found.or(named().next()).ok_or_else(gate::not_found)?;
    gate::enter(on, *access, request).await?;
    let Some((.., handler)) = found else {
        let methods = named().map(|(_, method, ..)| *method).collect::<Vec<_>>().join(", ");
        let problem = Problem::new(405, format!("This route takes {methods}."));
        return Err(Reply::from(problem).with("Allow", &methods));
    };
    handler(on, request).await
}

async fn body_text(on: Hosted<'_>, request: &Arrival<'_>, most: usize) -> Result<String, Problem> {
    let length = request.incoming.header("content-length").and_then(|length| length.parse().ok());
    let expected = length.unwrap_or(most).min(most);
    let rules = on.rules();
    let claim = || on.state().route_bodies.claim(0, expected, Use::Routes, &rules);
    let _room = if most > LARGEST_QUESTION {
        Some(claim().ok_or_else(|| Problem::new(503, NO_ROOM))?)
    } else {
        None
    };
    let mut bytes = vec![0; body::read(request.incoming, expected, body::DEADLINE).await?];
    if bytes.len() > expected {
        return Err(Problem::new(413, format!("The body may be at most {} KiB.", most / 1024)));
    }
    request.incoming.copy_body(&mut bytes);
    String::from_utf8(bytes).map_err(|_| Problem::new(400, "The body is not UTF-8 text."))
}

/// The first value of a parameter in the query.
fn parameter(on: Hosted, request: &Arrival, name: &str) -> Option<String> {
    Facts::new(request, &on.rules()).query(name).next().map(String::from)
}

/// The id in a path such as `overrides/ID`.
fn id_in_path(request: &Arrival) -> Result<u64, Problem> {
    let route = request.incoming.target().path.strip_prefix(OWN_ROUTES).unwrap_or_default();
    let id = route.split('/').nth(1).and_then(|id| id.parse().ok());
    id.ok_or_else(|| Problem::new(404, "There is nothing with that id."))
}

/// A body that is a JSON object, or is empty.
async fn read_json(on: Hosted<'_>, request: &Arrival<'_>) -> Result<Map<String, Value>, Problem> {
    let text = body_text(on, request, LARGEST_QUESTION).await?;
    from_json(if text.trim().is_empty() { "{}" } else { &text }).map_err(invalid)
}

fn from_fields<T: serde::de::DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Problem> {
    from_json(&Value::from(fields).to_string()).map_err(invalid)
}

fn invalid(error: rltbe_limiter::rules::Error) -> Problem {
    Problem::new(400, format!("The body is not valid: {error}"))
}

fn object(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    let mut object = Map::new();
    object.extend(fields.into_iter().map(|(name, value)| (name.to_owned(), value)));
    object.into()
}

/// Ids and times come as text from some services and as numbers from others.
fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
