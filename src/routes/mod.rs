//! The Worker's own routes.

mod ask;
mod gate;
mod observe;
mod rules;

pub use gate::Gate;

use crate::host::Scope;
use crate::incoming::Incoming;
use crate::reply::Reply;
use gate::Access::{self, Admin, Anyone, Page, Service};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{OWN_ROUTES, Request};
use wasm_bindgen::JsValue;

/// Each route, its methods, and who may use it.
const ROUTES: [(&str, &str, Access); 11] = [
    ("budget", "GET, OPTIONS", Anyone),
    ("check", "POST", Service),
    ("metrics", "GET", Service),
    ("status", "GET", Admin),
    ("lookup", "POST", Admin),
    ("rules", "GET, PUT, DELETE", Admin),
    ("rollback", "POST", Admin),
    ("deploy", "POST", Admin),
    ("", "GET", Page),
    ("dashboard.js", "GET", Page),
    ("dashboard.css", "GET", Page),
];

/// A route's own failure is a reply too, so `?` can return either kind.
type Routed = Result<Reply, Reply>;

impl From<Problem> for Reply {
    fn from(problem: Problem) -> Self {
        Self::from(&problem)
    }
}

pub async fn serve(request: &mut Incoming, scope: &Scope) -> JsValue {
    let name = request.target().path.strip_prefix(OWN_ROUTES).unwrap_or_default().to_owned();
    let (Ok(reply) | Err(reply)) = route(&name, request, scope).await;
    let reply = if name == "budget" { reply.readable_by(request) } else { reply };
    reply.with("X-Content-Type-Options", "nosniff").send()
}

async fn route(name: &str, request: &mut Incoming, scope: &Scope) -> Routed {
    let (_, methods, access) =
        ROUTES.iter().find(|(known, ..)| *known == name).ok_or_else(gate::not_found)?;
    gate::enter(*access, request, scope).await?;
    let method = if request.method == "HEAD" { "GET" } else { &request.method };
    if !methods.split(", ").any(|allowed| allowed == method) {
        return Err(Reply::from(Problem::new(405, format!("This route takes {methods}.")))
            .with("Allow", methods));
    }
    match (name, method) {
        ("budget", "OPTIONS") => Ok(ask::preflight(request)),
        ("budget", _) => ask::budget(request, scope).await,
        ("check", _) => ask::check(request, scope).await,
        ("lookup", _) => ask::lookup(request, scope).await,
        ("metrics", _) => observe::metrics(scope).await,
        ("status", _) => Ok(observe::status(scope).await),
        ("rules", "GET") => rules::show(scope).await,
        ("rules", "PUT") => rules::change(rules::Change::Put, request, scope).await,
        ("rules", _) => rules::change(rules::Change::Delete, request, scope).await,
        ("rollback", _) => rules::change(rules::Change::Rollback, request, scope).await,
        ("deploy", _) => rules::change(rules::Change::Deploy, request, scope).await,
        (file, _) => Ok(observe::dashboard(file)),
    }
}

async fn body_text(request: &Incoming, most: usize) -> Result<String, Problem> {
    let bytes = request.read_body(most).await?;
    if bytes.len() > most {
        return Err(Problem::new(413, format!("The body may be at most {} KiB.", most / 1024)));
    }
    String::from_utf8(bytes.to_vec()).map_err(|_| Problem::new(400, "The body is not UTF-8 text."))
}
