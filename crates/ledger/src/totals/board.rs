//! The totals of one isolate or of the fleet, and their recent past.

use super::{Clients, Tally};
use crate::HOUR;
use rltbe_engine::{Span, Time};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The past is kept as this many stretches of `Bin::LENGTH`.
pub const BINS: usize = 90;
pub const WHOLE_HISTORY: Span = Span::millis(Bin::LENGTH.as_millis() * BINS as f64);
/// For how long something that traffic has shown stays a warning.
pub const RECENT: Span = Span::secs(300.0);
/// A name that no isolate has had in force for this many hours is retired.
const HOURS_TO_RETIRE: f64 = 2.0;
/// Counts outlive their rules, so that a rollback finds them, for this many retired names.
const MOST_RETIRED: usize = 100;
/// Two of the largest rules files.
const MOST_NAMES: usize = 2002;
/// The counts of this many rules, over all the bins in it, keep a row or a message under 1.5 MB.
const MOST_IN_A_ROW: usize = 6000;

/// What the metrics show.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Board {
    pub total: Tally,
    /// Of the isolates that have reported lately.
    pub isolates: Vec<Gauges>,
    /// Since when `RLTBE_SECRET` has been another than the one that quotas are counted under.
    pub secret_changed_at: Option<Time>,
}

/// An isolate's state when it last reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gauges {
    pub keys: u64,
    pub isolates: f64,
    /// In seconds. `None` if hints are off.
    pub hints_age: Option<f64>,
    pub hinted_keys: u64,
    /// Rules were offered to the isolate that it could not use.
    pub rules_invalid: bool,
    /// How many seconds its clock is ahead of the ledger's.
    pub clock_skew: f64,
}

/// A total that never falls, but for the names of rules that are long gone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub total: Tally,
    /// When each rule was last known to be in force.
    in_force_at: BTreeMap<String, Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bin {
    pub at: Time,
    pub tally: Tally,
}

/// Bins, the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History(Vec<Bin>);

impl Bin {
    pub const LENGTH: Span = Span::secs(10.0);

    pub fn start(now: Time) -> Time {
        Time::ZERO + Self::LENGTH * (now.as_millis() / Self::LENGTH.as_millis()).floor()
    }
}

impl History {
    pub fn bins(&self) -> &[Bin] {
        &self.0
    }

    /// What is too old to be drawn does not keep its time.
    pub fn add(&mut self, at: Time, tally: &Tally) {
        let place = self.0.partition_point(|bin| bin.at < at);
        match self.0.get_mut(place) {
            Some(bin) if bin.at == at => bin.tally.add(tally),
            _ => self.0.insert(place, Bin { at, tally: tally.clone() }),
        }
        if self.0.len() > BINS + 1 {
            self.fold_oldest();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for bin in other.0.iter() {
            self.add(bin.at, &bin.tally);
        }
    }

    pub fn forget_before(&mut self, time: Time) {
        self.0.retain(|bin| bin.at >= Bin::start(time));
    }

    /// The sum of the counts since [`RECENT`] before `now`.
    pub fn recent(&self, now: Time) -> Tally {
        let mut sum = Tally::default();
        for bin in self.0.iter().filter(|bin| now.since(bin.at) < RECENT) {
            sum.add(&bin.tally);
        }
        Tally { offenders: Vec::new(), clients: Clients::default(), ..sum }
    }

    /// Only a guard has a use for them.
    pub fn forget_clients(&mut self) {
        for bin in self.0.iter_mut() {
            bin.tally.clients = Clients::default();
        }
    }

    /// Under very many rules, the oldest bins are joined.
    pub fn fit_in_a_row(&mut self) {
        let size = |bins: &[Bin]| bins.iter().map(|bin| bin.tally.rules.len()).sum::<usize>();
        while self.0.len() > 1 && size(&self.0) > MOST_IN_A_ROW {
            self.fold_oldest();
        }
    }

    fn fold_oldest(&mut self) {
        if let [oldest, next, ..] = &mut self.0[..] {
            oldest.tally.add(&next.tally);
            self.0.remove(1);
        }
    }
}

impl Counters {
    pub fn add(&mut self, tally: &Tally, now: Time) {
        self.total.add(tally);
        self.total.offenders.clear();
        self.total.clients = Clients::default();
        for counts in &tally.rules {
            match self.in_force_at.get_mut(&counts.rule) {
                Some(at) => *at = now,
                None => drop(self.in_force_at.insert(counts.rule.clone(), now)),
            }
        }
    }

    /// Gives each of these rules its series, so that its first refusal shows as a rise. Names that
    /// are not among them may have to give way.
    pub fn expect(&mut self, rules: &[String], now: Time) {
        if rules.is_empty() {
            return;
        }
        for name in rules {
            self.in_force_at.remove(name);
        }
        let mut others = Vec::from_iter(std::mem::take(&mut self.in_force_at));
        others.sort_by(|a, b| b.1.as_millis().total_cmp(&a.1.as_millis()));
        let recent = others.partition_point(|(_, at)| now.since(*at) < HOUR * HOURS_TO_RETIRE);
        others.truncate((recent + MOST_RETIRED).min(MOST_NAMES.saturating_sub(rules.len())));

        self.in_force_at = others.into_iter().collect();
        self.in_force_at.extend(rules.iter().map(|name| (name.clone(), now)));
        self.total.rules.retain(|counts| self.in_force_at.contains_key(&counts.rule));
        for name in rules {
            self.total.counts(name);
        }
    }
}

impl Board {
    pub fn keys(&self) -> u64 {
        self.isolates.iter().map(|gauges| gauges.keys).sum()
    }

    /// The mean of the isolates' own values of N.
    pub fn estimated_isolates(&self) -> f64 {
        let sum: f64 = self.isolates.iter().map(|gauges| gauges.isolates).sum();
        (sum / self.isolates.len() as f64).max(1.0)
    }

    /// The mean age of the hints in seconds, and the most keys in them, if any isolate takes hints.
    pub fn hints(&self) -> Option<(f64, u64)> {
        let hinted = || self.isolates.iter().filter(|gauges| gauges.hints_age.is_some());
        let ages: f64 = hinted().filter_map(|gauges| gauges.hints_age).sum();
        Some((ages / hinted().count() as f64, hinted().map(|gauges| gauges.hinted_keys).max()?))
    }

    /// In seconds, for the isolate whose clock is furthest from the ledger's.
    pub fn clock_skew(&self) -> f64 {
        self.isolates.iter().map(|gauges| gauges.clock_skew.abs()).fold(0.0, f64::max)
    }
}
