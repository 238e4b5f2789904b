//! The fleet's counters, their recent past, and what is decided from them.
//!
//! Every isolate reports every few seconds, and a row written for each report would cost more than
//! all the rest. So reports gather in memory, and are stored together. Nothing is lost by that: an
//! alarm stores them before an idle object is evicted, each isolate sends a batch again until it hears
//! that it is stored, and nothing is shown before it is.

mod board;
mod clients;
mod counter;
mod guard;
mod tally;

pub use board::{BINS, Bin, Board, Counters, Gauges, History, RECENT, WHOLE_HISTORY};
pub use clients::Clients;
pub use counter::Counter;
pub(crate) use guard::Guard;
pub use guard::{GuardedChange, Undo};
pub use tally::{OFFENDERS, Offender, RuleCounts, Tally};

use crate::object::Turn;
use crate::sql::{Json, Sql, values};
use crate::{Error, HOUR};
use rltbe_engine::{Span, Time};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// Cloudflare may evict an object that has been idle for 10 seconds.
const WRITES_APART: Span = Span::secs(9.0);
const MINUTE: Span = Span::secs(60.0);
/// For how long a batch that comes again is recognised.
pub const REMEMBERED: Span = HOUR;
/// An isolate that has not reported for this long is left out of the gauges.
const QUIET: Span = Span::secs(30.0);
const MOST_GAUGES: usize = 2000;
const FACT: &str = "totals";

/// What an isolate has counted, and does not know to be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counts {
    pub isolate: u64,
    pub gauges: Gauges,
    pub batches: Vec<Batch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// Counts up from 1, so that a batch which is sent again is added once.
    pub number: u64,
    pub history: History,
    /// The names of the rules in force, when they change and now and then.
    pub rules: Vec<String>,
}

/// Asks whether quotas are counted under the secret of this fingerprint. The first that is offered is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CheckSecret {
    pub fingerprint: u64,
    /// An operator says that they are from now on.
    pub is_meant: bool,
}

/// Ends the guard of this revision or an earlier one.
#[derive(Serialize, Deserialize)]
pub struct EndGuard(pub u64);

#[derive(Serialize, Deserialize)]
pub struct ReadTotals {
    pub with_history: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub board: Board,
    /// What has been counted within [`RECENT`].
    pub recent: Tally,
    pub history: History,
    pub guard: Option<GuardedChange>,
}

/// What is stored as one document.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Lasting {
    pub counters: Counters,
    pub guard: Option<Guard>,
    /// The fingerprint of the secret under which quotas are counted.
    pub secret: Option<u64>,
    /// Since when isolates have offered another.
    pub other_secret_since: Option<Time>,
}

/// What was stored during one minute, which is one row.
#[derive(Default)]
pub(crate) struct Minute {
    pub at: Time,
    /// The last batch of each isolate that reported.
    pub senders: BTreeMap<u64, u64>,
    pub history: History,
}

pub(crate) struct Totals {
    lasting: Lasting,
    minute: Minute,
    /// The last batch of each isolate that is stored, with its minute.
    stored: HashMap<u64, (u64, Time)>,
    /// What has come since the last write.
    unstored: Minute,
    written_at: Time,
    /// Each with when it came. They are sent again within seconds, so they are never stored.
    gauges: BTreeMap<u64, (Gauges, Time)>,
}

impl Lasting {
    pub fn write(&self, sql: &dyn Sql) -> Result<(), Error> {
        sql.put_fact(FACT, self)
    }
}

impl Minute {
    pub fn start(now: Time) -> Time {
        Time::ZERO + MINUTE * (now.as_millis() / MINUTE.as_millis()).floor()
    }

    pub fn write(&self, sql: &dyn Sql) -> Result<(), Error> {
        let row = values![self.at, Json(&self.senders), Json(&self.history)];
        sql.execute("INSERT OR REPLACE INTO minutes VALUES (?, ?, ?)", row)
    }
}

impl Totals {
    pub fn read(turn: &Turn) -> Result<Self, Error> {
        let mut minute = Minute { at: Minute::start(turn.now), ..Minute::default() };
        let mut stored = HashMap::new();
        let query = "SELECT at, senders FROM minutes ORDER BY at";
        let read = |row: &mut crate::sql::Row| Ok((row.next()?, row.next()?));
        for (at, Json::<BTreeMap<u64, u64>>(senders)) in turn.sql.rows(query, &[], read)? {
            stored.extend(senders.iter().map(|(isolate, batch)| (*isolate, (*batch, at))));
            if at == minute.at {
                minute.senders = senders;
            }
        }
        let query = "SELECT history FROM minutes WHERE at = ?";
        if let Some(Json(history)) = turn.sql.value(query, values![minute.at])? {
            minute.history = history;
        }
        Ok(Self {
            lasting: turn.sql.fact(FACT)?,
            minute,
            stored,
            unstored: Minute::default(),
            written_at: Time::ZERO,
            gauges: BTreeMap::new(),
        })
    }

    fn last_stored(&self, isolate: u64) -> u64 {
        self.stored.get(&isolate).map_or(0, |(batch, _)| *batch)
    }

