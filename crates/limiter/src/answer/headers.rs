//! The limit headers.

use super::Timestamp;
use crate::{Budget, Check, Decision, Reason};
use rltbe_engine::Time;
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Reset, Rule};
use rltbe_rules::value::CostSource;

/// `RateLimit` lists this many limits, the tightest first. It lists more only if more refuse.
const USUAL_ITEMS: usize = 8;
const MOST_ITEMS: usize = 32;
const STRATEGY: &str = "R-LTBE-v2.0";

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
    /// The limits that have a budget for the client.
    fn binding(&self) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.checks().filter(|(rule, _, check)| {
            rule.action != Action::Shadow
                && !check.is_exempt()
                && !check.over.is_some_and(|why| why == Reason::Blocked || why.has_no_bucket())
        })
    }

    /// Those of them that the client may know about.
    fn visible(&self) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.binding().filter(|(_, limit, check)| !limit.hides_figures || check.over.is_some())
    }

    /// The budget that refused the request, or else the one with the fewest such requests left.
    pub fn tightest(&self, now: Time) -> Option<Budget> {
        self.tightest_of(self.binding(), now)
    }

    fn tightest_of<'a>(
        &self,
        limits: impl Iterator<Item = (&'a Rule, &'a Limit, &'a Check)>,
        now: Time,
    ) -> Option<Budget> {
        if let Some((rule, limit, check)) = self.worst() {
            return self.rejection.is_none().then(|| check.budget(rule, limit, now));
        }
        let ranked = limits.map(|(rule, limit, check)| {
            let budget = check.budget(rule, limit, now);
            let requests = (budget.whole_tokens() as f64 / check.cost).floor();
            ((!limit.has_tokens(), requests, -budget.until_full.as_millis()), budget)
        });
        ranked
            .reduce(|tightest, next| if next.0 < tightest.0 { next } else { tightest })
            .map(|(_, budget)| budget)
    }

    /// Calls `emit` with the name and value of each limit header. `X-RateLimit-Remaining` and the two
    /// that go with it come last, so that a caller can leave all three out.
    pub fn write_headers(&self, now: Time, emit: &mut dyn FnMut(&'static str, &str)) {
        let (Some(rules), Some(budget)) = (self.rules(), self.tightest_of(self.visible(), now))
        else {
            return;
        };
        let [limit, remaining, reset, strategy, policy, budgets, retry_after] = HEADER_NAMES;
        let mut value = String::with_capacity(128);
        let refusal = self.worst().map(|(.., check)| check);
        // Figures that the ledger could not confirm would read as a limit that is used up.
        let has_figures = !refusal.and_then(|check| check.over).is_some_and(Reason::is_outage);
        if rules.headers.ietf && has_figures {
            let mut policies = String::with_capacity(192);
            self.write_lists(now, rules.headers.draft, &mut policies, &mut value);
            emit(policy, &policies);
            emit(budgets, &value);
        }
        let mut header = |name, write: &dyn Fn(&mut String)| {
            value.clear();
            write(&mut value);
            emit(name, &value);
        };
        if let Some(secs) = refusal.and_then(Check::retry_after) {
            header(retry_after, &|value| push_number(value, secs));
        }
        if rules.headers.legacy && has_figures {
            let full_at = Timestamp::at_or_after(now + budget.until_full);
            header(strategy, &|value| value.push_str(STRATEGY));
            header(remaining, &|value| push_number(value, budget.whole_tokens()));
            header(limit, &|value| push_number(value, budget.burst as u64));
            header(reset, &|value| match rules.headers.reset {
                Reset::Iso8601 => full_at.push_to(value),
                Reset::Epoch => push_number(value, full_at.0),
                Reset::Seconds => push_number(value, budget.until_full.whole_secs()),
            });
        }
    }

    /// Those of the visible limits that there is room for, in the file's order.
    fn listed(&self, now: Time) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        let rank = move |&(rule, limit, check): &(&Rule, &Limit, &Check)| {
            let requests = check.budget(rule, limit, now).whole_tokens() as f64 / check.cost;
            (check.over.is_none() || rule.action != Action::Refuse, requests as u64, check.limit)
        };
        let last = (self.checks.len() > USUAL_ITEMS).then(|| {
            let room = self.over(Action::Refuse).count().clamp(USUAL_ITEMS, MOST_ITEMS);
            let ranks = || self.visible().map(|item| rank(&item));
            let next = |last: &_| ranks().filter(|rank| rank > last).min();
            std::iter::successors(ranks().min(), next).nth(room - 1)
        });
        self.visible().filter(move |item| last.flatten().is_none_or(|last| rank(item) <= last))
    }

    fn write_lists(&self, now: Time, draft: u32, policies: &mut String, budgets: &mut String) {
        let (left, wait) = if draft == 12 { ("\";a=", ";w=") } else { ("\";r=", ";t=") };
        for (rule, limit, check) in self.listed(now) {
            if !policies.is_empty() {
                policies.push_str(", ");
                budgets.push_str(", ");
            }
            match &check.terms {
                Some(terms) => {
                    policies.extend(["\"", &rule.name, "\";q="]);
                    push_number(policies, terms.quota() as u64);
                    policies.push_str(";w=");
                    push_number(policies, (terms.window.end - terms.window.start).whole_secs());
                }
                None => policies.push_str(&limit.policy),
            }
            if let Some(CostSource::Bytes) = rule.cost.source() {
                policies.push_str(";qu=\"content-bytes\"");
            }
            let budget = check.budget(rule, limit, now);
            let until =
                if budget.whole_tokens() == 0 { budget.until_next } else { budget.until_full };
            budgets.push('"');
            budgets.push_str(&rule.name);
            budgets.push_str(left);
            push_number(budgets, budget.whole_tokens());
            budgets.push_str(wait);
            push_number(budgets, check.retry_after().unwrap_or(until.whole_secs()));
        }
    }

    /// The same headers as a list, in the order of [`HEADER_NAMES`].
    pub fn headers(&self, now: Time) -> Vec<(&'static str, String)> {
        let mut headers = HEADER_NAMES.map(|name| (name, String::new()));
        self.write_headers(now, &mut |name, value| {
            headers.iter_mut().filter(|(known, _)| *known == name).for_each(|(_, it)| *it += value);
        });
        headers.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The value of the request header `RLTBE-Degraded`, which is empty if it is not sent.
    pub fn degraded(&self) -> String {
        self.names_over(Action::Degrade)
    }

    pub fn names_over(&self, action: Action) -> String {
        self.over(action)
            .take(MOST_ITEMS)
            .map(|(rule, ..)| &*rule.name)
            .collect::<Vec<_>>()
            .join(", ")
    }
}
