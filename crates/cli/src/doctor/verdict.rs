//! What the probe's measurements mean. The report names no host and holds no secret, so it can be shared.

use super::probe::{CONNECTIONS, Measured};
use rltbe_service::probe::{BURST, RATE, Seen};
use serde::Serialize;

/// A limit holds if the flood gets no more than this many times what one exact bucket allows, and
/// this many requests on top. Those are its first second, which gets through whatever the trial's length.
const MOST_OVERSHOOT: f64 = 1.1;
const FIRST_SECOND: f64 = 90.0;
/// A cache is late if the median overwrite takes longer than this many milliseconds to show.
const LATE: f64 = 100.0;
/// It is lossy if more than this part of them never shows.
const LOSSY: f64 = 0.2;
/// Connections stick if at least this part of them stays with one isolate.
const STICKY: f64 = 0.8;
/// The most isolates that `rltbe simulate` takes.
const LARGEST_FLEET: usize = 1000;

#[derive(Serialize)]
pub struct Report {
    requests: usize,
    unanswered: usize,
    has_hints: bool,
    has_ledger: bool,
    /// Estimated rules act as synced ones, since the cache carries no hints.
    ledger_stands_in: bool,
    fleet: Fleet,
    cache: Cache,
    trial: Trial,
    verdict: Verdict,
    /// The mode to use, if the limit does not hold.
    mode: Option<&'static str>,
    /// The flags with which `rltbe simulate` repeats the trial.
    simulate: String,
}

#[derive(Serialize)]
struct Fleet {
    connections: usize,
    sticky_connections: usize,
    connections_stick: bool,
    isolates_reached: usize,
    /// How large a fleet must be for that many connections to reach that many isolates.
    estimated_isolates: usize,
    /// The number that `fleet.isolates` gives, if any.
    declared_isolates: Option<u32>,
}

#[derive(Serialize)]
struct Cache {
    state: CacheState,
    overwrites: usize,
    lost: usize,
    /// How soon those that were not lost showed at another isolate.
    median_ms: Option<f64>,
    slowest_ms: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum CacheState {
    Works,
    Late,
    LosesOverwrites,
    StoresNothing,
    /// The host has none.
    Absent,
}

#[derive(Serialize)]
struct Trial {
    seconds: f64,
    flood_sent: usize,
    flood_allowed: usize,
    /// What the flood was allowed, divided by what one exact bucket allows.
    overshoot: f64,
    good_sent: usize,
    /// Beyond those that one exact bucket refuses.
    good_refused: usize,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Holds,
    Loose,
    RefusesGoodClients,
}

impl Fleet {
    fn of(&Measured { isolates, sticky_connections, ref host, .. }: &Measured) -> Self {
        let connections_stick = sticky_connections as f64 >= STICKY * CONNECTIONS as f64;
        let reached_in = |size: f64| size * (1.0 - (1.0 - 1.0 / size).powi(CONNECTIONS as i32));
        let explains =
            |size: &usize| !connections_stick || reached_in(*size as f64) >= isolates as f64 - 0.5;
        Self {
            connections: CONNECTIONS,
            sticky_connections,
            connections_stick,
            isolates_reached: isolates,
            declared_isolates: host.declared_isolates,
            estimated_isolates: (isolates..LARGEST_FLEET).find(explains).unwrap_or(LARGEST_FLEET),
        }
    }
}

impl Cache {
    fn of(watched: &[Seen]) -> Self {
        let delay = |seen: &Seen| match seen {
            Seen::Overwrite(delay) => Some(delay.as_millis()),
            Seen::Nothing | Seen::FirstWrite => None,
        };
        let mut delays: Vec<f64> = watched.iter().filter_map(delay).collect();
        delays.sort_by(f64::total_cmp);
        let lost = watched.len() - delays.len();
        let median_ms = delays.get(delays.len() / 2).copied();
        let state = if watched.is_empty() {
            CacheState::Absent
        } else if watched.iter().all(|seen| *seen == Seen::Nothing) {
            CacheState::StoresNothing
        } else if lost as f64 > LOSSY * watched.len() as f64 {
            CacheState::LosesOverwrites
        } else if median_ms > Some(LATE) {
            CacheState::Late
        } else {
            CacheState::Works
        };
        let slowest_ms = delays.last().copied();
        Self { state, overwrites: watched.len(), lost, median_ms, slowest_ms }
    }

    fn flags(&self) -> Vec<String> {
        if matches!(self.state, CacheState::StoresNothing | CacheState::Absent) {
            return vec!["--evictions 1".to_owned()];
        }
        let delay = self.median_ms.map(|median| format!("--cache-delay {:.0}ms", median.max(8.0)));
        let ignored = self.lost as f64 / self.overwrites as f64;
        let ignored = (self.lost > 0).then(|| format!("--ignored-overwrites {ignored:.2}"));
        delay.into_iter().chain(ignored).collect()
    }

