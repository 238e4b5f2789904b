//! Routes at which a gateway asks about a request that it carries itself: forward auth, and
//! Kubernetes admission.

use super::{Routed, body_text};
use crate::arrival::{About, Arrival, Forwarded};
use crate::reply::JSON;
use crate::{Edit, Hosted, Reply, Sight, Step};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::value::Named;
use rltbe_limiter::rules::{Described, OWN_ROUTES, Request, parse_address};
use serde_json::{Value, value::RawValue};

const LARGEST_REVIEW: usize = 7 * 1024 * 1024;

/// The refusal, or else a 200 that has the limit headers and those for the origin.
async fn judge(on: Hosted<'_>, request: &Arrival<'_>, about: About) -> Reply {
    let about = Arrival { sight: Sight::HEAD, ..Arrival::new(request.incoming, about) };
    match on.pass(about, on.host.now()).await {
        Step::Answer(refusal) => Reply::clone(&refusal),
        Step::Forward(forward) => {
            on.host.sleep(forward.delay).await;
            let edits = forward.response.iter().chain(forward.request.iter());
            let given = edits.filter(|(edit, ..)| matches!(edit, Edit::Set | Edit::AddItem));
            let mut reply = Reply::new(200, "text/plain", "");
            given.for_each(|(_, name, value)| reply.headers.push_own(Edit::Set, name, value));
            reply
        }
    }
}

fn forwarded(request: &Arrival, method: &str, host: Option<&str>, target: &str) -> About {
    let mut chain = request.header("x-forwarded-for").unwrap_or_default();
    if let Some((earlier, last)) = chain.rsplit_once(',')
        && request.incoming.peer_headers().is_some()
        && parse_address(last) == request.peer()
    {
        chain = earlier;
    }
    // A slash in the host would otherwise become the start of the path.
    let host = host.unwrap_or_default().split(['/', '?', '#']).next().unwrap_or_default();
    About::Forwarded(Box::new(Forwarded {
        method: method.to_ascii_uppercase(),
        host: host.to_owned(),
        target: target.to_owned(),
        peer: chain.rsplit(',').next().and_then(parse_address),
        chain: chain.to_owned(),
    }))
}

pub async fn auth(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let given = request.header("x-forwarded-method").zip(request.header("x-forwarded-uri"));
    let lacking =
        || Problem::new(400, "The gateway must send X-Forwarded-Method and X-Forwarded-Uri.");
    let (method, target) = given.ok_or_else(lacking)?;
    Ok(judge(on, request, forwarded(request, method, request.header("x-forwarded-host"), target))
        .await)
}

/// Envoy keeps the client's method, and appends the client's path to the route's.
pub async fn auth_at_path(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let own = request.target();
    let path = own.path.strip_prefix(OWN_ROUTES).and_then(|route| route.strip_prefix("auth"));
    let target = format!("{}?{}", path.unwrap_or("/"), own.query);
    Ok(judge(
        on,
        request,
        forwarded(request, request.method(), request.header("rltbe-host"), &target),
    )
    .await)
}

/// nginx takes any status but 2xx, 401 and 403 for a failure.
pub async fn auth_request(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let reply = auth(on, request).await?;
    let status = reply.status.to_string();
    Ok(if reply.status == 200 {
        reply
    } else {
        Reply { status: 403, ..reply }.with("RLTBE-Status", &status)
    })
}

/// The fields of a JSON object, each still as JSON. A review holds whole objects that no rule reads.
struct Fields<'a>(Named<String, &'a RawValue>);

impl<'a> Fields<'a> {
    fn of(json: &'a str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    fn json(&self, name: &str) -> &'a str {
        self.0.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value.get())
    }

    fn text(&self, name: &str) -> String {
        serde_json::from_str(self.json(name)).unwrap_or_default()
    }
}

pub async fn admission(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let (uid, about) = review(&body_text(on, request, LARGEST_REVIEW).await?)?;
    let mut verdict = r#""allowed":true"#.to_owned();
    if let Some(about) = about
        && let refusal = judge(on, request, About::Another(about.into())).await
        && refusal.status != 200
    {
        let wait = refusal.headers.iter().find(|(_, name, _)| *name == "Retry-After");
        let details = wait.map(|(.., secs)| {
            format!(r#","reason":"TooManyRequests","details":{{"retryAfterSeconds":{secs}}}"#)
        });
        let detail = Some(Fields::of(&refusal.body).text("detail")).filter(|it| !it.is_empty());
        let (code, message) = (refusal.status, Value::from(detail.unwrap_or(refusal.body)));
        verdict = format!(
            r#""allowed":false,"status":{{"code":{code},"message":{message}{}}}"#,
            details.unwrap_or_default()
        );
    }
    let kind = r#""apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview""#;
    Ok(Reply::new(200, JSON, format!("{{{kind},\"response\":{{\"uid\":{uid},{verdict}}}}}\n")))
}

/// The review's id, and its request unless that is a dry run, which is never charged.
fn review(json: &str) -> Result<(Value, Option<Described>), Problem> {
    let asked = Fields::of(Fields::of(json).json("request"));
    let (uid, resource) = (asked.text("uid"), Fields::of(asked.json("resource")));
    if uid.is_empty() {
        return Err(Problem::new(400, "The body is not an AdmissionReview with a request."));
    }
    let namespace = Some(asked.text("namespace")).filter(|name| !name.is_empty());
    let mut path =
        format!("/{}/{}", namespace.as_deref().unwrap_or("-"), resource.text("resource"));
    for (mark, part) in [(".", resource.text("group")), ("/", asked.text("subResource"))] {
        path.extend([if part.is_empty() { "" } else { mark }, &part]);
    }
    let user = Some(Fields::of(asked.json("userInfo")).text("username"));
    let about = Described { user, ..Described::new(&asked.text("operation"), &path) };
    Ok((uid.into(), (asked.json("dryRun") != "true").then_some(about)))
}
