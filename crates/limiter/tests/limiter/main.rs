//! The limiter on a virtual clock.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod adaptive;
mod answers;
mod backoff;
mod estimate;
mod head_count;
mod hints;
mod ledger;
mod limits;
mod settling;
mod table;

use rltbe_limiter::rules::{Described, Document, Rules};
use rltbe_limiter::{Decision, Limiter, ResponseHead, Selection, Time};

const START: f64 = 1.8e12;

fn at(secs: f64) -> Time {
    Time::from_millis(START + (secs * 1000.0).round())
}

/// `text` is YAML: a whole file, or the list of its rules.
fn rules(text: &str) -> Rules {
    let file = if text.contains("rules:") { text.to_owned() } else { format!("rules: [{text}]") };
    Document::new("rules.yaml", &file).rules().unwrap()
}

struct Isolate(Limiter);

fn isolate(text: &str) -> Isolate {
    Isolate(Limiter::new(rules(text), b"seed"))
}

fn get(path: &str) -> Described {
    Described::new("GET", path).from("192.0.2.1")
}

impl Isolate {
    fn select_into(&self, request: &Described, secs: f64, decision: &mut Decision) {
        let request = &request.to_whole_request(self.0.rules());
        assert_eq!(self.0.select(request, at(secs), decision), Selection::Complete);
    }

    fn select(&self, request: &Described, secs: f64) -> Decision {
        let mut decision = Decision::default();
        self.select_into(request, secs, &mut decision);
        decision
    }

    fn decide(&mut self, request: &Described, secs: f64) -> Decision {
        let mut decision = self.select(request, secs);
        self.0.reserve(&mut decision, at(secs));
        decision
    }

    /// Judges, and spends nothing.
    fn look(&mut self, request: &Described, secs: f64) -> Decision {
        let mut decision = self.select(request, secs);
        self.0.judge(&mut decision, at(secs));
        decision
    }

    fn ask(&mut self, path: &str, secs: f64) -> Decision {
        self.decide(&get(path), secs)
    }

    /// How many of `count` requests at one instant pass.
    fn admit(&mut self, count: usize, path: &str, secs: f64) -> usize {
        (0..count).filter(|_| self.ask(path, secs).allowed()).count()
    }

    fn respond(&mut self, decision: &mut Decision, status: u16, secs: f64) {
        self.0.responded(
            decision,
            &ResponseHead { status, header: &|name| name.strip_prefix("x-").map(str::to_owned) },
            at(secs),
        );
    }
}

fn header(decision: &Decision, name: &str) -> String {
    decision
        .headers(decision.at())
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, value)| value)
        .unwrap_or_default()
}

fn limits(decision: &Decision) -> String {
    header(decision, "RateLimit").replace('"', "")
}