    /// Returns the isolate's last batch that is stored, and an order if it is to undo a change.
    pub fn count(&mut self, turn: &mut Turn, counts: Counts) -> Result<(u64, Option<Undo>), Error> {
        let Counts { isolate, gauges, batches } = counts;
        let now = turn.now;
        if self.gauges.len() < MOST_GAUGES || self.gauges.contains_key(&isolate) {
            self.gauges.insert(isolate, (gauges, now));
        }
        let Lasting { counters, guard, .. } = &mut self.lasting;
        guard.take_if(|guard| guard.is_over(now));
        let stored = self.stored.get(&isolate).map_or(0, |(batch, _)| *batch);
        let last = self.unstored.senders.get(&isolate).copied().unwrap_or(stored);
        let mut undo = None;
        for batch in batches.iter().filter(|batch| batch.number > last) {
            counters.expect(&batch.rules, now);
            for bin in batch.history.bins() {
                counters.add(&bin.tally, now);
                self.unstored.history.add(bin.at.min(Bin::start(now)), &bin.tally);
            }
            self.unstored.senders.insert(isolate, batch.number);
            undo = undo.or(guard.as_mut().and_then(|guard| guard.count(&batch.history, now)));
        }
        if !self.unstored.senders.is_empty() {
            if now >= self.written_at + WRITES_APART {
                self.write(turn)?
            } else {
                turn.wake_by = Some(self.written_at + WRITES_APART)
            }
        }
        Ok((self.last_stored(isolate), undo))
    }

    fn write(&mut self, turn: &mut Turn) -> Result<(), Error> {
        let now = turn.now;
        self.lasting.write(turn.sql)?;
        let Minute { senders, history, .. } = std::mem::take(&mut self.unstored);
        if senders.is_empty() {
            return Ok(());
        }
        self.written_at = now;
        if Minute::start(now) > self.minute.at {
            self.minute = Minute { at: Minute::start(now), ..Minute::default() };
            self.stored.retain(|_, (_, at)| now.since(*at) <= REMEMBERED + MINUTE);
            self.gauges.retain(|_, (_, at)| now.since(*at) < QUIET);
        }
        for (isolate, batch) in senders {
            self.stored.insert(isolate, (batch, self.minute.at));
            self.minute.senders.insert(isolate, batch);
        }
        self.minute.history.merge(&history);
        self.minute.history.fit_in_a_row();
        turn.sweep_at(self.minute.at + REMEMBERED + MINUTE);
        self.minute.write(turn.sql)
    }

    /// More reports are likely to follow, so the next alarm is set for them at once.
    pub fn wake(&mut self, turn: &mut Turn) -> Result<(), Error> {
        if !self.unstored.senders.is_empty() {
            self.write(turn)?;
            turn.wake_by = Some(turn.now + WRITES_APART);
        }
        Ok(())
    }

    pub fn sweep(turn: &mut Turn) -> Result<(), Error> {
        let kept = REMEMBERED + MINUTE;
        turn.sql.execute("DELETE FROM minutes WHERE at <= ?", values![turn.now - kept])?;
        if let Some(first) = turn.sql.value::<Time>("SELECT min(at) FROM minutes", &[])? {
            turn.sweep_at(first + kept);
        }
        Ok(())
    }

    fn history(&mut self, turn: &mut Turn, length: Span) -> Result<History, Error> {
        let since = turn.now - length;
        let query = "SELECT history FROM minutes WHERE at >= ?";
        let mut history = History::default();
        for Json(part) in turn.sql.rows(query, values![Minute::start(since)], |row| row.next())? {
            history.merge(&part);
        }
        history.merge(&self.unstored.history);
        history.forget_before(since);
        Ok(history)
    }

    pub fn overview(&mut self, turn: &mut Turn, read: ReadTotals) -> Result<Overview, Error> {
        // A counter that has been shown must not fall if the object restarts.
        if !self.unstored.senders.is_empty() {
            self.write(turn)?;
        }
        let now = turn.now;
        let active = self.gauges.values().filter(|(_, at)| now.since(*at) < QUIET);
        let board = Board {
            total: self.lasting.counters.total.clone(),
            isolates: active.map(|(gauges, _)| *gauges).collect(),
            secret_changed_at: self.lasting.other_secret_since,
        };
        let history = self.history(turn, if read.with_history { WHOLE_HISTORY } else { RECENT })?;
        let recent = history.recent(now);
        let history = if read.with_history { history } else { History::default() };
        let guard = self.lasting.guard.as_ref().filter(|guard| !guard.is_over(now));
        Ok(Overview { board, recent, history, guard: guard.map(Guard::change) })
    }

    pub fn begin_guard(&mut self, turn: &mut Turn, change: GuardedChange) -> Result<(), Error> {
        self.lasting.guard =
            Some(Guard::new(change, &self.history(turn, WHOLE_HISTORY)?, turn.now));
        self.write(turn)
    }

    pub fn end_guard(
        &mut self,
        turn: &mut Turn,
        EndGuard(revision): EndGuard,
    ) -> Result<(), Error> {
        match self.lasting.guard.take_if(|guard| guard.change().revision <= revision) {
            Some(_) => self.write(turn),
            None => Ok(()),
        }
    }

    /// No quota depends on the secret any more.
    pub fn forget_other_secret(&mut self, turn: &mut Turn) -> Result<(), Error> {
        match self.lasting.other_secret_since.take() {
            Some(_) => self.write(turn),
            None => Ok(()),
        }
    }

    pub fn check_secret(&mut self, turn: &mut Turn, check: CheckSecret) -> Result<bool, Error> {
        let Lasting { secret, other_secret_since, .. } = &mut self.lasting;
        let before = (*secret, *other_secret_since);
        if check.is_meant || secret.is_none() {
            *secret = Some(check.fingerprint);
        }
        let is_right = *secret == Some(check.fingerprint);
        *other_secret_since = if is_right { None } else { other_secret_since.or(Some(turn.now)) };
        if (*secret, *other_secret_since) != before {
            self.write(turn)?;
        }
        Ok(is_right)
    }
}
