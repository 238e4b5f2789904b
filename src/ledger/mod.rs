//! Calls to the `Ledger` Durable Object.

mod object;
mod store;

pub use object::Ledger;

use crate::host::{self, Scope};
use crate::isolate;
use rltbe_limiter::ledger::{Answer, Call, Report, TIMEOUT};
use rltbe_limiter::rules::from_json;
use rltbe_limiter::telemetry::{Batch, Bin, Board};
use serde::{Deserialize, Serialize};

/// The name of the object that keeps the fleet's counters. The others are `keys-0` and onward.
pub const TOTALS: &str = "totals";

/// During a deploy, isolates and objects of different releases talk to each other.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Call(Call),
    Count(Batch),
    /// With the history, if true.
    Totals(bool),
}

#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub board: Board,
    pub history: Vec<Bin>,
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> worker::Result<T> {
    from_json(text).map_err(|error| error.to_string().into())
}

/// Starts the call at once, so that several can be under way before the first is awaited.
pub fn send(
    scope: &Scope,
    object: &str,
    message: &Message,
) -> impl Future<Output = Option<String>> + use<> {
    let has_secret =
        !matches!(message, Message::Call(_)) || host::text_of(&scope.env.secret()).is_some();
    let body = serde_json::to_string(message).unwrap_or_default();
    let namespace = scope.env.ledger().filter(|_| has_secret);
    let pending = namespace.map(|namespace| {
        host::settled(host::call_object(&namespace, object, &body, TIMEOUT.as_millis()))
    });
    async {
        let result = match pending {
            Some(pending) => pending.await,
            None => Err("The ledger needs the bindings RLTBE_LEDGER and RLTBE_SECRET.".to_owned()),
        };
        let note_failure = |why: &String| {
            isolate::with(|isolate| {
                isolate.telemetry.fresh.ledger_errors += 1;
                isolate.telemetry.complain(isolate.limiter.rules(), "ledger_error", why);
            })
        };
        result.inspect_err(note_failure).ok()?.as_string()
    }
}

pub async fn ask(scope: &Scope, calls: Vec<Call>) -> Vec<(Call, Option<Answer>)> {
    let start =
        |call: Call| (call, send(scope, &format!("keys-{}", call.shard()), &Message::Call(call)));
    let mut answers = Vec::new();
    for (call, pending) in calls.into_iter().map(start).collect::<Vec<_>>() {
        answers.push((call, pending.await.and_then(|text| from_json(&text).ok())));
    }
    answers
}

pub async fn report(scope: Scope, report: Report) {
    let answer = ask(&scope, vec![report.call]).await.pop().and_then(|(_, answer)| answer);
    isolate::with(|isolate| isolate.limiter.reported(&report, answer, host::now()));
}
