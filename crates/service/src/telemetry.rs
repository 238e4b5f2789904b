//! Records each decision, and sends the records on after the response.

use crate::arrival::Arrival;
use crate::{Edits, Fetch, Host, Hosted, Level, Pending, Response, State};
use rltbe_ledger::totals::{
    BINS, Batch, Bin, Board, Counters, Counts, Gauges, History, REMEMBERED, Tally,
};
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::{Facts, KeyPart, Limit, Request, Rules, Secret};
use rltbe_limiter::telemetry::{Auditor, Counting, Exporter, Name, Subject, Tracer, counters, hex};
use rltbe_limiter::{Decision, Limiter, Span, Time};

/// How long records gather before they are sent to a collector.
pub const EXPORT: Span = Span::secs(5.0);
pub const NO_ADDRESS: &str = "Requests are arriving with no client address, so they all share one bucket. On Cloudflare, turn off the managed transform \"Remove visitor IP headers\".";
const DEFAULT_SAMPLE: f64 = 0.01;
/// How often the ledger is told which rules are in force, so that it does not retire their names.
const RULES_TOLD_EVERY: Span = Span::secs(3600.0);
/// While this many batches are unanswered, further counts wait for one more.
const MOST_IN_DOUBT: usize = 2;

pub struct Telemetry {
    isolate: u64,
    pub id: String,
    started: Time,
    random: fastrand::Rng,
    /// Counted since `since`, and not yet in the counters.
    pub fresh: Tally,
    since: Time,
    evictions: u64,
    /// This isolate's own totals.
    counters: Counters,
    pub history: History,
    /// In the counters, and not yet in a batch for the ledger.
    unsent: History,
    /// The batches that the ledger has not stored, each with when it said that it has it in memory.
    unstored: Vec<(Batch, Option<Time>)>,
    batches: u64,
    rules_told_at: Time,
    tracer: Tracer,
    auditor: Auditor,
    /// Capped apart, so that a flood of refusals cannot crowd errors out.
    complaints: Auditor,
    next_export: Time,
    has_unexported: bool,
    /// The last bin in which the log said so.
    warned_of_address: Option<Time>,
}

fn names(rules: &Rules) -> Vec<String> {
    rules.all().map(|rule| rule.name.to_string()).collect()
}

impl Telemetry {
    pub fn new(isolate: u64, seed: &[u8], now: Time) -> Self {
        Self {
            isolate,
            id: hex(isolate),
            started: now,
            random: fastrand::Rng::with_seed(Secret::new(seed).hash(0, &[])),
            fresh: Tally::default(),
            since: now,
            evictions: 0,
            counters: Counters::default(),
            history: History::default(),
            unsent: History::default(),
            unstored: Vec::new(),
            batches: 0,
            rules_told_at: Time::ZERO,
            tracer: Tracer::default(),
            auditor: Auditor::default(),
            complaints: Auditor::default(),
            next_export: Time::ZERO,
            has_unexported: false,
            warned_of_address: None,
        }
    }

    /// Gives every rule its series, here and in the ledger.
    pub fn expect(&mut self, rules: &Rules, now: Time) {
        self.counters.expect(&names(rules), now);
        self.rules_told_at = Time::ZERO;
    }

