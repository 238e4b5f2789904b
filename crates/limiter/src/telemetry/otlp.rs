//! OTLP/HTTP payloads, in the JSON encoding.

use super::Tracer;
use super::metrics::metrics;
use rltbe_engine::Time;
use rltbe_ledger::totals::Board;
use serde_json::{Value, json};

const INTERNAL_SPAN: u8 = 1;
const CUMULATIVE: u8 = 2;

/// The isolate that a payload comes from.
pub struct Exporter<'a> {
    pub service: &'a str,
    pub isolate: &'a str,
    pub started: Time,
}

/// 64-bit numbers are text in OTLP's JSON.
fn nanos(time: Time) -> String {
    format!("{}000000", time.as_millis() as u64)
}

fn attribute((key, value): (&str, &str)) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

impl Exporter<'_> {
    /// `signal` is `Spans` or `Metrics`.
    fn envelope(&self, signal: &str, items: Vec<Value>) -> String {
        let attributes =
            [("service.name", self.service), ("service.instance.id", self.isolate)].map(attribute);
        let scope = json!({ "scope": { "name": "rltbe", "version": env!("CARGO_PKG_VERSION") }, signal.to_ascii_lowercase(): items });
        json!({ format!("resource{signal}"): [{ "resource": { "attributes": attributes }, format!("scope{signal}"): [scope] }] }).to_string()
    }

    /// Takes the spans kept so far, if there are any.
    pub fn traces(&self, tracer: &mut Tracer) -> Option<String> {
        let spans = tracer.spans.drain(..).map(|span| {
            json!({
                "traceId": span.trace, "spanId": span.id, "parentSpanId": span.parent,
                "name": "rltbe.decide", "kind": INTERNAL_SPAN,
                "startTimeUnixNano": nanos(span.start), "endTimeUnixNano": nanos(span.end),
                "attributes": span.attributes.iter().map(|(key, value)| attribute((key, value))).collect::<Value>(),
            })
        });
        Some(spans.collect::<Vec<_>>())
            .filter(|spans| !spans.is_empty())
            .map(|spans| self.envelope("Spans", spans))
    }

    /// The isolate's totals since it started, so a dropped batch loses no count.
    pub fn metrics(&self, board: &Board, now: Time) -> String {
        let metrics = metrics(board).into_iter().filter(|metric| !metric.points.is_empty()).map(|metric| {
            let points = metric.points.into_iter().map(|(label, value)| {
                let attributes = label.into_iter().map(attribute).collect::<Value>();
                json!({ "attributes": attributes, "startTimeUnixNano": nanos(self.started), "timeUnixNano": nanos(now), "asDouble": value })
            });
            let points = points.collect::<Value>();
            let (kind, data) = match metric.counter {
                true => ("sum", json!({ "dataPoints": points, "aggregationTemporality": CUMULATIVE, "isMonotonic": true })),
                false => ("gauge", json!({ "dataPoints": points })),
            };
            json!({ "name": format!("rltbe.{}", metric.name), "description": metric.help, kind: data })
        });
        self.envelope("Metrics", metrics.collect())
    }
}