    fn in_words(&self) -> String {
        let name = match self.state {
            CacheState::Absent => return "this host has none".to_owned(),
            CacheState::StoresNothing => {
                return format!("stores nothing: none of {} entries ever showed", self.overwrites);
            }
            CacheState::Works => "works",
            CacheState::Late => "late",
            CacheState::LosesOverwrites => "loses overwrites",
        };
        let lost = format!("{name}: {} of {} overwrites were lost", self.lost, self.overwrites);
        match self.median_ms.zip(self.slowest_ms) {
            Some((median, slowest)) => {
                format!(
                    "{lost}; half of the rest showed within {median:.0} ms, and all within {slowest:.0} ms"
                )
            }
            None => lost,
        }
    }
}

impl Report {
    pub fn of(measured: Measured) -> Self {
        let Measured { host, flood, good, .. } = &measured;
        let trial = Trial {
            seconds: measured.duration.as_secs(),
            flood_sent: flood.sent,
            flood_allowed: flood.allowed,
            overshoot: (100.0 * flood.allowed as f64 / flood.exact as f64).round() / 100.0,
            good_sent: good.sent,
            good_refused: good.exact.saturating_sub(good.allowed),
        };
        let ledger_stands_in = measured.ledger_stood_in;
        let (verdict, mode) = if trial.good_refused > 0 {
            (Verdict::RefusesGoodClients, Some("exact"))
        } else if flood.allowed as f64 > MOST_OVERSHOOT * flood.exact as f64 + FIRST_SECOND {
            (Verdict::Loose, Some(if ledger_stands_in { "exact" } else { "synced" }))
        } else {
            (Verdict::Holds, None)
        };
        let mut report = Self {
            requests: measured.requests,
            unanswered: measured.unanswered,
            has_hints: host.has_hints,
            has_ledger: host.has_ledger,
            ledger_stands_in,
            fleet: Fleet::of(&measured),
            cache: Cache::of(&measured.overwrites),
            trial,
            verdict,
            mode,
            simulate: String::new(),
        };
        report.simulate = report.flags().join(" ");
        report
    }

    pub fn holds(&self) -> bool {
        self.verdict == Verdict::Holds
    }

    fn flags(&self) -> Vec<String> {
        let Trial { seconds, flood_sent, .. } = self.trial;
        let pool = format!("pool{CONNECTIONS}");
        let mut flags = vec![
            format!("--rate {RATE}/s --burst {BURST}"),
            format!("--load {:.1} --duration {seconds}s", flood_sent as f64 / seconds / RATE),
            format!("--isolates {}", self.fleet.estimated_isolates),
            format!("--shape {}", if self.fleet.connections_stick { &pool } else { "spray" }),
        ];
        flags.extend(self.cache.flags());
        flags.extend(self.fleet.declared_isolates.map(|count| format!("--declared {count}")));
        flags.extend((!self.has_hints).then(|| "--no-hints".to_owned()));
        flags.extend((!self.has_ledger).then(|| "--no-ledger".to_owned()));
        flags
    }

    fn verdict_in_words(&self) -> String {
        let mut sentences = vec![
            match self.verdict {
                Verdict::Holds if self.ledger_stands_in => {
                    "Limits hold here, because the ledger stands in for the cache."
                }
                Verdict::Holds => "Limits hold here.",
                Verdict::Loose => "Estimated limits do not hold here.",
                Verdict::RefusesGoodClients => "A client within its limit was refused here.",
            }
            .to_owned(),
        ];
        let may_grow = self.cache.state != CacheState::Absent;
        if self.holds() && self.fleet.isolates_reached == 1 && may_grow {
            sentences.push(
                "But one isolate answered everything. Probe again under real traffic.".to_owned(),
            );
        }
        if !self.holds() && !self.has_hints && self.cache.state == CacheState::Works {
            sentences.push(
                "Hints are off, and this cache could carry them: remove `fleet` from the rules."
                    .to_owned(),
            );
        }
        if let Some(mode) = self.mode {
            let needs =
                if self.has_ledger { "" } else { ", which needs the ledger and RLTBE_SECRET" };
            sentences.push(format!("For a limit that matters, use `mode: {mode}`{needs}."));
        }
        sentences.join(" ")
    }

    pub fn in_words(&self) -> String {
        let Self { requests, unanswered, fleet, trial, simulate, .. } = self;
        let Fleet { connections, sticky_connections, isolates_reached, estimated_isolates, .. } =
            fleet;
        let Trial { seconds, flood_sent, flood_allowed, overshoot, good_sent, good_refused } =
            trial;
        let stick = if fleet.connections_stick { "stick" } else { "do not stick" };
        format!(
            "
The probe sent {requests} requests, and {unanswered} had no answer. Its limit was {RATE}/s with a burst of {BURST}.

isolates     {isolates_reached} reached, of about {estimated_isolates}
connections  {stick}: {sticky_connections} of {connections} stayed with one isolate
cache        {}
flood        {flood_allowed} of {flood_sent} allowed in {seconds} s, which is {overshoot:.2} times the limit
good client  {good_refused} of {good_sent} wrongly refused

{}
To repeat this fleet: rltbe simulate {simulate}
",
            self.cache.in_words(),
            self.verdict_in_words(),
        )
    }
}