    /// `asked` is the `request_id` and `timestamp` of a `check`. Returns the `traceparent` for the
    /// origin, if the decision got a span.
    pub fn record(
        &mut self,
        limiter: &Limiter,
        decision: &Decision,
        request: &Arrival,
        asked: Option<Subject>,
        start: Time,
        host: &dyn Host,
    ) -> Option<String> {
        let (rules, now) = (decision.rules()?, decision.at());
        if Bin::start(now) != Bin::start(self.since) {
            self.post(now);
        }
        let name = |rule: &Rule, limit: &Limit| {
            let facts = Facts::new(request, rules);
            Name { hash: limiter.hash(rule, limit, &facts), label: rule.label_of(&facts) }
        };
        self.fresh.record(decision, &name);
        if limiter.ledger_lack.is_none()
            && let Some((.., first)) = decision.checks().next()
        {
            let facts = Facts::new(request, rules);
            let address = facts.address().map(|_| limiter.digest_secret().client(&facts));
            self.fresh.clients.note(address.unwrap_or(first.digest), !decision.allowed());
        }
        let by_address =
            |rule: &Rule| rule.key.iter().any(|part| matches!(part, KeyPart::Ip { .. }));
        if asked.is_none()
            && decision.checks().any(|(rule, ..)| by_address(rule))
            && request.peer().is_none()
        {
            self.fresh.without_address += 1;
            if self.warned_of_address.replace(Bin::start(now)) != Some(Bin::start(now)) {
                host.error("address_missing", NO_ADDRESS);
            }
        }
        for (rule, part) in decision.skipped() {
            self.complain(
                rules,
                "rule_skipped",
                &format!(
                    "The rule \"{}\" was skipped: the request's cf.{} is of the wrong type.",
                    rule.name,
                    part.name()
                ),
                host,
            );
        }
        for (rule, ..) in decision.checks().filter(|(_, _, check)| check.has_odd_day) {
            let message = format!(
                "Under the rule \"{}\", a client's `resets_on` is not a day from 1 to 31, so its month starts on the 1st.",
                rule.name
            );
            self.complain(rules, "resets_on_invalid", &message, host);
        }
        let subject = |rule: &Rule, limit: &Limit| {
            let own = || Subject { request_id: request.incoming.id(), ..Subject::default() };
            let address = Facts::new(request, rules).address();
            let mut name = name(rule, limit);
            name.label.take_if(|_| !rules.logs_label_of(rule));
            Subject { address, name, ..asked.unwrap_or_else(own) }
        };
        if let Some(line) =
            self.auditor.line(decision, &rules.telemetry.audit, &mut self.random, subject)
        {
            host.log(Level::Info, &line);
        }
        let sample =
            rules.telemetry.otlp.as_ref()?.sample.map_or(DEFAULT_SAMPLE, |sample| sample.0);
        self.tracer.record(decision, request.header("traceparent"), sample, start, &mut self.random)
    }

    /// Logs an error that traffic can repeat, as often as decisions may be logged.
    fn complain(&mut self, rules: &Rules, event: &str, message: &str, host: &dyn Host) {
        if self.complaints.has_room(&rules.telemetry.audit, host.now()) {
            host.error(event, message);
        }
    }

    /// Moves the fresh counts to the counters, and to the bin in which they began.
    fn post(&mut self, now: Time) {
        let (tally, at) = (std::mem::take(&mut self.fresh), Bin::start(self.since));
        self.since = now;
        self.history.forget_before(now - Bin::LENGTH * BINS as f64);
        if tally != Tally::default() {
            self.counters.add(&tally, now);
            self.history.add(at, &tally);
            self.unsent.add(at, &tally);
            self.has_unexported = true;
        }
    }

    /// Whether anything has been counted that is worth a message to the ledger of its own.
    pub fn has_news(&self) -> bool {
        let Tally { rules, ledger_errors, lookup_errors, rules_undone, .. } = &self.fresh;
        !rules.is_empty()
            || ledger_errors + lookup_errors + rules_undone > 0
            || !self.unsent.bins().is_empty()
    }

    /// The ledger has the batches up to `received`, and has stored those up to `stored`.
    pub fn confirm(&mut self, received: Option<u64>, stored: u64, now: Time) {
        self.unstored.retain(|(batch, _)| batch.number > stored);
        for (_, at) in self.unstored.iter_mut().filter(|(it, _)| Some(it.number) <= received) {
            at.get_or_insert(now);
        }
    }

    pub fn export_is_due(&mut self, now: Time) -> bool {
        let due =
            now >= self.next_export && (self.has_unexported || self.fresh != Tally::default());
        if due {
            self.next_export = now + EXPORT;
        }
        due
    }
}

impl State {
    pub fn complain(&mut self, event: &str, message: &str, host: &dyn Host) {
        self.telemetry.complain(self.limiter.rules(), event, message, host);
    }

    /// Brings this isolate's own counters up to date.
    fn take_stock(&mut self, now: Time) -> Gauges {
        let (limiter, telemetry) = (&self.limiter, &mut self.telemetry);
        telemetry.fresh.evictions +=
            limiter.evictions() - std::mem::replace(&mut telemetry.evictions, limiter.evictions());
        telemetry.post(now);
        let hints_age = limiter.hints.age().filter(|_| limiter.rules().fleet.hints);
        Gauges {
            keys: limiter.keys_held() as u64,
            isolates: limiter.isolates(now),
            hints_age: hints_age.map(Span::as_secs),
            hinted_keys: limiter.hints.keys() as u64,
            rules_invalid: self.config.deployed_refused.is_some()
                || self.config.live_refused.is_some()
                || self.config.masked.is_some(),
            clock_skew: (now - limiter.ledger_time(now)).as_secs(),
        }
    }

