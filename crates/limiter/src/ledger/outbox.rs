//! All that one shard of the ledger has yet to confirm.
//!
//! A call stays here from the moment that it has a number until it has been answered. The runtime may
//! drop the request or the job that carries it, so whoever takes one has it only on a lease.

use super::breaker::Breaker;
use super::gathering::Gathering;
use crate::counts::Terms;
use crate::ids::LocalKey;
use rltbe_engine::{Allowance, Span, Time, Tokens};
use rltbe_ledger::calls::{Action, Call, Calls, Limit, RateLimit, Report};
use rltbe_rules::{BucketId, ClientId};
use std::collections::BTreeMap;

/// Keys whose quotas or rates wait for a ledger that is down.
const MOST_KEYS: usize = 512;
const CALLS_AT_ONCE: usize = 128;
const LEASE: Span = Span::secs(30.0);

#[derive(Default)]
pub(super) struct Outbox {
    pub breaker: Breaker,
    /// Until when its failures are put down to a deploy that is still spreading.
    pub upgrading_until: Time,
    last_number: u64,
    /// By number.
    waiting: BTreeMap<u64, Entry>,
    /// By number, each with the end of its lease.
    under_way: BTreeMap<u64, (Entry, Time)>,
    /// By client and kind of period.
    quotas: BTreeMap<(ClientId, u8), Gathering>,
    /// When all of those go, unless they have gone sooner.
    pub flush_at: Option<Time>,
    /// What exact rates allowed while the ledger was down.
    rates: BTreeMap<BucketId, Owed>,
    /// When a job will come back for this outbox.
    pub timer: Option<Time>,
    /// Until when a message is under way only to learn the ledger's time.
    asking_time_until: Time,
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub call: Call,
    pub sample: Option<Sample>,
}

/// What is kept of a call about a synced rate, to make sense of its answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub key: LocalKey,
    /// The limit's own, which is smaller than the ledger's.
    pub allowance: Allowance,
    pub sent: Time,
}

struct Owed {
    client: ClientId,
    limit: RateLimit,
    cost: Tokens,
    at: Time,
}

