//! What the limiter decided about one request. A refusal is a value here, not an error.

use crate::answer::Problem;
use crate::ledger::Terms;
use rltbe_engine::{Allowance, Bucket, Connection, SLACK, Span, Time, Tokens};
use rltbe_meter::llm::Call;
use rltbe_rules::file::{Action, Rule};
use rltbe_rules::{Geo, Limit, Rules};
use std::rc::Rc;

/// Reuse one for many requests, and deciding allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The rules in force when the request arrived.
    pub(crate) rules: Option<Rc<Rules>>,
    pub(crate) candidates: Vec<usize>,
    pub(crate) checks: Vec<Check>,
    /// Limits that hold for this client alone.
    pub(crate) own_limits: Vec<Limit>,
    /// Rules that were skipped, and what could not be read.
    pub(crate) skipped: Vec<(usize, Geo)>,
    /// Why a rule that refuses could not judge the request, or blocks it.
    pub(crate) rejection: Option<Problem>,
    pub(crate) connection: Connection,
    /// The hash of the address, if an `adaptive` rule needs it.
    pub(crate) client: u64,
    pub(crate) is_preflight: bool,
    pub(crate) refused: bool,
    /// The head of the origin's response has come.
    pub(crate) answered: bool,
    /// Its status was no success.
    pub(crate) failed: bool,
    pub(crate) at: Time,
}

/// One limit, applied to one request.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// Its place in [`Rules::limits`].
    pub limit: usize,
    /// The place among the decision's own limits of one that holds instead.
    pub(crate) own_limit: Option<u16>,
    /// Set for a quota.
    pub(crate) terms: Option<Box<Terms>>,
    /// What `resets_on` found is no day of a month, so the 1st stands in.
    pub has_odd_day: bool,
    /// The key as it may leave the isolate.
    pub digest: u64,
    /// The digest of the rule and key alone, if overrides or the ledger may need it.
    pub hash: u64,
    /// This isolate had not seen the key before.
    pub is_new: bool,
    pub(crate) was_reset: bool,
    /// The key in this isolate's tables.
    pub(crate) key: u64,
    /// The key as hints name it, which is the same in every isolate.
    pub(crate) hinted: u64,
    pub cost: Tokens,
    /// What a call to a language model costs besides its output, if the provider gives no count.
    /// `None` if that is what it reserved.
    pub(crate) prompt: Option<Tokens>,
    pub(crate) call: Call,
    /// A status under `count.reset` may refill the bucket.
    pub(crate) may_reset: bool,
    /// Why the request is over this limit, if it is.
    pub over: Option<Reason>,
    /// If over, how long until the request would pass. Otherwise how long it is delayed.
    pub wait: Span,
    pub(crate) bucket: Bucket,
    /// The limit's allowance, less what is estimated to leak elsewhere.
    pub(crate) allowance: Allowance,
    /// Set if `bucket` and `allowance` are the hints' view of the fleet: the allowance of the isolate's own bucket.
    pub(crate) own_allowance: Option<Allowance>,
    /// The level down to which this rule may take a shared bucket.
    pub(crate) floor: Tokens,
    pub(crate) free_slots: u32,
    pub(crate) holds_slot: bool,
    /// The response has no usable figure for the cost, so the reservation stood.
    pub lacks_figure: bool,
    pub(crate) payment: Payment,
    pub(crate) authority: Authority,
}

/// Who has been charged for a check, and can still be refunded or charged more.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Payment {
    /// The request was refused, another rule paid the shared bucket, or the cost is settled.
    #[default]
    None,
    Reserved,
    /// The ledger's bucket was charged as well as the isolate's.
    ReservedInLedger,
}