    /// This isolate's own figures.
    pub fn own_board(&mut self, now: Time) -> Board {
        let isolates = vec![self.take_stock(now)];
        Board { total: self.telemetry.counters.total.clone(), isolates, secret_changed_at: None }
    }

    /// Starts sending spans and metrics to the collector, if the rules name one.
    fn post_to_collector(&mut self, now: Time, host: &dyn Host) -> Vec<Pending<Response>> {
        let board = &self.own_board(now);
        self.telemetry.has_unexported = false;
        let Some(otlp) = &self.limiter.rules().telemetry.otlp else { return Vec::new() };
        let Telemetry { id, started, tracer, .. } = &mut self.telemetry;
        let service = otlp.service.as_deref().unwrap_or("rltbe");
        let exporter = Exporter { service, isolate: id, started: *started };
        if otlp.headers.is_some() && host.trust_url("", &otlp.endpoint).is_err() {
            return Vec::new();
        }
        let pairs = otlp.headers.as_ref().and_then(|binding| host.text(binding));
        let pairs = format!("content-type=application/json,{}", pairs.unwrap_or_default());
        let headers = &Edits::from_pairs(&pairs);
        let post = |(signal, body): (&str, Option<String>)| {
            let url = &format!("{}/v1/{signal}", otlp.endpoint.trim_end_matches('/'));
            Some(host.fetch(Fetch::post(url, headers, &body?, 0)))
        };
        let signals =
            [("traces", exporter.traces(tracer)), ("metrics", Some(exporter.metrics(board, now)))];
        signals.into_iter().filter_map(post).collect()
    }

    /// All that the ledger is not known to have stored, and whether more has had to wait.
    pub fn counts_for_ledger(&mut self, now: Time) -> (Counts, bool) {
        let gauges = self.take_stock(now);
        let (limiter, telemetry) = (&self.limiter, &mut self.telemetry);
        // What the ledger took long ago it has stored, and it would no longer recognise it.
        let is_old = |received: Time| now.since(received) > REMEMBERED * 0.5;
        telemetry.unstored.retain(|(_, received)| !received.is_some_and(is_old));

        let tells_rules = now.since(telemetry.rules_told_at) >= RULES_TOLD_EVERY;
        let has_batch = tells_rules || !telemetry.unsent.bins().is_empty();
        let in_doubt = telemetry.unstored.iter().filter(|(_, received)| received.is_none());
        let must_wait = in_doubt.count() >= MOST_IN_DOUBT;
        if has_batch && !must_wait {
            let mut batch = Batch { number: telemetry.batches + 1, ..Batch::default() };
            for bin in std::mem::take(&mut telemetry.unsent).bins() {
                let middle = limiter.ledger_time(bin.at + Bin::LENGTH * 0.5);
                batch.history.add(Bin::start(middle), &bin.tally);
            }
            batch.history.fit_in_a_row();
            if tells_rules {
                batch.rules = names(limiter.rules());
                telemetry.rules_told_at = now;
            }
            telemetry.batches = batch.number;
            telemetry.unstored.push((batch, None));
        }
        let batches = telemetry.unstored.iter().map(|(batch, _)| batch.clone()).collect();
        (Counts { isolate: telemetry.isolate, gauges, batches }, has_batch && must_wait)
    }
}

impl Hosted<'_> {
    /// This isolate's counters, for a host that has statistics of its own. See [`counters`].
    pub fn counters(self) -> Vec<(String, u64)> {
        counters(&self.state().own_board(self.host.now()))
    }

    pub(crate) async fn export(self, has_waited: bool) {
        let now = self.host.now();
        // Requests from here on are not in this export, so the next of them must start another.
        if has_waited {
            self.state().telemetry.next_export = now;
        }
        let posts = self.state().post_to_collector(now, self.host);
        for post in posts {
            let why = match post.await {
                Ok(Response { status: 200..300, .. }) => continue,
                Ok(Response { status, .. }) => format!("the collector answered {status}"),
                Err(why) => why.to_string(),
            };
            self.state().complain("export_dropped", &why, self.host);
        }
    }
}
