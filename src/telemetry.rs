//! Records each decision, and sends the records on after the response.

use crate::host::{self, Scope};
use crate::incoming::Incoming;
use crate::isolate::{self, Isolate};
use crate::ledger::{self, Message};
use crate::log;
use rltbe_limiter::rules::{Facts, Request, Rules};
use rltbe_limiter::telemetry::{
    Auditor, BINS, Batch, Bin, Board, Exporter, Gauges, Subject, Tally, Tracer, hex,
};
use rltbe_limiter::{Decision, Span, Time};
use std::collections::VecDeque;
use worker::web_sys::console;

/// How long records gather before they are sent.
const EXPORT: Span = Span::secs(5.0);
const DEFAULT_SAMPLE: f64 = 0.01;

pub struct Telemetry {
    pub id: String,
    started: Time,
    random: fastrand::Rng,
    /// Counted since `since`, and not yet on the board.
    pub fresh: Tally,
    since: Time,
    evictions: u64,
    batches: u64,
    /// This isolate's own totals.
    pub board: Board,
    pub history: VecDeque<Bin>,
    /// On the board, and not yet in a batch for the ledger.
    unsent: Tally,
    /// The batch that the ledger has not acknowledged, which is sent again as it is.
    in_doubt: Option<Batch>,
    tracer: Tracer,
    auditor: Auditor,
    /// Capped apart, so that a flood of refusals cannot crowd errors out.
    complaints: Auditor,
    next_export: Time,
}

impl Telemetry {
    pub fn new(isolate: u64, seed: u64) -> Self {
        let (fresh, board, history, unsent, tracer, auditor, complaints) = Default::default();
        let (id, now, random) = (hex(isolate), host::now(), fastrand::Rng::with_seed(seed));
        Self {
            id,
            started: now,
            random,
            fresh,
            since: now,
            evictions: 0,
            batches: 0,
            board,
            history,
            unsent,
            in_doubt: None,
            tracer,
            auditor,
            complaints,
            next_export: Time::ZERO,
        }
    }

    /// Gives every rule its series, at zero, so that its first refusal shows as a rise.
    pub fn expect(&mut self, rules: &Rules) {
        for rule in rules.all() {
            self.board.total.counts(&rule.name);
            self.unsent.counts(&rule.name);
        }
    }

    /// `asked` is the `request_id` and `timestamp` of a `check`. Returns the `traceparent` for the
    /// origin, if the decision got a span.
    pub fn record(
        &mut self,
        decision: &Decision,
        request: &Incoming,
        asked: Option<Subject>,
        start: Time,
    ) -> Option<String> {
        let (rules, now) = (decision.rules()?, decision.at());
        if Bin::start(now) != Bin::start(self.since) {
            self.post(self.board.isolates.last().cloned().unwrap_or_default(), now);
        }
        self.fresh.record(decision);
        for (rule, part) in decision.skipped() {
            self.complain(
                rules,
                "rule_skipped",
                &format!(
                    "The rule \"{}\" was skipped: the request's cf.{} is of the wrong type.",
                    rule.name,
                    part.name()
                ),
            );
        }
        let subject = || Subject {
            address: Facts::new(request, rules).address(),
            ..asked.unwrap_or_else(|| Subject {
                request_id: request.header("cf-ray"),
                ..Subject::default()
            })
        };
        if let Some(line) =
            self.auditor.line(decision, &rules.telemetry.audit, &mut self.random, subject)
        {
            console::log_1(&line.into());
        }
        let sample =
            rules.telemetry.otlp.as_ref()?.sample.map_or(DEFAULT_SAMPLE, |sample| sample.0);
        self.tracer.record(decision, request.header("traceparent"), sample, start, &mut self.random)
    }

    /// Logs an error that traffic can repeat, as often as decisions may be logged.
    pub fn complain(&mut self, rules: &Rules, event: &str, message: &str) {
        if self.complaints.has_room(&rules.telemetry.audit, host::now()) {
            log::error(event, message);
        }
    }

