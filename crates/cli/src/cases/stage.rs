//! Plays one case: a new limiter, a clock that moves only when told, and an origin that answers as told.

use super::file::{Case, Line, Object, Origin, Outcome, Remaining, Step};
use crate::explain::Account;
use crate::{lone, sketch::Sketch};
use rltbe_limiter::{Decision, Limiter, ResponseHead, Span, Time};
use rltbe_rules::value::Duration;
use rltbe_rules::{Described, Rules};
use std::{collections::BTreeMap, rc::Rc};

pub struct Failure {
    /// The step's place in its case.
    pub step: usize,
    pub message: String,
    pub account: Account,
}

struct Stage<'a> {
    limiter: Limiter,
    now: Time,
    /// By when each is answered, and then in the order in which they were sent.
    in_flight: BTreeMap<(u64, u64), (Decision, &'a Origin)>,
    sent: u64,
}

/// Stops at the first step that fails, since the later ones would only echo it.
pub fn play(case: &Case, rules: &Rc<Rules>) -> Result<(), Box<Failure>> {
    let (limiter, usual) = (lone::limiter(rules), Origin::default());
    let mut stage = Stage { limiter, now: case.start.0, in_flight: BTreeMap::new(), sent: 0 };
    for (at, step) in case.steps.iter().enumerate() {
        stage.wait(step.wait.map_or(Span::ZERO, |wait| wait.0));
        let Some(line) = &step.request else { continue };
        let (request, notes) = describe(line, step, rules, stage.now);
        let (origin, times) =
            (step.origin.as_ref().map_or(&usual, |it| &it.0), step.times.unwrap_or(1));
        for turn in 1..=times {
            let decision = stage.send(&request, origin);
            let is_last = turn == times;
            let wrong = wrong_outcome(step, &decision, origin)
                .or_else(|| is_last.then(|| wrong_figure(step, &decision)).flatten());
            if let Some(wrong) = wrong {
                let which =
                    if times > 1 { format!("request {turn} of {times}: ") } else { String::new() };
                let account = Account::of(&request, rules, notes);
                return Err(Failure { step: at, message: which + &wrong, account }.into());
            }
        }
    }
    Ok(())
}

fn describe(line: &Line, step: &Step, rules: &Rules, now: Time) -> (Described, Vec<String>) {
    let headers = step.headers.0.iter().map(|(name, value)| (name.clone(), value.0.clone()));
    let sketch = Sketch {
        method: &line.method,
        url: &line.url,
        headers: &headers.collect::<Vec<_>>(),
        body: step.body.as_ref().map(|body| &*body.0),
        ip: step.ip.map(|ip| ip.0),
        country: step.country.as_ref(),
        continent: step.continent.as_ref(),
        asn: step.asn,
        claims: step.claims.clone(),
        customer: step.customer.as_ref().map(|customer| customer.0.clone()),
        user: step.user.as_ref().map(|user| &*user.0),
    };
    sketch.describe(rules, now)
}

impl<'a> Stage<'a> {
    fn wait(&mut self, span: Span) {
        self.now = self.now + span;
        let due = ..=(self.now.as_millis() as u64, u64::MAX);
        let answered: Vec<_> = self.in_flight.extract_if(due, |_, _| true).collect();
        for ((millis, _), (mut decision, origin)) in answered {
            self.answer(&mut decision, origin, Time::from_millis(millis as f64));
        }
    }

    /// The decision as it stands when the clock next moves.
    fn send(&mut self, request: &Described, origin: &'a Origin) -> Decision {
        let mut decision = Decision::default();
        lone::decide(&mut self.limiter, request, self.now, &mut decision);
        let takes = decision.delay() + origin.takes.map_or(Span::ZERO, |takes| takes.0);
        if decision.awaits_response() && takes == Span::ZERO {
            self.answer(&mut decision, origin, self.now);
        } else if decision.awaits_response() {
            self.sent += 1;
            let due = ((self.now + takes).as_millis().ceil() as u64, self.sent);
            self.in_flight.insert(due, (decision.clone(), origin));
        }
        decision
    }

