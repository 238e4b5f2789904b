//! Hints: what the heaviest keys spend across the isolates of one location.
//!
//! From inside one isolate, a client's one connection looks the same as one of eight. So at each beat
//! of the head count, an isolate adds its own news to a shared [`Summary`], and takes back a view of
//! each heavy key's bucket across the fleet. A key that several isolates see, and that asks for more
//! than its limit, must then have tokens in that view as well as in the isolate's own bucket.

mod news;
mod summary;

use crate::counts::RateCheck;
use crate::ids::{HintKey, LocalKey};
use crate::table::{Entry, Priority, Table};
use news::{Item, News};
use rltbe_engine::{Allowance, Bucket, Span, Time, Tokens};
use summary::{Heavy, MOST_KEYS, Summary, fading, keep_heaviest};

/// How long the cache is asked to keep the summary.
pub const LIFETIME: Span = Span::secs(600.0);
/// News is late once it is older than the longest pause between beats.
const ON_TIME: Span = Span::secs(4.0);
/// The fleet's bucket holds this much of the rate on top of the burst, since news comes in lumps.
const SLACK: Span = Span::secs(3.0);
/// Debt is remembered up to this much of the rate, and one request for each isolate.
const DEBT: Span = Span::secs(10.0);
/// Demand is averaged over this long, or over as long as the limit takes to allow ten requests.
const LEAST_MEMORY: Span = Span::secs(3.0);
const REQUESTS_REMEMBERED: f64 = 10.0;
/// A key is held to the fleet's bucket while it asks for more than this many times its limit.
const OVER: f32 = 1.0;
/// A key is this isolate's alone while the fleet's demand is within this factor of the demand here.
const ALONE: f32 = 1.05;
const VERDICT_LASTS: Span = Span::secs(30.0);
/// A key is news if it would ask for this part of its limit, were every isolate to see the same.
const HEAVY: f32 = 0.5;
/// The head count may not have found the fleet yet.
const LEAST_ISOLATES: f64 = 16.0;
/// Spending this part of a burst can bring the next beat forward.
const STEP: f64 = 0.1;
/// Such a beat waits this long for each isolate that sees the key, so that writes seldom collide.
const PAUSE_EACH: Span = Span::millis(20.0);
const LOCAL_KEYS: usize = 4096;

pub struct Hints {
    isolate: u32,
    summary: Summary,
    news: News,
    local: Table<Local>,
    last_beat: Option<Time>,
    /// When the newest summary that the cache gave back was written.
    newest_read: Time,
}

/// One key in this isolate.
#[derive(Default)]
struct Local {
    hash: u64,
    /// Its place among the summary's keys, if it is one of them.
    heavy: Option<u16>,
    allowance: Allowance,
    last_seen: Time,
    /// The cost of its larger requests.
    grain: Tokens,
    /// Since the last beat, starting at `news_from`.
    spent: Tokens,
    asked: Tokens,
    news_from: Time,
    /// This isolate's part of the summary's demand, and how that fades.
    demand: f32,
    memory: f32,
    alone_until: Time,
}

impl Entry for Local {
    fn last_seen(&self) -> Time {
        self.last_seen
    }
}

/// What the hints say about a key.
pub(crate) enum Verdict {
    /// Nothing, so the plain estimate stands.
    Unknown,
    /// Only this isolate sees it, so its limit is not divided.
    Alone,
    /// It is over its limit. This is the isolate's part of the fleet's bucket.
    Over(Bucket, Allowance),
}

fn capacity(allowance: Allowance) -> Tokens {
    allowance.burst + allowance.rate.over(SLACK)
}

impl Local {
    fn has_news(&self) -> bool {
        self.asked != 0.0 || self.spent != 0.0
    }

    #[inline]
    fn memory(&self) -> Span {
        self.allowance.rate.time_for(REQUESTS_REMEMBERED * self.grain).max(LEAST_MEMORY)
    }