/// Who has the last word on a check.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Authority {
    #[default]
    Isolate,
    /// The request waits until the ledger has answered.
    Ledger,
    /// The ledger is down, and the rule says to allow.
    Waived,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The bucket holds too few tokens.
    Spent,
    /// The key kept retrying early.
    Backoff,
    /// The key has as many requests in flight as it may.
    Busy,
    /// The cost is above the burst.
    TooCostly,
    /// The key is missing, or is given in a way that the origin might read differently.
    BadKey,
    /// Something that the rule needs is down, or is not to be had on this host.
    CannotJudge,
    /// The key has its share of the places for delayed requests.
    QueueFull,
    LedgerDown,
    /// The ledger is down, and there is no room to note the request for the bill.
    CannotBill,
    /// Quotas are counted under another `RLTBE_SECRET`.
    SecretChanged,
    /// What is left of a quota is held by calls that are still open, and may come back.
    Reserved,
    /// An operator has blocked the key, or a rule the request.
    Blocked,
}

impl Reason {
    pub(crate) fn waiting_helps(self) -> bool {
        !matches!(self, Self::TooCostly | Self::Blocked) && !self.has_no_bucket()
    }

    /// Whether the request never got as far as a bucket.
    pub fn has_no_bucket(self) -> bool {
        matches!(self, Self::BadKey | Self::CannotJudge)
    }

    /// Whether the limiter is at fault, and not the client.
    pub(crate) fn is_outage(self) -> bool {
        matches!(self, Self::LedgerDown | Self::CannotBill | Self::SecretChanged)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Spent => "spent",
            Self::Backoff => "backoff",
            Self::Busy => "concurrency",
            Self::TooCostly => "cost_above_burst",
            Self::BadKey => "bad_key",
            Self::CannotJudge => "cannot_judge",
            Self::QueueFull => "queue_full",
            Self::LedgerDown | Self::CannotBill => "ledger_down",
            Self::SecretChanged => "secret_changed",
            Self::Reserved => "reserved",
            Self::Blocked => "blocked",
        }
    }
}

/// What is left of a limit after a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget {
    pub burst: Tokens,
    pub remaining: Tokens,
    pub until_full: Span,
    /// Zero while there is a whole token.
    pub until_next: Span,
}

impl Check {
    /// Whether it is under figures of the client's own, from an override or its customer.
    pub fn has_own_limit(&self) -> bool {
        self.own_limit.is_some()
    }

    /// An operator has exempted the client from this quota, so the request is only counted.
    pub fn is_exempt(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.is_exempt)
    }

    /// The rule's action, but that a block refuses, and a quota does not serve what it cannot bill.
    #[inline]
    pub(crate) fn action(&self, rule: &Rule) -> Action {
        match self.over {
            Some(Reason::CannotBill | Reason::SecretChanged) => Action::Refuse,
            _ if rule.refuses() => Action::Refuse,
            _ => rule.action,
        }
    }

    #[inline]
    pub(crate) fn is_reserved(&self) -> bool {
        self.payment != Payment::None
    }

    #[inline]
    pub(crate) fn asks_ledger(&self) -> bool {
        self.authority == Authority::Ledger
    }

    #[inline]
    pub(crate) fn is_waived(&self) -> bool {
        self.authority == Authority::Waived
    }

    /// The level at which the request passes at once. Under a leak the capacity may be less than
    /// the cost, and the rest becomes debt.
    #[inline]
    pub(crate) fn need(&self) -> Tokens {
        let need = self.floor + self.cost;
        if need < self.allowance.burst { need } else { self.allowance.burst }
    }

    pub fn budget(&self, rule: &Rule, limit: &Limit, now: Time) -> Budget {
        if !limit.has_tokens() {
            let burst = rule.concurrency.unwrap_or(0).into();
            return Budget {
                burst,
                remaining: self.free_slots.into(),
                until_full: self.wait,
                until_next: self.wait,
            };
        }
        let until =
            |level: Tokens| self.bucket.wait(self.allowance, level.min(self.allowance.burst), now);
        let is_barred = |why: Reason| why == Reason::Backoff || why.is_outage();
        let barred = self.over.is_some_and(is_barred).then_some(self.wait);
        let left = (self.bucket.level(self.allowance, now) - self.floor).max(0.0);
        Budget {
            burst: self.terms.as_ref().map_or(limit.burst, |terms| terms.quota()),
            remaining: if barred.is_some() { 0.0 } else { left },
            until_full: match &self.terms {
                Some(terms) => terms.local_end().since(now),
                None => until(self.allowance.burst).max(barred.unwrap_or_default()),
            },
            until_next: until(self.floor + 1.0).max(barred.unwrap_or_default()),
        }
    }
}

