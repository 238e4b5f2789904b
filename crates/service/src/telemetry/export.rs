//! Sends spans and metrics to the collector that the rules name.

use super::Exporter;
use super::trace::Tracer;
use crate::config::trust_url;
use crate::{Edits, Fetch, Host, Pending, Response};
use rltbe_ledger::totals::Board;
use rltbe_limiter::Time;
use rltbe_limiter::rules::file::Otlp;

/// Posts that are under way.
#[derive(Default)]
pub(crate) struct Export(Vec<Pending<Response>>);

impl Export {
    pub(super) fn start(
        otlp: &Otlp,
        exporter: &Exporter,
        tracer: &mut Tracer,
        board: &Board,
        now: Time,
        host: &dyn Host,
    ) -> Self {
        if otlp.headers.is_some() && trust_url("", &otlp.endpoint, host).is_err() {
            return Self::default();
        }
        let pairs = otlp.headers.as_ref().and_then(|binding| host.text(binding));
        let pairs = format!("content-type=application/json,{}", pairs.unwrap_or_default());
        let headers = Edits::from_pairs(&pairs);
        let post = |signal: &str, body: String| {
            let url = format!("{}/v1/{signal}", otlp.endpoint.trim_end_matches('/'));
            host.fetch(Fetch::post(&url, &headers, &body, 0))
        };
        let mut posts = Vec::new();
        if let Some(spans) = exporter.traces(tracer) {
            posts.push(post("traces", spans));
        }
        posts.push(post("metrics", exporter.metrics(board, now)));
        Self(posts)
    }

    /// Waits for the posts, and says what went wrong with each that failed.
    pub async fn failures(self) -> Vec<String> {
        let mut failures = Vec::new();
        for post in self.0 {
            match post.await {
                Ok(Response { status: 200..300, .. }) => {}
                Ok(Response { status, .. }) => {
                    failures.push(format!("the collector answered {status}"))
                }
                Err(why) => failures.push(why.to_string()),
            }
        }
        failures
    }
}