    /// Ends the stretch since the last beat, and says what happened in it.
    fn take_news(&mut self, elapsed: Span, isolates: f64, now: Time) -> Item {
        let allowance = self.allowance;
        let memory = self.memory().as_secs() as f32;
        let used = std::mem::take(&mut self.spent) as f32;
        let demand = std::mem::take(&mut self.asked) as f32;
        let at = if now.since(self.news_from) > ON_TIME { self.news_from + ON_TIME } else { now };
        self.demand *= fading(elapsed, self.memory.max(LEAST_MEMORY.as_secs() as f32));
        self.demand = (self.demand + demand * fading(now.since(at), memory)).max(0.0);
        self.memory = memory;
        let per_second = allowance.rate.over(Span::SECOND) as f32;
        let most_used =
            2.0 * capacity(allowance) + allowance.rate.over(DEBT) + isolates * self.grain;
        let key = Heavy { hash: self.hash, used, demand, per_second, memory };
        Item { key, most_used: most_used as f32, at }
    }
}

/// How many requests across the fleet one request here stands for. A client that has just moved here
/// has asked for more since the last beat than the summary shows.
fn multiple(key: &Heavy, here: Option<&Local>, isolates: f64) -> f64 {
    let own = here.map_or(0.0, |here| here.asked.max(here.demand.into()));
    (f64::from(key.demand) / own).min(isolates.max(LEAST_ISOLATES)).max(1.0)
}

impl Hints {
    pub(crate) fn new(isolate: u32) -> Self {
        Self {
            isolate,
            summary: Summary::default(),
            news: News::default(),
            local: Table::new(LOCAL_KEYS),
            last_beat: None,
            newest_read: Time::ZERO,
        }
    }

    #[inline]
    pub(crate) fn verdict(
        &self,
        local: LocalKey,
        check: &mut RateCheck,
        cost: Tokens,
        isolates: f64,
        now: Time,
    ) -> Verdict {
        let here = self.local.locate(local, &mut check.hint_place);
        if here.is_some_and(|here| now < here.alone_until) {
            return Verdict::Alone;
        }
        let HintKey(hash) = check.hint_key;
        let place = match here {
            Some(here) if here.hash == hash => here.heavy,
            _ => self.summary.place_of(hash),
        };
        let Some(key) = self.summary.at_place(place) else { return Verdict::Unknown };
        let allowance = check.whole;
        let (demand, spent) = here.map_or((0.0, 0.0), |here| (here.demand, here.spent));
        let stale = now.since(self.summary.at + ON_TIME);
        let key = Heavy { per_second: allowance.rate.over(Span::SECOND) as f32, ..*key };
        if key.demand <= ALONE * demand || key.load() * fading(stale, key.memory) <= OVER {
            return Verdict::Unknown;
        }
        // Each token spent here since the last beat stands for several. Scaled like this, the
        // request fits just when the fleet's bucket holds its cost.
        let share = 1.0 / multiple(&key, here, isolates);
        let scaled = |level: Tokens| cost + (level - cost) * share;
        let level = scaled(capacity(allowance) - f64::from(key.used)) - spent;
        let part = Allowance {
            rate: allowance.rate * share,
            burst: scaled(capacity(allowance)).min(allowance.burst),
        };
        Verdict::Over(Bucket { level, at: self.summary.at }, part)
    }

