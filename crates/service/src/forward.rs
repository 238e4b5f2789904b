//! Forward: what changes in an allowed request, and in its response.

use crate::arrival::Arrival;
use crate::edits::AUTHORIZED;
use crate::{Awaits, Edit, Edits, Host, Incoming, Ticket};
use rltbe_limiter::answer::HEADER_NAMES;
use rltbe_limiter::answer::write_headers;
use rltbe_limiter::rules::file::Action;
use rltbe_limiter::rules::value::CostSource;
use rltbe_limiter::rules::{Facts, Request, Rules};
use rltbe_limiter::{Decision, Span, Time};
use rltbe_meter::llm::Splice;

/// The encodings of a response that every host can decode.
const READABLE: [&str; 4] = ["gzip", "deflate", "br", "identity"];

pub struct Forward {
    /// How long the request waits before it goes to the origin.
    pub delay: Span,
    pub request: Edits,
    pub response: Edits,
    /// Further edits, for a response that the host makes because it cannot reach the origin.
    pub unreached: Edits,
    /// The response is to lose its body. An origin that ignores the method would answer a preflight with
    /// data that no rule has charged for.
    pub drops_body: bool,
    /// A change to the request's body, for a host that can send it again unchanged if the origin
    /// rejects it. That host must also keep [the count](rltbe_meter::llm::without_usage_event) from the client.
    pub splice: Option<Splice>,
    pub ticket: Option<Ticket>,
}

/// What the settings say of the origin.
#[derive(Default)]
pub struct Origin {
    /// An origin that is named sees the Worker's address, and not the client's.
    is_named: bool,
    secret: Option<String>,
}

impl Origin {
    pub fn of(host: &dyn Host) -> Self {
        let is_named = host.text("RLTBE_ORIGIN").is_some() || host.binds("RLTBE_ORIGIN");
        Self { is_named, secret: host.text("RLTBE_ORIGIN_SECRET") }
    }
}

pub fn request_edits(
    request: &Arrival,
    origin: &Origin,
    decision: &Decision,
    traceparent: Option<String>,
    awaits: Option<Awaits>,
) -> Edits {
    let mut edits = Edits::default();
    // The origin trusts these names, and many servers read an underscore as a dash.
    for name in request.incoming.header_names("rltbe") {
        if name.starts_with("rltbe-") || name.starts_with("rltbe_") {
            edits.push(Edit::Delete, &name, "");
        }
    }
    let rules = decision.rules().filter(|_| origin.is_named);
    if let Some(rules) = rules.filter(|_| !request.is_relayed()) {
        name_public_host(request, rules, &mut edits);
    }
    let mut set = |name, value: &str| {
        if !value.is_empty() {
            edits.push(Edit::Set, name, value);
        }
    };
    set("RLTBE-Origin-Secret", origin.secret.as_deref().unwrap_or_default());
    if let Some(address) = rules.and_then(|rules| Facts::new(request, rules).address()) {
        set("RLTBE-Client-IP", &address.to_string());
    }
    if !decision.is_within_all() {
        set("RLTBE-Shadow", &decision.names_over(Action::Shadow));
        set("RLTBE-Degraded", &decision.names_over(Action::Degrade));
    }
    set("traceparent", traceparent.as_deref().unwrap_or_default());
    if awaits == Some(Awaits::Content) {
        set("accept-encoding", &readable_encodings(request.incoming).unwrap_or_default());
    }
    edits
}

/// A named origin is called by its own name, and has to be told by which the client knows it. Only a
/// trusted proxy may have said so already.
fn name_public_host(request: &Arrival, rules: &Rules, edits: &mut Edits) {
    let is_proxied = request.peer().is_some_and(|peer| rules.trusted_proxies.holds(peer));
    let target = request.target();
    for (name, value) in
        [("x-forwarded-host", target.authority), ("x-forwarded-proto", target.scheme)]
    {
        if !is_proxied || request.header(name).is_none() {
            edits.push(Edit::Set, name, value);
        }
    }
    if !is_proxied {
        edits.push_own(Edit::Delete, "forwarded", "");
    }
}

/// The change with which a model's stream has the count that a rule is waiting for.
pub fn usage_splice(request: &Arrival, decision: &Decision) -> Option<Splice> {
    let body = request.body.get()?.as_ref().ok()?;
    body.usage_splice.clone().filter(|_| decision.sources().any(|it| *it == CostSource::Llm))
}

/// A client must not hide its usage by asking for an encoding that cannot be read here. Gives the
/// rest of `Accept-Encoding`, if it asks for one.
fn readable_encodings(request: &dyn Incoming) -> Option<String> {
    let offered = request.header("accept-encoding")?;
    let is_readable = |coding: &&str| {
        let name = coding.split(';').next().unwrap_or_default().trim();
        READABLE.iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    let readable = offered.split(',').filter(is_readable).collect::<Vec<_>>().join(",");
    (readable != offered)
        .then(|| if readable.is_empty() { "identity".to_owned() } else { readable })
}

/// What a request says of who will read its limit headers.
#[derive(Clone, Copy)]
pub struct Reader {
    /// A page that may read them.
    pub is_page: bool,
    pub has_authorization: bool,
}

/// Adds the limit headers.
///
/// An origin may have limits of its own: its policies stay beside ours, and its `X-RateLimit-*` stay in
/// place of ours if it has less left. What a cached response says is left is out of date, and is dropped.
pub fn response_edits(decision: &Decision, reader: Reader, now: Time) -> Edits {
    let mut edits = Edits::with_capacity(704);
    let is_cacheable = decision.rules().is_some_and(|rules| rules.headers.cacheable);
    write_headers(decision, now, &mut |name, value| {
        if edits.is_empty() {
            edits.push_own(Edit::DeleteIfAged, "RateLimit", "");
            edits.push_own(Edit::DeleteIfAged, "X-RateLimit-Remaining", "");
            if !is_cacheable {
                let kind = if reader.has_authorization { AUTHORIZED } else { "" };
                edits.push_own(Edit::StopIfShared, "cache-control", kind);
            }
            if reader.is_page {
                edits.push_own(
                    Edit::Append,
                    "Access-Control-Expose-Headers",
                    &HEADER_NAMES.join(", "),
                );
            }
        }
        if name == "X-RateLimit-Remaining" {
            edits.push_own(Edit::StopIfBelow, name, value);
        }
        let edit = if name.starts_with("RateLimit") { Edit::AddItem } else { Edit::Set };
        edits.push_own(edit, name, value);
    });
    edits
}
