//! OTLP/HTTP payloads, in the JSON encoding.

use super::metrics::{Metric, Point, metrics};
use super::trace::{DecisionSpan, Tracer};
use rltbe_ledger::totals::Board;
use rltbe_limiter::Time;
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
        let scope = json!({
            "scope": { "name": "rltbe", "version": env!("CARGO_PKG_VERSION") },
            signal.to_ascii_lowercase(): items,
        });
        let resource = json!({
            "resource": { "attributes": attributes },
            format!("scope{signal}"): [scope],
        });
        json!({ format!("resource{signal}"): [resource] }).to_string()
    }

    /// Takes the spans kept so far, if there are any.
    pub fn traces(&self, tracer: &mut Tracer) -> Option<String> {
        if tracer.spans.is_empty() {
            return None;
        }
        Some(self.envelope("Spans", tracer.spans.drain(..).map(span_json).collect()))
    }

    /// The isolate's totals since it started, so a dropped batch loses no count.
    pub fn metrics(&self, board: &Board, now: Time) -> String {
        let metrics = metrics(board).into_iter().filter(|metric| !metric.points.is_empty());
        self.envelope("Metrics", metrics.map(|metric| self.metric_json(metric, now)).collect())
    }

    fn metric_json(&self, metric: Metric, now: Time) -> Value {
        let point_json = |Point { label, value }| {
            json!({
                "attributes": label.into_iter().map(attribute).collect::<Value>(),
                "startTimeUnixNano": nanos(self.started),
                "timeUnixNano": nanos(now),
                "asDouble": value,
            })
        };
        let points: Value = metric.points.into_iter().map(point_json).collect();
        let (kind, data) = if metric.is_counter {
            let sum = json!({
                "dataPoints": points,
                "aggregationTemporality": CUMULATIVE,
                "isMonotonic": true,
            });
            ("sum", sum)
        } else {
            ("gauge", json!({ "dataPoints": points }))
        };
        json!({ "name": format!("rltbe.{}", metric.name), "description": metric.help, kind: data })
    }
}

fn span_json(span: DecisionSpan) -> Value {
    let attributes = span.attributes.iter().map(|(key, value)| attribute((key, value)));
    json!({
        "traceId": span.trace,
        "spanId": span.id,
        "parentSpanId": span.parent,
        "name": "rltbe.decide",
        "kind": INTERNAL_SPAN,
        "startTimeUnixNano": nanos(span.start),
        "endTimeUnixNano": nanos(span.end),
        "attributes": attributes.collect::<Value>(),
    })
}
