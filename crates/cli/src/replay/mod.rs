//! `rltbe replay`: what a rules file would have done to the requests of an access log.

mod clients;
mod customers;
mod formats;
mod line;
mod needs;
mod player;
mod report;
pub mod source;
mod suggest;

use crate::output::Output;
use crate::system::write_file;
use anyhow::{Context, anyhow, ensure};
use customers::Customers;
use player::{Findings, Player};
use rltbe_limiter::Time;
use serde::Serialize;
use std::path::{Path, PathBuf};

/// The most points in the timeline.
const POINTS: usize = 240;

#[derive(clap::Args)]
#[command(after_help = "\
Reads the logs of nginx, Apache, Cloudflare Logpush, wrangler tail, ALB, CloudFront, Envoy, Traefik and
Caddy, plain or gzipped.

Examples:
  rltbe replay rules.json access.log.1.gz access.log --html report.html
  rltbe replay new.yaml - --against rules.json < access.log")]
pub struct Args {
    /// A rules file, JSON or YAML
    file: PathBuf,
    /// Access logs, oldest first; - is standard input
    #[arg(value_name = "LOG", default_value = "-")]
    logs: Vec<PathBuf>,
    /// Compare with these rules, such as the ones now deployed
    #[arg(long, visible_alias = "compare", value_name = "FILE")]
    against: Option<PathBuf>,
    /// Customers by credential, as JSON, in place of the lookup
    #[arg(long, value_name = "FILE")]
    customers: Option<PathBuf>,
    /// Suggest limits that refuse nothing to this percentage of clients
    #[arg(long, value_name = "PERCENT", default_value = "99", value_parser = percentage)]
    spare: f64,
    /// How many of the most refused clients to list
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,
    /// Also write a report with plots, as one HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn percentage(text: &str) -> Result<f64, String> {
    let number =
        text.trim_end_matches('%').parse().ok().filter(|&number| number > 1.0 && number <= 100.0);
    number.ok_or_else(|| "give a percentage above 1, such as 99 or 99.9".to_owned())
}

#[derive(Serialize)]
struct Replay {
    log: source::Summary,
    /// Lines carry a forwarded address that the rules do not use.
    ignores_forwarded: bool,
    spare_percent: f64,
    timeline: Timeline,
    #[serde(flatten)]
    findings: Findings,
    against: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    /// Requests that the other rules allow and these refuse, and the reverse.
    newly_refused: u64,
    newly_allowed: u64,
    #[serde(flatten)]
    findings: Findings,
}

/// Requests in equal stretches of time, which double in length whenever there would be too many.
#[derive(Serialize)]
struct Timeline {
    /// In seconds since 1970.
    start: u64,
    end: u64,
    step_seconds: u64,
    /// All requests, those refused, and those refused by the other rules.
    points: Vec<[u64; 3]>,
}

impl Timeline {
    fn add(&mut self, now: Time, counts: [bool; 3]) {
        let second = (now.as_millis() / 1000.0) as u64;
        self.start = if self.points.is_empty() { second } else { self.start };
        self.end = second;
        let offset = second.saturating_sub(self.start);
        while offset / self.step_seconds >= POINTS as u64 {
            self.step_seconds *= 2;
            self.points = self
                .points
                .chunks(2)
                .map(|pair| {
                    std::array::from_fn(|at| pair.iter().filter_map(|point| point.get(at)).sum())
                })
                .collect();
        }
        let at = (offset / self.step_seconds) as usize;
        self.points.resize(self.points.len().max(at + 1), [0; 3]);
        for (total, is_counted) in self.points.get_mut(at).into_iter().flatten().zip(counts) {
            *total += u64::from(is_counted);
        }
    }
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let open = |path: &Path| Customers::open(path).with_context(|| path.display().to_string());
    let customers = args.customers.as_deref().map(open).transpose()?;
    let new_player = |path| Player::new(path, customers.as_ref());
    let mut player = new_player(&args.file)?;
    let mut other = args.against.as_deref().map(new_player).transpose()?;
    let mut timeline = Timeline { start: 0, end: 0, step_seconds: 1, points: Vec::new() };
    let mut newly_refused = 0;
    let mut newly_allowed = 0;
    // One thread reads and sorts while this one decides.
    let (sender, seconds) = std::sync::mpsc::sync_channel(4);
    let logs = args.logs.clone();
    let reader = std::thread::spawn(move || {
        let mut source = source::Source::new(|second| drop(sender.send(second)));
        logs.iter().try_for_each(|log| source.read(log)).map(|()| source.finish())
    });
    let mut ignores_forwarded = false;
    for second in seconds {
        let sample = second.requests().next().filter(|_| !player.trusts_proxies());
        ignores_forwarded |=
            sample.is_some_and(|(request, ..)| request.value("x-forwarded-for").is_some());
        for (request, stamp, now) in second.requests() {
            let allowed = player.play(request, stamp, now);
            let allowed_before = other.as_mut().is_none_or(|other| other.play(request, stamp, now));
            newly_refused += u64::from(allowed_before && !allowed);
            newly_allowed += u64::from(allowed && !allowed_before);
            timeline.add(now, [true, !allowed, !allowed_before]);
            player.ensure_room()?;
            if let Some(other) = &other {
                other.ensure_room()?;
            }
        }
    }
    let log = reader.join().map_err(|_| anyhow!("reading the log failed"))??;
    let cause = log.cut_short.first().cloned().or_else(|| {
        log.skipped.first().map(|skipped| {
            let source::Skipped { first, why, .. } = skipped;
            format!("{first}: {why}. It must be UTF-8 text, plain or gzipped.\nThe known formats are {}.", formats::KNOWN)
        })
    });
    ensure!(
        log.replayed > 0,
        "the log holds no request that can be read: {}",
        cause.as_deref().unwrap_or("it is empty")
    );

    let findings = |player: Player| player.findings(args.spare / 100.0, args.top);
    let against =
        other.map(|other| Comparison { newly_refused, newly_allowed, findings: findings(other) });
    let replay = Replay {
        log,
        ignores_forwarded,
        spare_percent: args.spare,
        timeline,
        findings: findings(player),
        against,
    };
    if let Some(path) = &args.html {
        write_file(path, &report::html(&replay))?;
    }
    let output = if as_json { Output::json(&replay)? } else { Output::text(report::text(&replay)) };
    Ok(Output { finding: !replay.log.cut_short.is_empty(), ..output })
}
