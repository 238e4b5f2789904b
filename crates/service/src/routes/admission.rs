//! `POST admission`: Kubernetes asks about a change to its cluster.

use super::{RouteRequest, Routed, bad_request, gateway, object};
use crate::{Hosted, Reply};
use rltbe_limiter::rules::Described;
use rltbe_limiter::rules::value::Named;
use serde_json::{Value, json, value::RawValue};

const LARGEST_REVIEW: usize = 7 * 1024 * 1024;

/// The fields of a JSON object, each still as JSON. A review holds whole objects that no rule reads.
struct Fields<'a>(Named<String, &'a RawValue>);

impl<'a> Fields<'a> {
    fn of(json: &'a str) -> Self {
        Self(serde_json::from_str(json).unwrap_or_default())
    }

    fn json(&self, name: &str) -> &'a str {
        let Self(Named(fields)) = self;
        fields.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value.get())
    }

    fn object(&self, name: &str) -> Self {
        Self::of(self.json(name))
    }

    fn text(&self, name: &str) -> Option<String> {
        serde_json::from_str(self.json(name)).ok().filter(|text: &String| !text.is_empty())
    }
}

/// All that is kept of a review while it is judged.
struct Review {
    uid: String,
    is_dry_run: bool,
    request: Described,
}

impl Review {
    fn read(json: &str) -> Option<Self> {
        let asked = Fields::of(json).object("request");
        let resource = asked.object("resource");
        let namespace = asked.text("namespace").unwrap_or("-".to_owned());
        let mut path = format!("/{namespace}/{}", resource.text("resource").unwrap_or_default());
        if let Some(group) = resource.text("group") {
            path += &format!(".{group}");
        }
        if let Some(subresource) = asked.text("subResource") {
            path += &format!("/{subresource}");
        }
        let mut request = Described::new(&asked.text("operation").unwrap_or_default(), &path);
        request.user = Some(asked.object("userInfo").text("username").unwrap_or_default());
        Some(Self { uid: asked.text("uid")?, is_dry_run: asked.json("dryRun") == "true", request })
    }
}

pub async fn review(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let review = Review::read(&request.text(LARGEST_REVIEW).await?)
        .ok_or_else(|| bad_request("The body is not an AdmissionReview with a request."))?;
    let is_controller = review.request.user.as_ref().is_some_and(|it| it.starts_with("system:"));
    let mut refusal = None;
    if !review.is_dry_run {
        let reply = gateway::judge(on, request.arrival.about(review.request)).await;
        refusal = Some(reply).filter(|reply| reply.status != 200);
    }
    let mut response = vec![("uid", json!(review.uid)), ("allowed", json!(refusal.is_none()))];
    if let Some(refusal) = refusal {
        response.push(("status", status(refusal, is_controller)));
    }
    Ok(Reply::json(&object([
        ("apiVersion", json!("admission.k8s.io/v1")),
        ("kind", json!("AdmissionReview")),
        ("response", object(response)),
    ])))
}

/// A refusal as a `Status` of Kubernetes. A controller is not told to wait: its few workers would sleep for
/// that long, and they serve every namespace. It tries again by itself.
fn status(refusal: Reply, is_controller: bool) -> Value {
    let detail = Fields::of(&refusal.body).text("detail");
    let mut fields =
        vec![("code", json!(refusal.status)), ("message", json!(detail.unwrap_or(refusal.body)))];
    if let Some(secs) = refusal.headers.get("Retry-After").and_then(|it| it.parse::<u64>().ok()) {
        fields.push(("reason", json!("TooManyRequests")));
        if !is_controller {
            fields.push(("details", object([("retryAfterSeconds", json!(secs))])));
        }
    }
    object(fields)
}
