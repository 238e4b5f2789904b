//! Settle: correct a reservation once the response shows what the request really cost.

use crate::decide::{Key, priority};
use crate::decision::Payment;
use crate::ledger::{Billed, LEDGER_BURSTS};
use crate::{Check, Decision, Limiter, Usage};
use rltbe_engine::{Bucket, Connection, Span, Time, Tokens};
use rltbe_meter::is_stream;
use rltbe_meter::llm::{Call, Reply};
use rltbe_rules::Limit;
use rltbe_rules::file::{Mode, Rule};
use rltbe_rules::value::{CostSource, number};
use serde::{Deserialize, Serialize};

/// A rate is charged at most this many bursts for one response, so that a mistake of the origin's does
/// not shut a client out for ever.
const MOST_BURSTS: f64 = 100.0;
/// One call to a language model can be many times a small limit, so that has a bound of its own.
const MOST_MODEL_TOKENS: Tokens = 1e9;
/// A quota is billed the whole figure, up to the largest that a quota can be.
const MOST_BILLED: Tokens = 1e14;

/// Cloudflare answers this when it has waited too long for an origin, which has been working meanwhile.
const ORIGIN_TIMED_OUT: u16 = 524;

/// What a decision was charged, for a caller that keeps this in place of the decision.
#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// Each rule's name and cost.
    rates: Vec<(String, Tokens)>,
    quotas: Vec<Billed>,
}

impl Receipt {
    /// What the rate of this rule was charged.
    pub fn rate(&self, rule: &Rule) -> Option<Tokens> {
        self.rates.iter().find(|(name, _)| *name == *rule.name).map(|(_, cost)| *cost)
    }
}

/// The head of the origin's response.
pub struct ResponseHead<'a> {
    pub status: u16,
    pub header: &'a dyn Fn(&str) -> Option<String>,
}

impl ResponseHead<'_> {
    fn is_stream(&self) -> bool {
        (self.header)("content-type").is_some_and(|kind| is_stream(&kind))
    }
}

impl Decision {
    /// Whether the limiter needs to hear of the response at all.
    pub fn awaits_response(&self) -> bool {
        self.allowed()
            && self.checks().any(|(rule, limit, check)| {
                check.holds_slot
                    || rule.adaptive.is_some()
                    || rule.delay.is_some() && check.wait > Span::ZERO
                    || check.is_reserved() && (rule.settles() || limit.quota.is_some())
            })
    }

    /// After [`Limiter::responded`]: whether it also needs to hear of the end of the body.
    pub fn awaits_end(&self) -> bool {
        self.checks()
            .any(|(rule, _, check)| check.holds_slot || check.is_reserved() && rule.settles())
    }

    /// What the rules that are `wanted` have been charged, for [`Limiter::amend`].
    pub fn receipt(&self, wanted: impl Fn(&Rule) -> bool) -> Receipt {
        let mut receipt = Receipt::default();
        for (rule, _, check) in
            self.checks().filter(|(it, _, check)| check.is_reserved() && wanted(it))
        {
            match Billed::of(check) {
                Some(billed) => receipt.quotas.push(billed),
                None => receipt.rates.push((rule.name.to_string(), check.cost)),
            }
        }
        receipt
    }

    /// A reader for the response's body, which looks for the figures that are still needed.
    pub fn usage(&self, content_type: &str) -> Usage {
        CostSource::usage(self.sources(), content_type)
    }

    /// Where the reservations still open get their figures.
    pub fn sources(&self) -> impl Iterator<Item = &CostSource> {
        self.checks()
            .filter(|(_, _, check)| check.is_reserved())
            .filter_map(|(rule, ..)| rule.cost.source())
    }
}