    /// Notes that a key `asked` for tokens and `spent` some. If the others should hear of it soon,
    /// returns the pause that is due between the last beat and the next.
    #[inline]
    pub(crate) fn note(
        &mut self,
        local: LocalKey,
        check: &RateCheck,
        asked: Tokens,
        spent: Tokens,
        isolates: f64,
        now: Time,
    ) -> Option<Span> {
        let slot = self.local.revisit(local, check.hint_place, now, Local::default)?;
        let here = &mut slot.value;
        let HintKey(hash) = check.hint_key;
        if here.hash != hash {
            here.hash = hash;
            here.heavy = self.summary.place_of(hash);
        }
        let allowance = check.whole;
        here.allowance = allowance;
        here.last_seen = now;
        if !here.has_news() {
            here.news_from = now;
        }
        here.asked += asked;
        here.spent += spent;
        here.grain = asked.max(0.9 * here.grain);
        let has_come_back = here.asked + f64::from(here.demand) > 1.5 * here.grain;
        slot.priority = Priority::new(now + here.memory(), has_come_back);

        let step = (STEP * allowance.burst).max(1.0);
        let Some(key) = self.summary.at_place(here.heavy) else {
            return (here.spent >= step).then_some(Span::ZERO);
        };
        if now < here.alone_until {
            return None;
        }
        // A key that seems to be here alone needs one more read to show it.
        if key.demand <= ALONE * here.demand {
            return (here.asked >= step).then_some(Span::ZERO);
        }
        let multiple = multiple(key, Some(here), isolates);
        let refilled = allowance.rate.over(now.since(self.summary.at));
        let is_low = f64::from(key.used) + here.spent * multiple - refilled > allowance.burst / 2.0;
        (is_low && here.spent * multiple >= step).then_some(PAUSE_EACH * multiple)
    }

    /// Takes the summary as it was read from the cache, if there was one, and returns the one to write.
    pub fn exchange(&mut self, read: Option<&str>, isolates: f64, now: Time) -> String {
        let read = read.and_then(|text| Summary::decode(text, now));
        let isolates = isolates.max(LEAST_ISOLATES);
        if self.last_beat.replace(now).is_none_or(|last| now.since(last) > VERDICT_LASTS) {
            self.newest_read = now;
        }
        let receipt = read.as_ref().and_then(|read| read.receipt(self.isolate));
        self.news.confirm(receipt.unwrap_or(0));
        self.newest_read =
            read.as_ref().map_or(self.newest_read, |read| read.at.max(self.newest_read));
        let is_fresh = |read: &&Summary| receipt.is_some() && now.since(read.at) <= VERDICT_LASTS;
        let fresh = read.as_ref().filter(is_fresh);
        let last = &self.summary;
        // The cache may have lost the summary, or an isolate that knows little may have begun anew.
        let mut summary =
            read.as_ref().filter(|read| read.beats >= last.beats).unwrap_or(last).clone();
        summary.advance(now);

        // Under a slow limit, most isolates are too quiet to be in the head count.
        let spenders = isolates.max(summary.receipts.len() as f64);
        let mut batch = Vec::new();
        for here in self.local.values_mut() {
            let has_news = here.has_news();
            if has_news || here.demand > 0.0 {
                let item = here.take_news(summary.at.since(last.at), spenders, summary.at);
                let load = Heavy { demand: here.demand, ..item.key }.load();
                let is_wanted = load * isolates as f32 >= HEAVY || summary.get(here.hash).is_some();
                if !is_wanted && load < 1e-4 {
                    here.demand = 0.0;
                }
                batch.extend((has_news && is_wanted).then_some(item));
            }
        }
        let fleet_load =
            |item: &Item| item.key.load() + summary.get(item.key.hash).map_or(0.0, Heavy::load);
        keep_heaviest(&mut batch, MOST_KEYS, fleet_load);
        self.news.add_batch(batch, now);
        self.news.tell(self.isolate, &mut summary);
        summary.trim();

        for here in self.local.values_mut() {
            here.heavy = summary.place_of(here.hash);
            let Some(key) = summary.at_place(here.heavy).filter(|_| here.demand > 0.0) else {
                continue;
            };
            if key.demand > ALONE * here.demand {
                here.alone_until = Time::ZERO;
            } else if fresh.is_some_and(|read| read.get(here.hash).is_some()) {
                here.alone_until = now + VERDICT_LASTS;
            }
        }
        self.summary = summary;
        self.summary.encode()
    }

    /// How old the newest summary from the cache was at the last beat. It grows while none comes.
    pub fn age(&self) -> Option<Span> {
        Some(self.last_beat?.since(self.newest_read))
    }

    pub fn keys(&self) -> usize {
        self.summary.keys.len()
    }
}