impl Budget {
    pub fn whole_tokens(&self) -> u64 {
        (self.remaining + SLACK) as u64
    }
}

impl Decision {
    #[inline]
    pub fn allowed(&self) -> bool {
        !self.refused
    }

    /// Whether it was let past the rules as a browser's preflight.
    pub fn is_preflight(&self) -> bool {
        self.is_preflight
    }

    pub fn heap_bytes(&self) -> usize {
        self.checks.capacity() * size_of::<Check>()
            + self.checks.iter().filter(|check| check.terms.is_some()).count() * 256
            + self.sources().count() * 1024
            + self.own_limits.capacity() * size_of::<Limit>()
            + self.candidates.capacity() * size_of::<usize>()
    }

    pub fn at(&self) -> Time {
        self.at
    }

    pub fn rules(&self) -> Option<&Rules> {
        self.rules.as_deref()
    }

    /// Every limit that applied, in the file's order.
    #[inline]
    pub fn checks(&self) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.checks.iter().filter(|check| !check.is_waived()).filter_map(|check| {
            let (rule, limit) = limit_of(self.rules.as_ref()?, &self.own_limits, check)?;
            Some((rule, limit, check))
        })
    }

    /// The limits that the request is over and whose rules take `action`.
    #[inline]
    pub fn over(&self, action: Action) -> impl Iterator<Item = (&Rule, &Limit, &Check)> {
        self.checks()
            .filter(move |(rule, _, check)| check.over.is_some() && check.action(rule) == action)
    }

    /// Whether the request is over no limit, of any action.
    #[inline]
    pub fn is_within_all(&self) -> bool {
        self.checks.iter().all(|check| check.over.is_none())
    }

    /// Of the limits that refuse the request, the one that is hardest to get past.
    pub fn worst(&self) -> Option<(&Rule, &Limit, &Check)> {
        if self.is_within_all() {
            return None;
        }
        let severity = |check: &Check| (check.retry_after().is_none(), check.wait);
        self.over(Action::Refuse)
            .reduce(|worst, next| if severity(next.2) > severity(worst.2) { next } else { worst })
    }

    pub fn has_own_limits(&self) -> bool {
        !self.own_limits.is_empty()
    }

    /// What is wrong with a request that is refused because its key cannot be read, or is blocked.
    pub fn rejection(&self) -> Option<&Problem> {
        self.rejection.as_ref()
    }

    /// How long an allowed request waits before it is forwarded.
    pub fn delay(&self) -> Span {
        if self.checks.iter().all(|check| check.wait == Span::ZERO) {
            return Span::ZERO;
        }
        let delays = self
            .checks()
            .filter(|(rule, _, check)| rule.action == Action::Refuse && check.over.is_none());
        delays.map(|(_, _, check)| check.wait).fold(Span::ZERO, Span::max)
    }

    /// The rules that failed at run time, and what they could not read.
    pub fn skipped(&self) -> impl Iterator<Item = (&Rule, Geo)> {
        self.skipped.iter().filter_map(|&(at, part)| Some((self.rules.as_ref()?.rule(at), part)))
    }

    /// Splits the decision so that its checks can change while its rules are read.
    #[inline]
    pub(crate) fn each_mut(&mut self) -> impl Iterator<Item = (&Rule, &Limit, &mut Check)> {
        let (rules, own) = (self.rules.as_deref(), &self.own_limits);
        self.checks.iter_mut().filter_map(move |check| {
            let (rule, limit) = limit_of(rules?, own, check)?;
            Some((rule, limit, check))
        })
    }
}

#[inline]
fn limit_of<'a>(
    rules: &'a Rules,
    own: &'a [Limit],
    check: &Check,
) -> Option<(&'a Rule, &'a Limit)> {
    let limit = match check.own_limit {
        Some(at) => own.get(usize::from(at))?,
        None => rules.limits().get(check.limit)?,
    };
    Some((rules.rule(limit.rule), limit))
}