/// A message that no request waits for. Its answer goes to [`Limiter::delivered`](crate::Limiter::delivered).
pub struct Delivery {
    pub shard: usize,
    pub message: Calls,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
            && self.under_way.is_empty()
            && self.quotas.is_empty()
            && self.rates.is_empty()
    }

    /// The lowest number that may still be sent or undone.
    pub fn floor(&self) -> u64 {
        let firsts = [self.waiting.keys().next(), self.under_way.keys().next()];
        firsts.into_iter().flatten().min().copied().unwrap_or(self.last_number + 1)
    }

    fn number(&mut self, call: &mut Call) -> u64 {
        self.last_number += 1;
        call.number = self.last_number;
        call.number
    }

    /// Numbers a question, which its request carries.
    pub fn ask(&mut self, call: &mut Call, now: Time) {
        let number = self.number(call);
        self.under_way.insert(number, (Entry { call: call.clone(), sample: None }, now + LEASE));
    }

    pub fn post(&mut self, mut entry: Entry) {
        let number = self.number(&mut entry.call);
        self.waiting.insert(number, entry);
    }

    /// Takes an answered call out. `None` if its lease had run out, and it has been dealt with.
    pub fn answered(&mut self, call: &Call) -> Option<Entry> {
        let (entry, _) = self.under_way.get(&call.number)?;
        let is_undo = |call: &Call| call.action == Action::Undo;
        if is_undo(&entry.call) != is_undo(call) {
            return None;
        }
        self.under_way.remove(&call.number).map(|(entry, _)| entry)
    }

    /// A call with no answer may have arrived. So a report goes again as it is, and a question is undone.
    pub fn failed(&mut self, call: &Call) {
        if let Some(entry) = self.answered(call) {
            self.keep_failed(entry);
        }
    }

    fn keep_failed(&mut self, mut entry: Entry) {
        let still_counts = match &entry.call.action {
            Action::Read => false,
            Action::Report(report) if entry.sample.is_some() => report.cost() > 0.0,
            Action::Report(_) | Action::Undo => true,
            Action::Ask(_) => {
                entry.call.action = Action::Undo;
                true
            }
        };
        if still_counts {
            self.waiting.insert(entry.call.number, entry);
        }
    }

    /// What a synced key spent before an outage must not land on it as debt afterwards.
    pub fn forget_samples(&mut self) {
        self.waiting.retain(|_, entry| entry.sample.is_none());
    }

    pub fn has_space_for(&self, client: ClientId, terms: &Terms) -> bool {
        self.quotas.len() < MOST_KEYS
            || self.quotas.contains_key(&(client, terms.limit.period as u8))
    }

    /// This never fails, since a request that has been served must be billed.
    pub fn gathering(&mut self, client: ClientId, terms: &Terms) -> &mut Gathering {
        let key = (client, terms.limit.period as u8);
        self.quotas.entry(key).or_insert_with(|| Gathering::new(terms))
    }

    pub fn shift_gatherings(&mut self, offset: Span) {
        for gathering in self.quotas.values_mut() {
            gathering.shift(offset);
        }
    }

    /// Notes what an exact rate has allowed or refunded while the ledger is down.
    pub fn owe(
        &mut self,
        bucket: BucketId,
        client: ClientId,
        limit: RateLimit,
        cost: Tokens,
        now: Time,
    ) {
        let earlier = self.rates.remove(&bucket).map_or(0.0, |owed| {
            // The rate pays off whatever is above a burst, so a long outage does not end in a long debt.
            let paid_off = limit.allowance().rate.over(now.since(owed.at));
            owed.cost.min((owed.cost - paid_off).max(limit.burst))
        });
        if self.rates.len() < MOST_KEYS {
            self.rates.insert(bucket, Owed { client, limit, cost: earlier + cost, at: now });
        }
    }

    /// When there is next something to send, which may be in the past.
    pub fn due_at(&self, is_time_known: bool, now: Time) -> Option<Time> {
        let is_gathered =
            self.quotas.len() >= CALLS_AT_ONCE || self.quotas.values().any(|it| it.is_due);
        let due = match self.flush_at.filter(|_| !self.quotas.is_empty()) {
            _ if !self.waiting.is_empty() || !self.rates.is_empty() => now,
            Some(_) if !is_time_known && now < self.asking_time_until => return None,
            Some(_) if is_gathered => now,
            flush_at => flush_at?,
        };
        Some(if self.breaker.may_call(due) { due } else { now + self.breaker.until_retry(now) })
    }

    pub fn end_leases(&mut self, now: Time) {
        while let Some(first) = self.under_way.first_entry().filter(|it| it.get().1 < now) {
            let (entry, _) = first.remove();
            self.keep_failed(entry);
        }
    }

    /// The next calls to send. With none, the message is only to learn the ledger's time, without
    /// which no use of a quota can be dated.
    pub fn take(&mut self, ledger_time: Option<Time>, now: Time) -> Vec<Call> {
        if self.waiting.is_empty() {
            self.number_rates(ledger_time.unwrap_or(now));
            match ledger_time {
                Some(made_at) => self.number_quotas(made_at, now),
                None => self.asking_time_until = now + rltbe_ledger::TIMEOUT,
            }
        }
        let mut calls = Vec::new();
        while calls.len() < CALLS_AT_ONCE
            && let Some((number, entry)) = self.waiting.pop_first()
        {
            calls.push(entry.call.clone());
            self.under_way.insert(number, (entry, now + LEASE));
        }
        calls
    }

    /// Whether anything is gathered that has no number yet.
    pub fn has_gathered(&self) -> bool {
        !self.quotas.is_empty() || !self.rates.is_empty()
    }

    /// Numbers all that is gathered, and gives the last number.
    pub fn number_all(&mut self, ledger_time: Time, now: Time) -> u64 {
        self.flush_at = Some(now);
        self.number_rates(ledger_time);
        self.number_quotas(ledger_time, now);
        self.last_number
    }

    /// The next calls up to a number that still change a count, even those that another has under way.
    /// The ledger counts each only once, so this need not wait to see what becomes of them.
    pub fn take_up_to(&mut self, last: u64, now: Time) -> Vec<Call> {
        let counts = |entry: &Entry| matches!(entry.call.action, Action::Report(_) | Action::Undo);
        let under_way = self.under_way.range(..=last).map(|(_, (entry, _))| entry);
        let under_way = under_way.filter(|entry| counts(entry)).take(CALLS_AT_ONCE);
        let mut calls: Vec<Call> = under_way.map(|entry| entry.call.clone()).collect();
        let waiting = self.waiting.extract_if(..=last, |_, entry| counts(entry));
        for (number, entry) in waiting.take(CALLS_AT_ONCE - calls.len()) {
            calls.push(entry.call.clone());
            self.under_way.insert(number, (entry, now + LEASE));
        }
        calls
    }

    pub fn delivery_failed(&mut self, calls: &[Call]) {
        for call in calls {
            self.failed(call);
        }
        // It may have been sent to learn the ledger's time.
        self.asking_time_until = Time::ZERO;
    }

    fn number_rates(&mut self, made_at: Time) {
        for (bucket, Owed { client, limit, cost, .. }) in std::mem::take(&mut self.rates) {
            let limit = Limit::Rate(limit);
            let action = Action::Report(Report::of(cost));
            let call = Call { number: 0, made_at, bucket, client, limit, action };
            self.post(Entry { call, sample: None });
        }
    }

    fn number_quotas(&mut self, made_at: Time, now: Time) {
        let is_flush =
            self.quotas.len() >= CALLS_AT_ONCE || self.flush_at.is_some_and(|at| at <= now);
        let due: Vec<_> = self.quotas.extract_if(.., |_, it| is_flush || it.is_due).collect();
        for ((client, _), gathering) in due {
            for (limit, report) in gathering.into_reports() {
                let bucket = client.own_bucket();
                let limit = Limit::Quota(limit.into());
                let action = Action::Report(report);
                let call = Call { number: 0, made_at, bucket, client, limit, action };
                self.post(Entry { call, sample: None });
            }
        }
        if self.quotas.is_empty() {
            self.flush_at = None;
        }
    }
}
