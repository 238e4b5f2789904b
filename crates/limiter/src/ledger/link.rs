//! An isolate's link to the ledger: whether it answers, and when a rate must ask it.

use super::breaker::Breaker;
use super::clock::Clock;
use super::meter::Meter;
use super::outbox::{Entry as Posted, Outbox};
use super::synced::SyncedKeys;
use crate::decision::Authority;
use crate::table::{Entry, Priority, Table};
use crate::{Check, Limiter, Reason};
use rltbe_engine::{Span, Time, Tokens};
use rltbe_ledger::calls::{self, Action, Call, Calls, RateLimit, Report};
use rltbe_ledger::{SHARDS, TIMEOUT, shard};
use rltbe_rules::Limit;
use rltbe_rules::file::{Mode, OnLedgerError, Rule};
use std::mem::{discriminant, replace};

/// For how long after the ledger has refused a key its refusal is repeated without asking. Another
/// isolate may have had a refund meanwhile, which is common only under rules that settle.
const TRUST: Span = Span::secs(10.0);
const TRUST_IF_SETTLED: Span = Span::SECOND;

pub(crate) struct Link {
    /// Names this isolate's calls.
    sender: u64,
    pub(super) outboxes: [Outbox; SHARDS],
    /// A bit for each outbox that may hold anything.
    pub(super) in_use: u16,
    pub(super) clock: Clock,
    pub(super) synced: SyncedKeys,
    pub(super) meters: Table<Meter>,
    refusals: Table<Refusal>,
    /// When this isolate first gathered the use of a synced quota.
    pub(super) gathering_since: Option<Time>,
    /// This limiter sees every request, so it keeps quotas by itself.
    pub is_absent: bool,
    pub(super) secret: SecretVerdict,
}

/// What the ledger has said of this isolate's secret: whether quotas are counted under it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SecretVerdict {
    Unknown,
    Right,
    Wrong { heard_at: Time },
}

/// The ledger has refused this key of an exact rate.
struct Refusal {
    trusted_until: Time,
}

impl Entry for Refusal {
    fn last_seen(&self) -> Time {
        self.trusted_until
    }
}

pub(super) fn trust(rule: &Rule) -> Span {
    if rule.settles() { TRUST_IF_SETTLED } else { TRUST }
}

pub(super) fn exact_limit(limit: &Limit) -> RateLimit {
    RateLimit::new(limit.allowance, Some(limit.bucket))
}

impl Link {
    /// `sender` must be random, so that no two isolates have the same.
    pub fn new(keys: usize, sender: u64) -> Self {
        Self {
            sender,
            outboxes: Default::default(),
            in_use: 0,
            clock: Clock::default(),
            synced: SyncedKeys::new(keys),
            meters: Table::new(keys),
            refusals: Table::new(keys),
            gathering_since: None,
            is_absent: false,
            secret: SecretVerdict::Unknown,
        }
    }

    pub fn reset(&mut self, key: u64) {
        self.synced.reset(key);
        if let Some(slot) = self.meters.get_mut(key) {
            slot.value.heard = None;
        }
    }

    pub fn resize(&mut self, keys: usize) {
        self.synced.resize(keys);
        self.meters.resize(keys);
        self.refusals.resize(keys);
    }

    pub fn forget_secret(&mut self) {
        self.secret = SecretVerdict::Unknown;
    }

    pub fn meters_evicted(&self) -> u64 {
        self.meters.evictions()
    }

    pub(super) fn outbox(&mut self, shard: usize) -> Option<&mut Outbox> {
        self.in_use |= 1 << (shard % SHARDS);
        self.outboxes.get_mut(shard)
    }

    pub(super) fn breaker(&self, digest: u64) -> Breaker {
        self.outboxes.get(shard(digest)).map(|outbox| outbox.breaker).unwrap_or_default()
    }

    pub fn is_down(&self, digest: u64) -> bool {
        self.breaker(digest).is_down()
    }

    /// An operator may have accepted the secret since the ledger said no, so in time it is asked again.
    pub(super) fn is_secret_wrong(&self, digest: u64, now: Time) -> bool {
        let SecretVerdict::Wrong { heard_at } = self.secret else { return false };
        let breaker = self.breaker(digest);
        now.since(heard_at) < TRUST || breaker.is_known_down(now)
    }

    /// Notes whether a shard has answered. `jitter` is from 0 to 1.
    pub(super) fn note(&mut self, shard: usize, answered: bool, jitter: f64, now: Time) {
        let Some(outbox) = self.outboxes.get_mut(shard) else { return };
        outbox.breaker.note(answered, jitter, now);
        if outbox.breaker.is_down() {
            outbox.forget_synced();
        }
    }

    /// A call that has no number yet.
    pub(super) fn call(
        &self,
        check: &Check,
        limit: calls::Limit,
        action: Action,
        now: Time,
    ) -> Call {
        let made_at = self.clock.ledger_time(now);
        Call { number: 0, made_at, digest: check.digest, hash: check.hash, limit, action }
    }

    pub(super) fn message(&self, shard: usize, calls: Vec<Call>) -> Calls {
        let floor = self.outboxes.get(shard).map_or(0, Outbox::floor);
        Calls { sender: self.sender, floor, calls }
    }

