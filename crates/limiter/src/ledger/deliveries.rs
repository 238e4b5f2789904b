//! Calls that no request waits for: how a host takes them, and hands their answers back.

use super::Delivery;
use crate::Limiter;
use rltbe_engine::{Span, Time};
use rltbe_ledger::SHARDS;
use rltbe_ledger::calls::{Action, Answer};

/// After this long, the host must call [`Limiter::ring`].
pub struct Timer {
    pub after: Span,
    pub shard: usize,
    /// It is for what has been gathered, and not for a ledger that is down.
    is_flush: bool,
}

impl Limiter {
    /// The shards for which anything may be waiting.
    #[inline]
    pub fn busy_shards(&self) -> impl Iterator<Item = usize> + use<> {
        let in_use = self.link.in_use;
        let shards = if in_use == 0 { 0..0 } else { 0..SHARDS };
        shards.filter(move |shard| in_use & 1 << shard != 0)
    }

    /// The next message to send a shard in the background, if one is due.
    pub fn next_delivery(&mut self, shard: usize, now: Time) -> Option<Delivery> {
        let ledger_time = self.link.clock.first_offset.map(|_| self.ledger_time(now));
        let outbox = self.link.outboxes.get_mut(shard)?;
        if outbox.is_empty() {
            self.link.in_use &= !(1 << shard);
            return None;
        }
        outbox.end_leases(now);
        outbox.due_at(ledger_time.is_some(), now).filter(|due| *due <= now)?;
        let calls = outbox.take(ledger_time, now);
        if calls.is_empty() && ledger_time.is_some() {
            return None;
        }
        outbox.breaker.calling(now);
        Some(Delivery { shard, message: self.link.message(shard, calls) })
    }

    /// A timer for what is not due yet, unless one is set that will do or it would ring after `latest`.
    pub fn next_timer(&mut self, shard: usize, now: Time, latest: Time) -> Option<Timer> {
        let is_time_known = self.link.clock.first_offset.is_some();
        let outbox = self.link.outboxes.get_mut(shard)?;
        let due = outbox.due_at(is_time_known, now).filter(|due| *due <= latest)?;
        if outbox.timer.is_some_and(|set| now <= set && set <= due) {
            return None;
        }
        outbox.timer = Some(due);
        Some(Timer { after: due.since(now), shard, is_flush: outbox.flush_at == Some(due) })
    }

    /// A timer has run out. A host that is about to stop may say so early.
    pub fn ring(&mut self, timer: &Timer, now: Time) {
        let Some(outbox) = self.link.outboxes.get_mut(timer.shard) else { return };
        outbox.timer = None;
        if timer.is_flush {
            outbox.flush_at = outbox.flush_at.map(|at| at.min(now));
        }
    }

    /// Takes the answers to a delivery, or `None` if it failed or timed out.
    pub fn delivered(&mut self, delivery: Delivery, answers: Option<Vec<Answer>>, now: Time) {
        let Delivery { shard, message } = delivery;
        let Some(outbox) = self.link.outboxes.get_mut(shard) else { return };
        let Some(answers) = answers.filter(|answers| answers.len() == message.calls.len()) else {
            message.calls.iter().for_each(|call| outbox.failed(call));
            outbox.time_was_not_heard();
            // An undo follows a failure that has been counted.
            let is_counted = !message.calls.is_empty()
                && message.calls.iter().all(|call| call.action == Action::Undo);
            if !is_counted || outbox.breaker.is_down() {
                self.link.note(shard, false, self.random.f64(), now);
            }
            return;
        };
        let entries: Vec<_> = message.calls.iter().map(|call| outbox.answered(call)).collect();
        self.link.note(shard, true, self.random.f64(), now);
        for (entry, answer) in entries.into_iter().zip(answers) {
            let (Some(entry), Answer::Level(level)) = (entry, answer) else { continue };
            match entry.synced {
                Some(own) => self.hear_synced(entry.call.digest, level, own, now),
                None => self.hear_report(&entry.call, level, now),
            }
        }
    }
}
