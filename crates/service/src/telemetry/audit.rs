//! The audit trail: decisions as JSON lines, sampled and capped.

use super::Name;
use rltbe_ledger::hex;
use rltbe_limiter::answer::Timestamp;
use rltbe_limiter::rules::file::{Audit, Rule};
use rltbe_limiter::rules::value::Frequency;
use rltbe_limiter::{Allowance, Bucket, Span, Time};
use rltbe_limiter::{Check, Decision};
use serde::Serialize;
use std::net::IpAddr;

const DEFAULT_MAX: Frequency = Frequency { count: 60.0, period: Span::secs(60.0) };
const DEFAULT_ALLOWED: f64 = 0.001;
/// What a caller wrote is cut to this many characters.
const LONGEST_TEXT: usize = 128;

#[derive(Default)]
pub struct Auditor {
    lines: Option<Bucket>,
    dropped: u64,
}

/// What is known of a request besides its decision.
#[derive(Default)]
pub struct Subject<'a> {
    pub request_id: Option<&'a str>,
    /// When a service says that its request happened.
    pub timestamp: Option<&'a str>,
    pub address: Option<IpAddr>,
    pub name: Name,
}

#[derive(Serialize)]
struct Line<'a> {
    event: &'static str,
    time: String,
    request_id: String,
    rule: &'a str,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    outcome: &'static str,
    reason: Option<&'static str>,
    /// The request was judged in the bucket of its pass.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pass: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    /// Lines that the cap has held back since the last one.
    dropped: u64,
}

impl Auditor {
    /// Whether the cap allows one more line of any kind.
    pub fn allows_line(&mut self, settings: &Audit, now: Time) -> bool {
        let max = settings.max.unwrap_or(DEFAULT_MAX);
        let allowance = Allowance { rate: max.rate(), burst: max.count.max(1.0) };
        let lines = self.lines.get_or_insert(Bucket::full(allowance, now));
        let is_allowed = lines.holds(allowance, 1.0, now);
        if is_allowed {
            lines.charge(allowance, 1.0, now);
        }
        self.dropped += u64::from(!is_allowed);
        is_allowed
    }

    /// The line for a decision, if it is sampled and the cap allows it.
    pub fn line<'a>(
        &mut self,
        decision: &Decision,
        settings: &Audit,
        random: &mut fastrand::Rng,
        subject: impl FnOnce(&Rule, &Check) -> Subject<'a>,
    ) -> Option<String> {
        let (sample, default) = if decision.is_within_all() {
            (settings.allowed, DEFAULT_ALLOWED)
        } else {
            (settings.refused, 1.0)
        };
        if random.f64() >= sample.map_or(default, |sample| sample.0) {
            return None;
        }
        let (rule, _, check, outcome) = decision.headline()?;
        if !self.allows_line(settings, decision.at()) {
            return None;
        }
        let subject = subject(rule, check);
        let cut = |text: &str| text.chars().take(LONGEST_TEXT).collect();
        let line = Line {
            event: "decision",
            time: Timestamp::at_or_before(decision.at()).to_string(),
            request_id: subject.request_id.map_or_else(|| hex(random.u64(..)), cut),
            rule: &rule.name,
            key: check.bucket().to_string(),
            hash: subject.name.hash.map(|hash| hash.to_string()),
            label: subject.name.label,
            outcome: outcome.name(),
            reason: check.over().map(|reason| reason.name()),
            pass: check.has_pass(),
            timestamp: subject.timestamp.map(cut),
            address: subject
                .address
                .filter(|_| settings.addresses)
                .map(|address| address.to_string()),
            dropped: std::mem::take(&mut self.dropped),
        };
        serde_json::to_string(&line).ok()
    }
}
