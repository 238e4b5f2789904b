//! The limit headers.

use super::Timestamp;
use crate::{Budget, Check, Decision, Reason};
use rltbe_engine::Time;
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Reset, Rule};

const STRATEGY: &str = "R-LTBE-v2.0";

/// In the order of [`Decision::write_headers`].
pub const HEADER_NAMES: [&str; 7] = [
    "X-RateLimit-Limit",
    "X-RateLimit-Remaining",
    "X-RateLimit-Reset",
    "X-RateLimit-Strategy",
    "RateLimit-Policy",
    "RateLimit",
    "Retry-After",
];

fn push_number(text: &mut String, number: u64) {
    /// The largest integer in a Structured Field.
    const LARGEST: u64 = 999_999_999_999_999;
    text.push_str(itoa::Buffer::new().format(number.min(LARGEST)));
}

impl Check {
    /// Whole seconds until a refused request would pass, unless waiting cannot help.
    pub fn retry_after(&self) -> Option<u64> {
        self.over.filter(|reason| reason.waiting_helps()).map(|_| self.wait.whole_secs().max(1))
    }
}

impl Decision {
    /// The limits that a client may know about.
    fn visible(&self) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.checks().filter(|(rule, _, check)| {
            rule.action != Action::Shadow && check.over != Some(Reason::BadKey)
        })
    }

    /// The budget that refused the request, or else the one with the fewest such requests left.
    pub fn tightest(&self, now: Time) -> Option<Budget> {
        if let Some((rule, limit, check)) = self.worst() {
            return self.rejection.is_none().then(|| check.budget(rule, limit, now));
        }
        let ranked = self.visible().map(|(rule, limit, check)| {
            let budget = check.budget(rule, limit, now);
            let requests = (budget.whole_tokens() as f64 / check.cost).floor();
            ((limit.frequency.is_none(), requests, -budget.until_full.as_millis()), budget)
        });
        ranked
            .reduce(|tightest, next| if next.0 < tightest.0 { next } else { tightest })
            .map(|(_, budget)| budget)
    }

    /// Appends a line for each of [`HEADER_NAMES`], empty if that header is not sent, or nothing if
    /// no limit shows. One string is the cheapest thing to hand from Wasm to JavaScript.
    pub fn write_headers(&self, now: Time, lines: &mut String) {
        let (Some(rules), Some(budget)) = (self.rules(), self.tightest(now)) else { return };
        if rules.headers.legacy {
            for number in [budget.burst as u64, budget.whole_tokens()] {
                push_number(lines, number);
                lines.push('\n');
            }
            let reset = Timestamp::at_or_after(now + budget.until_full);
            match rules.headers.reset {
                Reset::Iso8601 => reset.push_to(lines),
                Reset::Epoch => push_number(lines, reset.0),
                Reset::Seconds => push_number(lines, budget.until_full.whole_secs()),
            }
            lines.extend(["\n", STRATEGY, "\n"]);
        } else {
            lines.push_str("\n\n\n\n");
        }

        let items = || {
            self.visible()
                .enumerate()
                .filter(|_| rules.headers.ietf)
                .map(|(at, item)| (if at == 0 { "" } else { ", " }, item))
        };
        for (comma, (_, limit, _)) in items() {
            lines.extend([comma, &limit.policy]);
        }
        lines.push('\n');
        for (comma, (rule, limit, check)) in items() {
            let budget = check.budget(rule, limit, now);
            let until =
                if budget.whole_tokens() == 0 { budget.until_next } else { budget.until_full };
            lines.extend([comma, "\"", &rule.name, "\";r="]);
            push_number(lines, budget.whole_tokens());
            lines.push_str(";t=");
            push_number(lines, check.retry_after().unwrap_or(until.whole_secs()));
        }
        lines.push('\n');
        if let Some(secs) = self.worst().and_then(|(_, _, check)| check.retry_after()) {
            push_number(lines, secs);
        }
    }

    /// The same headers, by name.
    pub fn headers(&self, now: Time) -> Vec<(&'static str, String)> {
        let mut lines = String::new();
        self.write_headers(now, &mut lines);
        let named = HEADER_NAMES.into_iter().zip(lines.split('\n'));
        named
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (name, value.to_owned()))
            .collect()
    }

    /// The value of the request header `RLTBE-Degraded`, which is empty if it is not sent.
    pub fn degraded(&self) -> String {
        self.over(Action::Degrade).map(|(rule, ..)| &*rule.name).collect::<Vec<_>>().join(", ")
    }
}