impl Limiter {
    /// Settles what the status and the headers can.
    pub fn responded(&mut self, decision: &mut Decision, head: &ResponseHead, now: Time) {
        self.origin_health.note(decision, Some(head.status), now);
        (decision.answered, decision.failed) = (true, head.status >= 300);
        let connection = decision.connection;
        for (rule, limit, check) in decision.each_mut() {
            let real = match (&rule.count, rule.cost.source()) {
                (Some(count), _) if count.resets(head.status) && check.may_reset => {
                    self.refill(rule, limit, check, now);
                    continue;
                }
                (Some(count), _) if count.resets(head.status) => check.cost,
                (Some(count), _) if !count.counts(head.status) => 0.0,
                (_, Some(CostSource::Header(name))) => {
                    believed((head.header)(name).and_then(|text| number(&text)), limit, check)
                }
                (_, Some(CostSource::Llm)) if check.call == Call::Stored && !head.is_stream() => {
                    0.0
                }
                (_, Some(CostSource::Llm)) if head.status == ORIGIN_TIMED_OUT => {
                    check.prompt.unwrap_or(check.cost)
                }
                (Some(_), None) => check.cost,
                _ => continue,
            };
            self.settle(rule, limit, check, real, connection, now);
        }
    }

    /// Frees the slots and settles the rest. With no `usage`, the reservations stand.
    pub fn ended(&mut self, decision: &mut Decision, usage: Option<&Usage>, now: Time) {
        self.origin_health.note(decision, None, now);
        let (connection, failed) = (decision.connection, decision.failed);
        for (rule, limit, check) in decision.each_mut() {
            self.slots.free(check);
            let real = match (rule.cost.source(), usage) {
                (Some(CostSource::Bytes), Some(usage)) => usage.bytes,
                (Some(CostSource::Json(figure)), Some(usage)) => {
                    believed(usage.figure(figure), limit, check)
                }
                (Some(CostSource::Llm), Some(usage)) => match usage.reply() {
                    Some(reply) => llm_cost(reply, failed, limit, check),
                    None => check.cost,
                },
                _ => check.cost,
            };
            if rule.settles() {
                self.settle(rule, limit, check, real, connection, now);
            }
        }
    }

    /// No response will be seen, so the reservations stand and no slot is held.
    pub fn unobserved(&mut self, decision: &mut Decision) {
        if decision.allowed() {
            decision.answered = true;
            self.ended(decision, None, decision.at);
        }
    }

    /// Replaces what a receipt's request was charged with `real`. `selected` is the same request,
    /// selected again under the receipt's rates.
    pub fn amend(&mut self, receipt: Receipt, selected: &mut Decision, real: Tokens, now: Time) {
        for (rule, limit, check) in selected.each_mut().filter(|(.., check)| check.over.is_none()) {
            let Some(cost) = receipt.rate(rule).filter(|_| limit.quota.is_none()) else { continue };
            check.allowance = limit.allowance;
            check.bucket = Bucket::full(limit.allowance, now);
            check.cost = cost;
            check.payment = match rule.mode() {
                Mode::Exact => Payment::ReservedInLedger,
                Mode::Synced | Mode::Estimated => Payment::Reserved,
            };
            if rule.mode() == Mode::Synced && real != cost {
                self.link.tell(limit, check, real - cost, now);
            }
            self.correct(rule, limit, check, real, now);
        }
        for billed in receipt.quotas {
            self.rebill(billed, real, now);
        }
    }

    /// The client has left after its request was forwarded. If it was waiting for a language model, it
    /// pays for its prompt.
    pub fn left(&mut self, decision: &mut Decision, now: Time) {
        if decision.answered {
            return;
        }
        let connection = decision.connection;
        for (rule, limit, check) in decision.each_mut() {
            if rule.cost.source() == Some(&CostSource::Llm) {
                self.settle(
                    rule,
                    limit,
                    check,
                    check.prompt.unwrap_or(check.cost),
                    connection,
                    now,
                );
            }
        }
    }

    /// The origin could not be reached, so no quota is billed. The rates have still been used.
    pub fn unserved(&mut self, decision: &mut Decision, now: Time) {
        for (rule, limit, check) in decision.each_mut().filter(|(_, it, _)| it.quota.is_some()) {
            self.correct(rule, limit, check, 0.0, now);
        }
    }

