//! Which decisions get a span, and W3C trace context.

use rltbe_ledger::hex;
use rltbe_limiter::Decision;
use rltbe_limiter::Time;

/// The most spans kept between two exports. A client can ask for its request to be sampled.
const MOST_SPANS: usize = 256;

#[derive(Default)]
pub struct Tracer {
    pub(super) spans: Vec<DecisionSpan>,
}

pub(super) struct DecisionSpan {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub start: Time,
    pub end: Time,
    pub attributes: Vec<(&'static str, String)>,
}

/// The trace, the parent span, and whether the caller sampled it.
fn parse(traceparent: &str) -> Option<(&str, &str, bool)> {
    let mut fields = traceparent.split('-');
    let mut digits = |count| {
        fields.next().filter(|field| {
            field.len() == count && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        })
    };
    let version = digits(2)?;
    let trace = digits(32)?;
    let parent = digits(16)?;
    let flags = digits(2)?;
    let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
    let valid = version != "ff"
        && !is_zero(trace)
        && !is_zero(parent)
        && (version != "00" || fields.next().is_none());
    valid.then_some((trace, parent, u8::from_str_radix(flags, 16).ok()? & 1 == 1))
}

impl Tracer {
    /// Keeps a span if the caller sampled the request or, with no caller's trace, by chance.
    /// Returns the `traceparent` that makes the origin's spans children of it.
    pub fn record(
        &mut self,
        decision: &Decision,
        traceparent: Option<&str>,
        sample: f64,
        start: Time,
        random: &mut fastrand::Rng,
    ) -> Option<String> {
        let caller = traceparent.and_then(parse);
        let sampled =
            caller.map_or_else(|| random.f64() < sample, |(_, _, sampled)| sampled && sample > 0.0);
        if !sampled || self.spans.len() >= MOST_SPANS {
            return None;
        }
        let (rule, _, check, outcome) = decision.headline()?;
        let mut new_id = || hex(random.u64(1..));
        let (trace, parent) = caller.map_or_else(
            || (new_id() + &new_id(), ""),
            |(trace, parent, _)| (trace.to_owned(), parent),
        );
        let mut attributes = vec![
            ("rltbe.outcome", outcome.name().to_owned()),
            ("rltbe.rule", rule.name.to_string()),
            ("rltbe.key", check.bucket().to_string()),
        ];
        attributes.extend(check.over().map(|reason| ("rltbe.reason", reason.name().to_owned())));
        let span = DecisionSpan {
            trace,
            id: new_id(),
            parent: parent.to_owned(),
            start,
            end: decision.at() + decision.delay(),
            attributes,
        };
        let onward = format!("00-{}-{}-01", span.trace, span.id);
        self.spans.push(span);
        Some(onward)
    }
}
