//! The probe. It surveys the fleet, watches the cache take overwrites, and then tries a limit on two clients.

use super::deployment::{Answer, Call, Deployment};
use anyhow::{Context, bail};
use rltbe_limiter::{Allowance, Bucket, Rate, Span, Time};
use rltbe_service::probe::{BURST, Finding, RATE, Seen, Step};
use std::collections::{BTreeMap, BTreeSet};

pub const CONNECTIONS: usize = 64;
/// How many overwrites are watched, and how far apart they start.
const OVERWRITES: usize = 20;
const OVERWRITE_GAP: Span = Span::millis(50.0);
/// A write and its watch start together, this long after they are sent, so that both have arrived.
const HEAD_START: Span = Span::millis(700.0);
/// What the flood sends, in multiples of the limit.
const LOAD: f64 = 11.0;
/// The good client sends most of a burst at once, and moves to other connections while it rests.
const GOOD_BURST: usize = 18;
const GOOD_POOL: usize = 6;
const GOOD_REST: Span = Span::secs(2.5);
/// With more than this part of its requests unanswered, a trial says nothing.
const MOST_FAILURES: f64 = 0.05;

pub struct Measured {
    /// What the first isolate said of itself.
    pub host: Finding,
    /// The ledger stood in for the hints in most of the trial.
    pub ledger_stood_in: bool,
    pub isolates: usize,
    /// The connections whose every request was answered by one isolate.
    pub sticky_connections: usize,
    /// Empty on a host with no cache.
    pub overwrites: Vec<Seen>,
    pub duration: Span,
    pub flood: Served,
    pub good: Served,
    pub requests: usize,
    pub unanswered: usize,
}

/// What one client of the trial got.
pub struct Served {
    pub sent: usize,
    pub allowed: usize,
    /// What one exact bucket would have allowed of the same requests.
    pub exact: usize,
    under_ledger: usize,
}

/// A step, the connection that it takes, and when it is due.
struct Planned(Step, usize, Span);

struct Probe<'a> {
    deployment: &'a Deployment,
    /// The isolates that have answered on each connection, in turn.
    answered_by: BTreeMap<usize, Vec<String>>,
    /// The fleet's clock at the latest answer.
    clock: Time,
    sent: usize,
    unanswered: usize,
}

/// How long a trial of this many requests lasts.
pub fn trial_length(requests: usize) -> Span {
    let per_second = LOAD * RATE + GOOD_BURST as f64 / GOOD_REST.as_secs();
    Span::secs((requests as f64 / per_second).floor())
}

pub async fn run(deployment: &Deployment, requests: u32) -> anyhow::Result<Measured> {
    let answered_by = BTreeMap::new();
    let mut probe = Probe { deployment, answered_by, clock: Time::ZERO, sent: 0, unanswered: 0 };
    // One request alone, so that a wrong token is not tried again and again.
    let host = probe.greet(0..1).await?;
    probe.greet(1..CONNECTIONS).await?;
    // Names this probe's entries and clients.
    let name = probe.clock.as_millis() as u64 * 100;
    let overwrites = if host.has_cache { probe.watch_overwrites(name).await? } else { Vec::new() };
    let (duration, flood, good) = probe.try_limit(name, requests as usize - probe.sent).await?;

    let isolates: BTreeSet<&String> = probe.answered_by.values().flatten().collect();
    let is_sticky =
        |isolates: &&Vec<String>| isolates.iter().all(|it| Some(it) == isolates.first());
    Ok(Measured {
        host,
        ledger_stood_in: 2 * flood.under_ledger > flood.sent,
        isolates: isolates.len(),
        sticky_connections: probe.answered_by.values().filter(is_sticky).count(),
        overwrites,
        duration,
        flood,
        good,
        requests: probe.sent,
        unanswered: probe.unanswered,
    })
}