    /// Takes back a decision to allow a request that will not be forwarded after all.
    pub fn withdraw(&mut self, decision: &mut Decision, now: Time) {
        if decision.delay() > Span::ZERO {
            self.queue.leave(decision.at + decision.delay(), &decision.waiting_keys());
        }
        self.release(decision, now);
        decision.answered = true;
    }

    /// Gives back everything, for a request that was refused after all.
    pub(crate) fn release(&mut self, decision: &mut Decision, now: Time) {
        for (rule, limit, check) in decision.each_mut() {
            self.slots.free(check);
            self.correct(rule, limit, check, 0.0, now);
        }
    }

    fn refill(&mut self, rule: &Rule, limit: &Limit, check: &mut Check, now: Time) {
        if rule.mode() == Mode::Synced && check.is_reserved() {
            self.link.tell(limit, check, -limit.allowance.burst * LEDGER_BURSTS, now);
        }
        let debt = -check.bucket.level.min(0.0);
        self.correct(rule, limit, check, -limit.allowance.burst - debt, now);
    }

    fn settle(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        real: Tokens,
        connection: Connection,
        now: Time,
    ) {
        if !check.is_reserved() {
            return;
        }
        self.report_cost(rule, limit, check, real, now);
        self.correct(rule, limit, check, real, now);
        let isolates = self.isolates(now);
        if let Some(slot) = self.keys.get_mut(check.key) {
            slot.value.estimator.observe(limit.allowance, isolates, connection, real, now);
        }
    }

    /// Tells the ledger a final cost that it has not been charged.
    pub(crate) fn report_cost(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &Check,
        cost: Tokens,
        now: Time,
    ) {
        match (rule.mode(), check.payment) {
            (Mode::Synced, Payment::Reserved) => {
                self.link.spend(limit, check, cost, &mut self.random, now)
            }
            (Mode::Exact, Payment::Reserved) if cost > 0.0 => {
                self.link.adjust(limit, check, cost, now)
            }
            _ => {}
        }
    }

    /// Replaces a reservation with `real`, here and in the ledger.
    pub(crate) fn correct(
        &mut self,
        rule: &Rule,
        limit: &Limit,
        check: &mut Check,
        real: Tokens,
        now: Time,
    ) {
        let difference = real - check.cost;
        let payment = std::mem::take(&mut check.payment);
        if payment == Payment::ReservedInLedger && limit.quota.is_some() {
            self.bill_difference(rule, check, difference, now);
        } else if payment == Payment::ReservedInLedger && difference != 0.0 {
            self.link.adjust(limit, check, difference, now);
        }
        if payment != Payment::None && limit.quota.is_some() {
            self.meter(check, difference, now);
        } else if payment != Payment::None {
            if difference != 0.0 {
                self.hint(rule, limit, check, (difference, difference), now);
            }
            // A key that was evicted meanwhile had nothing to lose, but may have a debt to gain.
            if let Some(slot) = self.keys.get_or_insert(check.key, now, || Key::new(check, now)) {
                slot.value.charge(check, difference, now);
                slot.priority = priority(check);
            }
        }
    }
}

fn llm_cost(reply: &Reply, failed: bool, limit: &Limit, check: &mut Check) -> Tokens {
    let most = if limit.quota.is_some() { MOST_BILLED } else { MOST_MODEL_TOKENS };
    match reply.counted() {
        Some(counted) => (counted + reply.uncounted()).min(most),
        None if check.call == Call::Promptless => 0.0,
        None if failed || reply.is_only_error() => 0.0,
        None => {
            check.lacks_figure |= check.is_reserved();
            let seen = check.prompt.unwrap_or(check.cost) + reply.uncounted();
            if check.call == Call::Uncounted { seen.max(check.cost) } else { seen }
        }
    }
}

fn believed(figure: Option<Tokens>, limit: &Limit, check: &mut Check) -> Tokens {
    let most = if limit.quota.is_some() { MOST_BILLED } else { MOST_BURSTS * limit.burst };
    let figure = figure.filter(|figure| *figure >= 0.0).map(|figure| figure.min(most));
    check.lacks_figure |= figure.is_none() && check.is_reserved();
    figure.unwrap_or(check.cost)
}
