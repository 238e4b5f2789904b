//! What one key has used of a quota, gathered so that one call reports many requests.
//!
//! Each request keeps its own time, since a reset or the end of a period may fall between two.

use crate::counts::Terms;
use rltbe_engine::{Span, Time, Tokens};
use rltbe_ledger::calls::{Charge, QuotaLimit, Report};
use rltbe_rules::value::Period;

/// A gathering that holds this part of the quota goes at once. So does one with this many entries.
const PART_OF_QUOTA: f64 = 0.001;
const MOST_ENTRIES: usize = 64;
/// While nothing can be sent, neighbouring entries are joined to stay within this many.
const MOST_ENTRIES_KEPT: usize = 16;

pub(super) struct Gathering {
    limit: QuotaLimit,
    entries: Vec<Entry>,
    pub is_due: bool,
}

struct Entry {
    /// Says which period it belongs to.
    at: Time,
    charge: Charge,
    held: Tokens,
}

impl Gathering {
    pub fn new(terms: &Terms) -> Self {
        Self { limit: terms.limit.clone(), entries: Vec::new(), is_due: false }
    }

    pub fn add(&mut self, terms: &Terms, cost: Tokens, held: Tokens) {
        let at = terms.limit.at;
        let charge = Charge { cost, stamp: terms.stamp, is_exempt: terms.is_exempt };
        if at >= self.limit.at {
            self.limit.clone_from(&terms.limit);
        }
        let is_same =
            |entry: &&mut Entry| entry.at == at && Charge { cost, ..entry.charge } == charge;
        match self.entries.iter_mut().rfind(is_same) {
            Some(entry) => {
                entry.charge.cost += cost;
                entry.held += held;
            }
            None => {
                let place = self.entries.partition_point(|entry| entry.at <= at);
                self.entries.insert(place, Entry { at, charge, held });
            }
        }
        self.entries.retain(|entry| entry.charge.cost != 0.0 || entry.held != 0.0);
        let total: Tokens = self.entries.iter().map(|entry| entry.charge.cost).sum();
        self.is_due |=
            total.abs() >= self.limit.count * PART_OF_QUOTA || self.entries.len() >= MOST_ENTRIES;
    }

    /// Whether two times are in one period, whatever the billing day.
    fn is_same_period(&self, a: Time, b: Time) -> bool {
        let unit = if self.limit.period == Period::Hour { Period::Hour } else { Period::Day };
        unit.around(a, 1) == unit.around(b, 1)
    }

    /// Joins the two entries that are closest in time, if there are too many.
    pub fn compact(&mut self) {
        if self.entries.len() <= MOST_ENTRIES_KEPT {
            return;
        }
        let gap = |(place, pair): (usize, &[Entry])| {
            let [a, b] = pair else { return None };
            let is_alike = self.is_same_period(a.at, b.at)
                && a.charge.stamp.reset == b.charge.stamp.reset
                && a.charge.is_exempt == b.charge.is_exempt;
            is_alike.then_some(((b.at - a.at).as_millis() as u64, place))
        };
        let Some((_, place)) = self.entries.windows(2).enumerate().filter_map(gap).min() else {
            return;
        };
        let earlier = self.entries.remove(place);
        if let Some(later) = self.entries.get_mut(place) {
            later.charge.cost += earlier.charge.cost;
            later.held += earlier.held;
        }
    }

    /// Corrects times that were taken before the ledger's clock was known.
    pub fn shift(&mut self, offset: Span) {
        self.limit.at = self.limit.at + offset;
        for entry in &mut self.entries {
            entry.at = entry.at + offset;
            entry.charge.stamp.at = entry.charge.stamp.at + offset;
        }
    }

    /// A report for each period.
    pub fn into_reports(self) -> Vec<(QuotaLimit, Report)> {
        let report = |entries: &[Entry]| {
            let limit = QuotaLimit { at: entries.first()?.at, ..self.limit.clone() };
            let charges = entries.iter().map(|entry| entry.charge).collect();
            let held = entries.iter().map(|entry| entry.held).sum();
            Some((limit, Report { charges, held, sampling: None }))
        };
        let periods = self.entries.chunk_by(|a, b| self.is_same_period(a.at, b.at));
        periods.filter_map(report).collect()
    }
}