impl Probe<'_> {
    /// Gives the findings of the steps that were answered, each with its step. Fails if too few were.
    async fn take(&mut self, plan: Vec<Planned>) -> anyhow::Result<Vec<(Step, Finding)>> {
        let call = |&Planned(step, connection, after): &Planned| {
            let body = Some(serde_json::to_string(&step)?);
            Ok(Call { connection, after, body, ..self.deployment.call("POST", "probe") })
        };
        let calls = plan.iter().map(call).collect::<anyhow::Result<Vec<_>>>()?;
        let answers = self.deployment.network.send_all(&calls).await?;
        let mut findings = Vec::new();
        let mut last_failure = String::new();
        for (Planned(step, connection, _), answer) in plan.into_iter().zip(answers) {
            match answer.and_then(|answer| self.read(&answer)) {
                Ok(finding) => {
                    self.answered_by.entry(connection).or_default().push(finding.isolate.clone());
                    self.clock = self.clock.max(finding.at);
                    findings.push((step, finding));
                }
                Err(why) => last_failure = why,
            }
        }
        let failures = calls.len() - findings.len();
        self.sent += calls.len();
        self.unanswered += failures;
        if failures as f64 > MOST_FAILURES * calls.len() as f64 {
            bail!(
                "The probe stopped, since {failures} of {} requests failed. {last_failure}",
                calls.len()
            );
        }
        Ok(findings)
    }

    fn read(&self, answer: &Answer) -> Result<Finding, String> {
        serde_json::from_str(&answer.body).map_err(|_| match answer.status {
            404 => {
                "The deployment has no /.rltbe/probe. It needs RLTBE_ADMIN_TOKEN, and this release."
                    .to_owned()
            }
            401 => self.deployment.token_trouble(answer).unwrap_or_default(),
            _ => format!("The last answer was {}", answer.in_words()),
        })
    }

    /// Opens these connections, and gives the first finding.
    async fn greet(&mut self, connections: std::ops::Range<usize>) -> anyhow::Result<Finding> {
        let plan = connections.map(|at| Planned(Step::Greet {}, at, Span::millis(5.0 * at as f64)));
        let first = self.take(plan.collect()).await?.into_iter().next();
        first.map(|(_, finding)| finding).context("The probe had no answer.")
    }

    /// Each entry is written on one connection, and watched on another, at another isolate if there is one.
    async fn watch_overwrites(&mut self, name: u64) -> anyhow::Result<Vec<Seen>> {
        let isolate_of = |connection: usize| self.answered_by.get(&connection)?.last();
        let mut watchers: Vec<usize> = (OVERWRITES..CONNECTIONS).collect();
        let mut plan = Vec::new();
        for writer in 0..OVERWRITES {
            let elsewhere = watchers.iter().position(|at| isolate_of(*at) != isolate_of(writer));
            let watcher = watchers.remove(elsewhere.unwrap_or(0));
            let after = OVERWRITE_GAP * writer as f64;
            let entry = name + writer as u64;
            let start = self.clock + after + HEAD_START;
            plan.push(Planned(Step::Write { entry, start }, writer, after));
            plan.push(Planned(Step::Watch { entry, start }, watcher, after));
        }
        Ok(self.take(plan).await?.into_iter().filter_map(|(_, finding)| finding.seen).collect())
    }

    /// Divides `requests` between a flood and a good client. Gives how long they send, and what each got.
    async fn try_limit(
        &mut self,
        name: u64,
        requests: usize,
    ) -> anyhow::Result<(Span, Served, Served)> {
        let duration = trial_length(requests);
        let [flooder, good_client] = [name, name + 1];
        let request = |client, connection: usize, after| {
            Planned(Step::Try { client, connection: connection as u64 }, connection, after)
        };
        let mut plan = Vec::new();
        for burst in 0..(duration.as_secs() / GOOD_REST.as_secs()) as usize {
            let connection = |turn: usize| (burst * GOOD_POOL + turn % GOOD_POOL) % CONNECTIONS;
            let after = GOOD_REST * burst as f64;
            plan.extend((0..GOOD_BURST).map(|turn| request(good_client, connection(turn), after)));
        }
        let flood = requests - plan.len();
        let after = |turn: usize| duration * (turn as f64 / flood as f64);
        plan.extend((0..flood).map(|turn| request(flooder, turn % CONNECTIONS, after(turn))));
        plan.sort_by(|a, b| a.2.as_millis().total_cmp(&b.2.as_millis()));

        let findings = self.take(plan).await?;
        let served = |wanted: u64| {
            let is_own =
                |step: &Step| matches!(step, Step::Try { client, .. } if *client == wanted);
            Served::of(findings.iter().filter(|(step, _)| is_own(step)).map(|(_, it)| it).collect())
        };
        Ok((duration, served(flooder), served(good_client)))
    }
}

impl Served {
    /// The exact bucket goes by when the requests arrived, so that a slow network is held against nobody.
    fn of(mut findings: Vec<&Finding>) -> Self {
        findings.sort_by(|a, b| a.at.as_millis().total_cmp(&b.at.as_millis()));
        let allowance = Allowance { rate: Rate::new(RATE, Span::SECOND), burst: BURST };
        let mut bucket = Bucket::full(allowance, Time::ZERO);
        let mut exact = 0;
        for &&Finding { at, .. } in &findings {
            if bucket.holds(allowance, 1.0, at) {
                bucket.charge(allowance, 1.0, at);
                exact += 1;
            }
        }
        let allowed = findings.iter().filter(|it| it.is_allowed == Some(true)).count();
        let under_ledger = findings.iter().filter(|it| it.ledger_stands_in).count();
        Self { sent: findings.len(), allowed, exact, under_ledger }
    }
}
