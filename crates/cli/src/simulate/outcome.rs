//! What happened, as the mean over all runs.

use super::{Args, baselines};
use rltbe_limiter::{Span, Time, Tokens};
use serde::Serialize;

/// How many points a line of the chart has.
const POINTS: usize = 120;

#[derive(Clone, Serialize)]
pub struct Row {
    pub name: String,
    /// In tokens, from `--from` on.
    pub admitted: Tokens,
    /// Admitted, divided by what the exact bucket admits.
    pub ratio: f64,
    /// How much less it admits than the exact bucket, as a part of what was offered.
    pub wrongly_refused: f64,
    pub first_second: Tokens,
    /// The most tokens in any one second of the clock, in any run.
    pub worst_second: Tokens,
    /// Tokens a second, over the whole run.
    pub series: Vec<f64>,
    #[serde(skip)]
    this_run: Tokens,
    /// Which second it is, and its tokens so far.
    #[serde(skip)]
    this_second: (u64, Tokens),
}

#[derive(Serialize)]
pub struct Outcome {
    /// How many were sent in all the runs together.
    pub requests: u64,
    pub offered: Row,
    pub ours: Row,
    pub baselines: Vec<Row>,
    pub ledger_calls_per_admitted: f64,
    pub origin_errors: f64,
    /// In seconds from the start; 0 for a run with no refusal.
    pub last_refusal: f64,
    #[serde(skip)]
    sums: Sums,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    from: Time,
    duration: Span,
    /// What one run counts for in a mean.
    weight: f64,
    clients: f64,
    calls: f64,
    requests_admitted: f64,
    refused_at: Time,
}

impl Row {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            admitted: 0.0,
            ratio: 0.0,
            wrongly_refused: 0.0,
            first_second: 0.0,
            series: vec![0.0; POINTS],
            this_run: 0.0,
            worst_second: 0.0,
            this_second: (0, 0.0),
        }
    }

    fn add(&mut self, now: Time, cost: Tokens, sums: Sums) {
        let second = (now.as_millis() / 1000.0) as u64;
        let cost = cost / sums.clients;
        let before = if self.this_second.0 == second { self.this_second.1 } else { 0.0 };
        self.this_second = (second, before + cost);
        self.worst_second =
            self.worst_second.max(if now >= sums.from { before + cost } else { 0.0 });
        self.this_run += if now >= sums.from { cost } else { 0.0 };
        self.first_second += if now < Time::ZERO + Span::SECOND { cost * sums.weight } else { 0.0 };
        let step = sums.duration * (1.0 / POINTS as f64);
        if let Some(point) = self.series.get_mut((now.as_millis() / step.as_millis()) as usize) {
            *point += cost * sums.weight / step.as_secs();
        }
    }
}

impl Outcome {
    pub fn new(args: &Args, name: &str) -> Self {
        let from = Time::ZERO + args.from.map_or(Span::ZERO, |from| from.0);
        Self {
            requests: 0,
            offered: Row::new("offered"),
            ours: Row::new(name),
            baselines: baselines::NAMES.map(Row::new).into(),
            ledger_calls_per_admitted: 0.0,
            origin_errors: 0.0,
            last_refusal: 0.0,
            sums: Sums {
                from,
                duration: args.duration.0,
                weight: 1.0 / f64::from(args.seeds),
                clients: args.clients.into(),
                ..Sums::default()
            },
        }
    }

    pub fn offer(&mut self, now: Time, cost: Tokens, baselines_admit: [bool; 6]) {
        self.requests += 1;
        self.offered.add(now, cost, self.sums);
        for (row, _) in self.baselines.iter_mut().zip(baselines_admit).filter(|(_, admits)| *admits)
        {
            row.add(now, cost, self.sums);
        }
    }

    pub fn answer(&mut self, now: Time, cost: Tokens, admitted: bool, served: bool) {
        if admitted {
            self.ours.add(now, cost, self.sums);
            self.sums.requests_admitted += f64::from(now >= self.sums.from);
            self.origin_errors += f64::from(!served && now >= self.sums.from) * self.sums.weight;
        } else {
            self.sums.refused_at = now;
        }
    }

    pub fn ledger_call(&mut self, now: Time) {
        self.sums.calls += f64::from(now >= self.sums.from);
    }

    pub fn end_run(&mut self) {
        let exact = self.baselines.first().map_or(0.0, |exact| exact.this_run);
        let offered = self.offered.this_run;
        let weight = self.sums.weight;
        for row in [&mut self.offered, &mut self.ours].into_iter().chain(&mut self.baselines) {
            let admitted = std::mem::take(&mut row.this_run);
            row.this_second = (0, 0.0);
            row.admitted += weight * admitted;
            row.ratio += weight * if exact > 0.0 { admitted / exact } else { 1.0 };
            row.wrongly_refused += weight * ((exact - admitted) / offered).max(0.0);
        }
        self.ledger_calls_per_admitted = self.sums.calls / self.sums.requests_admitted.max(1.0);
        self.last_refusal +=
            weight * std::mem::take(&mut self.sums.refused_at).as_millis() / 1000.0;
    }
}