    /// Moves the fresh counts to the board, in the bin in which they began.
    fn post(&mut self, gauges: Gauges, now: Time) {
        self.batches += 1;
        let batch = Batch {
            gauges: Gauges { id: self.id.clone(), batch: self.batches, ..gauges },
            tally: std::mem::take(&mut self.fresh),
        };
        self.history.extend(self.board.add(&batch, std::mem::replace(&mut self.since, now)));
        self.history.drain(..self.history.len().saturating_sub(BINS));
        self.board.isolates.iter_mut().for_each(|own| own.at = now.as_millis());
        self.unsent.add(&batch.tally);
    }

    pub fn export_is_due(&mut self, now: Time) -> bool {
        let due = now >= self.next_export && self.fresh != Tally::default();
        if due {
            self.next_export = now + EXPORT;
        }
        due
    }
}

impl Isolate {
    /// Brings this isolate's own board up to date.
    pub fn take_stock(&mut self, now: Time) {
        let (limiter, telemetry) = (&self.limiter, &mut self.telemetry);
        telemetry.fresh.evictions +=
            limiter.evictions() - std::mem::replace(&mut telemetry.evictions, limiter.evictions());
        telemetry.post(
            Gauges {
                keys: limiter.keys_held() as u64,
                isolates: limiter.isolates(now),
                ..Gauges::default()
            },
            now,
        );
    }
}

pub async fn export_later(scope: Scope) {
    host::wait(EXPORT).await;
    let now = host::now();
    // Requests from here on are not in this export, so the next of them must start another.
    let posts = isolate::with(|isolate| {
        isolate.telemetry.next_export = now;
        isolate.take_stock(now);
        let (rules, telemetry) = (isolate.limiter.rules(), &mut isolate.telemetry);
        let otlp = rules.telemetry.otlp.as_ref()?;
        let exporter = Exporter {
            service: otlp.service.as_deref().unwrap_or("rltbe"),
            isolate: &telemetry.id,
            started: telemetry.started,
        };
        let headers =
            otlp.headers.as_ref().and_then(|binding| scope.text(binding)).unwrap_or_default();
        let payloads = [
            ("traces", exporter.traces(&mut telemetry.tracer)),
            ("metrics", Some(exporter.metrics(&telemetry.board, now))),
        ];
        Some(payloads.map(|(signal, body)| {
            Some(host::settled(host::post_json(
                &format!("{}/v1/{signal}", otlp.endpoint.trim_end_matches('/')),
                &headers,
                &body?,
            )))
        }))
    });
    for post in posts.into_iter().flatten().flatten() {
        scope.spawn(async {
            if let Err(why) = post.await {
                isolate::with(|isolate| {
                    isolate.telemetry.complain(isolate.limiter.rules(), "export_dropped", &why)
                });
            }
        });
    }
    if scope.env.ledger().is_some() {
        send_to_ledger(&scope).await;
    }
}

/// Sends the batch in doubt, if there is one, and then what has been counted since.
pub async fn send_to_ledger(scope: &Scope) {
    loop {
        let (batch, is_resent) = isolate::with(|isolate| {
            isolate.take_stock(host::now());
            let Telemetry { in_doubt, board, unsent, .. } = &mut isolate.telemetry;
            let is_resent = in_doubt.is_some();
            let new = || Batch {
                gauges: board.isolates.last().cloned().unwrap_or_default(),
                tally: std::mem::take(unsent),
            };
            (in_doubt.get_or_insert_with(new).clone(), is_resent)
        });
        let number = batch.gauges.batch;
        if ledger::send(scope, ledger::TOTALS, &Message::Count(batch)).await.is_none() {
            return;
        }
        isolate::with(|isolate| {
            isolate.telemetry.in_doubt.take_if(|batch| batch.gauges.batch == number)
        });
        if !is_resent {
            return;
        }
    }
}