    fn answer(&mut self, decision: &mut Decision, origin: &Origin, now: Time) {
        let header = |wanted: &str| {
            let found = origin.headers.0.iter().find(|(name, _)| **name == *wanted);
            found.map(|(_, value)| value.0.clone())
        };
        self.limiter.responded(
            decision,
            &ResponseHead { status: origin.status, header: &header },
            now,
        );
        let body = origin.body.as_ref().map_or("", |body| &body.0);
        let mut usage = decision.usage(&header("content-type").unwrap_or_default());
        usage.read(body.as_bytes());
        usage.bytes = origin.bytes.unwrap_or(body.len() as u64) as f64;
        self.limiter.ended(decision, Some(&usage), now);
    }
}

fn wrong_outcome(step: &Step, decision: &Decision, origin: &Origin) -> Option<String> {
    let refusal = decision.refusal();
    let over = decision.checks().filter(|(rule, _, check)| {
        check.over().is_some() && (decision.allowed() || rule.refuses())
    });
    let over: Vec<&str> = over.map(|(rule, ..)| &*rule.name).collect();
    let status = refusal.as_ref().map_or(origin.status, |problem| problem.status);
    let (wanted, holds) = match step.expect {
        None => ("it stopped".to_owned(), true),
        Some(Outcome::Allowed) => ("allowed".to_owned(), refusal.is_none()),
        Some(Outcome::Refused) => ("refused".to_owned(), refusal.is_some()),
        Some(Outcome::Over) => ("over".to_owned(), refusal.is_none() && !over.is_empty()),
        Some(Outcome::Status(wanted)) => (wanted.to_string(), wanted == status),
    };
    if holds && step.by.as_deref().is_none_or(|rule| over.contains(&rule)) {
        return None;
    }
    let by = step.by.as_ref().map(|rule| format!(" by {rule}")).unwrap_or_default();
    let over = over.join(" and ");
    let got = match refusal {
        Some(problem) => format!("refused with {status} by {over}: {}", problem.detail),
        None if over.is_empty() => format!("allowed, and the origin answered {status}"),
        None => format!("allowed, though over {over}"),
    };
    Some(format!("expected {wanted}{by}, but it was {got}"))
}

fn wrong_figure(step: &Step, decision: &Decision) -> Option<String> {
    let now = decision.at();
    let compare = |what: &str, wanted: String, got: Option<String>| {
        let got = got.unwrap_or("none".to_owned());
        (wanted != got).then(|| format!("expected {what} to be {wanted}, but it was {got}"))
    };
    let left = |name: &str| {
        let (.., check) = decision.checks().find(|(rule, ..)| &*rule.name == name)?;
        Some(check.budget(now).whole_tokens().to_string())
    };
    let remaining = match &step.remaining {
        None => None,
        Some(Remaining::Tightest(wanted)) => {
            let got = decision.tightest(now).map(|budget| budget.whole_tokens().to_string());
            compare("`remaining`", wanted.to_string(), got)
        }
        Some(Remaining::ByRule(wanted)) => wanted.iter().find_map(|(name, wanted)| {
            compare(&format!("what is left of {name}"), wanted.to_string(), left(name))
        }),
    };
    let retry_after = step.retry_after.and_then(|Duration(wanted)| {
        let got = decision.worst().and_then(|(.., check)| check.retry_after());
        let written = |secs| format!("{secs}s");
        compare("`retry_after`", written(wanted.as_secs()), got.map(|secs| written(secs as f64)))
    });
    let delay = step.delay.as_ref().and_then(|&Object(wanted)| {
        let written = |span: Span| format!("{}ms", span.as_millis().round());
        compare("`delay`", written(wanted), decision.allowed().then(|| written(decision.delay())))
    });
    remaining.or(retry_after).or(delay)
}
