//! Forward: what changes in an allowed request, and in its response.

use crate::reply::cors_grant;
use crate::{Awaits, Edits, Host, LimitHeaders, Reader, Ticket};
use rltbe_limiter::rules::file::Action;
use rltbe_limiter::rules::value::CostSource;
use rltbe_limiter::rules::{Facts, OWN_HEADERS, Request, Rules, Via};
use rltbe_limiter::{Decision, Span};
use rltbe_meter::llm::Splice;

/// The encodings of a response that every host can decode.
const READABLE: [&str; 4] = ["gzip", "deflate", "br", "identity"];

pub struct Forward {
    /// How long the request waits before it goes to the origin.
    pub delay: Span,
    pub request: Edits,
    pub response: LimitHeaders,
    /// Further headers, for a response that the host makes because it cannot reach the origin.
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

impl Forward {
    /// It has no ticket yet.
    pub(crate) fn new(
        request: &Request,
        decision: &Decision,
        origin: &Origin,
        traceparent: Option<String>,
        awaits: Option<Awaits>,
        rules: &Rules,
    ) -> Self {
        let mut edits = Edits::default();
        remove_forgeries(request, &mut edits);
        if origin.is_named && request.via == Via::Client {
            name_public_host(request, rules, &mut edits);
        }
        let mut add = |name, value: Option<&str>| {
            if let Some(value) = value.filter(|value| !value.is_empty()) {
                edits.set(name, value);
            }
        };
        add("RLTBE-Origin-Secret", origin.secret.as_deref());
        if origin.is_named {
            let address = Facts::new(request, rules).address();
            add("RLTBE-Client-IP", address.map(|address| address.to_string()).as_deref());
        }
        if !decision.is_within_all() {
            add("RLTBE-Shadow", Some(&decision.names_over(Action::Shadow)));
            add("RLTBE-Degraded", Some(&decision.names_over(Action::Degrade)));
        }
        add("traceparent", traceparent.as_deref());
        if awaits == Some(Awaits::Content) {
            add("accept-encoding", readable_encodings(request).as_deref());
        }

        let delay = decision.delay();
        let unreached = cors_grant(request, rules);
        let reader = Reader {
            is_page: !unreached.is_empty(),
            is_authorized: request.header("authorization").is_some(),
            may_be_anyone: rules.headers.cacheable,
        };
        Self {
            delay,
            request: edits,
            response: LimitHeaders::new(decision, reader, decision.at() + delay),
            unreached,
            drops_body: decision.is_preflight(),
            splice: usage_splice(request, decision),
            ticket: None,
        }
    }
}

/// The origin trusts the limiter's own headers, and many servers read an underscore as a dash.
fn remove_forgeries(request: &Request, edits: &mut Edits) {
    for name in request.header_names() {
        if name.strip_prefix(OWN_HEADERS).is_some_and(|rest| rest.starts_with(['-', '_'])) {
            edits.remove(name);
        }
    }
}

/// A named origin is called by its own name, and has to be told by which the client knows it. Only a
/// trusted proxy may have said so already.
fn name_public_host(request: &Request, rules: &Rules, edits: &mut Edits) {
    let is_proxied = request.peer.is_some_and(|peer| rules.trusted_proxies.holds(peer));
    let target = request.target();
    for (name, value) in
        [("x-forwarded-host", target.authority), ("x-forwarded-proto", target.scheme)]
    {
        if !is_proxied || request.header(name).is_none() {
            edits.set(name, value);
        }
    }
    if !is_proxied {
        edits.remove("forwarded");
    }
}

/// The change with which a model's stream has the count that a rule is waiting for.
fn usage_splice(request: &Request, decision: &Decision) -> Option<Splice> {
    let Some(Ok(body)) = &request.body else { return None };
    body.usage_splice.clone().filter(|_| decision.sources().any(|it| *it == CostSource::Llm))
}

/// A client must not hide its usage by asking for an encoding that cannot be read here. Gives the
/// rest of `Accept-Encoding`, if it asks for one.
fn readable_encodings(request: &Request) -> Option<String> {
    let offered = request.header("accept-encoding")?;
    let is_readable = |coding: &&str| {
        let name = coding.split(';').next().unwrap_or_default().trim();
        READABLE.iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    let readable = offered.split(',').filter(is_readable).collect::<Vec<_>>().join(",");
    (readable != offered)
        .then(|| if readable.is_empty() { "identity".to_owned() } else { readable })
}