    /// Amends the isolate's own verdict on a rate: says if the ledger must be asked, or is down.
    pub fn judge(&self, rule: &Rule, check: &mut Check, now: Time) {
        let is_trusted = || self.refusals.get(check.key).is_some_and(|it| now < it.trusted_until);
        let breaker = self.breaker(check.digest);
        if rule.mode() == Mode::Exact && breaker.may_call(now) {
            let asks = check.over.is_none() || check.over == Some(Reason::Spent) && !is_trusted();
            check.authority = if asks { Authority::Ledger } else { Authority::Isolate };
        } else if breaker.is_known_down(now) {
            self.without_ledger(rule, check, now);
        }
    }

    /// As [`Self::judge`], for a quota that `asks` the ledger or does not.
    pub(super) fn refer(&self, rule: &Rule, check: &mut Check, asks: bool, now: Time) {
        let breaker = self.breaker(check.digest);
        if asks && breaker.may_call(now) {
            check.authority = Authority::Ledger;
        } else if breaker.is_down() {
            self.without_ledger(rule, check, now);
        }
    }

    pub(super) fn without_ledger(&self, rule: &Rule, check: &mut Check, now: Time) {
        let outbox = self.outboxes.get(shard(check.digest));
        let choice = match outbox.is_some_and(|outbox| now < outbox.upgrading_until) {
            true => rule.written_on_ledger_error.unwrap_or(OnLedgerError::Estimate),
            false => rule.on_ledger_error(),
        };
        match choice {
            _ if check.over == Some(Reason::TooCostly) => {}
            OnLedgerError::Estimate => {}
            // What a quota lets through is still counted, for the bill.
            OnLedgerError::Allow if rule.quota.is_some() => {
                (check.over, check.wait) = (None, Span::ZERO)
            }
            OnLedgerError::Allow => {
                (check.over, check.wait, check.authority) = (None, Span::ZERO, Authority::Waived)
            }
            OnLedgerError::Refuse => {
                (check.over, check.wait) =
                    (Some(Reason::LedgerDown), self.breaker(check.digest).until_retry(now))
            }
        }
    }

    /// Books the calls that a check is about to cause.
    pub fn prepare(&mut self, rule: &Rule, limit: &Limit, check: &Check, now: Time) {
        if check.asks_ledger() {
            if let Some(outbox) = self.outboxes.get_mut(shard(check.digest)) {
                outbox.breaker.calling(now);
            }
            // One request of a flood asks again, and the others go on being refused meanwhile.
            let is_flooding = |it: &Refusal| now.since(it.trusted_until) < trust(rule);
            if let Some(slot) = self.refusals.get_mut(check.key).filter(|it| is_flooding(&it.value))
                && check.over.is_some()
            {
                slot.value.trusted_until = now + trust(rule).min(TIMEOUT);
            }
        } else if rule.mode() == Mode::Synced && rule.quota.is_none() {
            self.probe(limit, check, now);
        }
    }

    pub(super) fn note_refusal(&mut self, rule: &Rule, key: u64, now: Time) {
        let trusted_until = now + trust(rule);
        if let Some(slot) = self.refusals.get_or_insert(key, now, || Refusal { trusted_until }) {
            slot.value.trusted_until = trusted_until;
            slot.priority = Priority::new(trusted_until, false);
        }
    }

    /// Charges or refunds the key of an exact rate, now or when its ledger is back.
    pub fn adjust(&mut self, limit: &Limit, check: &Check, cost: Tokens, now: Time) {
        let limit = exact_limit(limit);
        let call =
            self.call(check, calls::Limit::Rate(limit), Action::Report(Report::of(cost)), now);
        let Some(outbox) = self.outbox(call.shard()) else { return };
        match outbox.breaker.is_down() {
            true => outbox.owe(check.digest, check.hash, limit, cost, now),
            false => outbox.post(Posted { call, synced: None }),
        }
    }
}

impl Limiter {
    /// The message that carries one question or query.
    pub fn message(&self, call: Call) -> Calls {
        self.link.message(call.shard(), vec![call])
    }

    /// Takes the time in one of the ledger's replies, which it made between `sent` and `received`.
    pub fn hear_time(&mut self, ledger_time: Time, sent: Time, received: Time) {
        let Link { clock, outboxes, .. } = &mut self.link;
        let is_first = clock.first_offset.is_none();
        clock.hear(ledger_time, sent, received);
        if is_first {
            outboxes.iter_mut().for_each(|outbox| outbox.shift_gatherings(clock.offset));
        }
    }

    /// The ledger's time, as far as this isolate knows.
    pub fn ledger_time(&self, now: Time) -> Time {
        self.link.clock.ledger_time(now)
    }

    /// Takes the ledger's word on this isolate's secret. True if that is news.
    pub fn hear_of_secret(&mut self, is_right: bool, now: Time) -> bool {
        let verdict =
            if is_right { SecretVerdict::Right } else { SecretVerdict::Wrong { heard_at: now } };
        discriminant(&replace(&mut self.link.secret, verdict)) != discriminant(&verdict)
    }

    pub fn is_shard_down(&self, shard: usize) -> bool {
        self.link.outboxes.get(shard).is_some_and(|outbox| outbox.breaker.is_down())
    }

    /// While a shard is of another release, only rules that say so refuse, so that a deploy refuses nobody.
    pub fn upgrading(&mut self, shard: usize, until: Time) {
        if let Some(outbox) = self.link.outboxes.get_mut(shard) {
            outbox.upgrading_until = until;
        }
    }

    /// A shard has said that it is overloaded, so it is left alone as if it were down.
    pub fn overloaded(&mut self, shard: usize, now: Time) {
        loop {
            self.link.note(shard, false, self.random.f64(), now);
            if self.link.outboxes.get(shard).is_none_or(|outbox| outbox.breaker.is_down()) {
                return;
            }
        }
    }
}
