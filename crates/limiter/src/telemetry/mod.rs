//! What an operator sees of the decisions: counters, spans and an audit trail. Everything here is
//! bounded, so a flood makes no more of it than a busy day.

mod audit;
mod counting;
mod metrics;
mod otlp;
mod prometheus;
mod trace;

pub use audit::{Auditor, Subject};
pub use counting::Counting;
pub use metrics::counters;
pub use otlp::Exporter;
pub use prometheus::prometheus;
pub use rltbe_ledger::hex;
pub use trace::Tracer;

use crate::{Check, Decision};
use rltbe_engine::Span;
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Rule};

/// Who a client is under one rule.
#[derive(Default)]
pub struct Name {
    /// `None` if its key could not be read.
    pub hash: Option<u64>,
    pub label: Option<String>,
}

/// How a request fared under one rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Allowed,
    Delayed,
    Refused,
    Shadowed,
    Degraded,
}

impl Outcome {
    /// `None` if the rule had room, and another refused the request.
    #[inline]
    pub fn of(decision: &Decision, rule: &Rule, check: &Check) -> Option<Self> {
        Some(match (check.over, check.action(rule)) {
            (Some(_), Action::Refuse | Action::Block) => Self::Refused,
            (Some(_), Action::Shadow) => Self::Shadowed,
            _ if !decision.allowed() => return None,
            (Some(_), Action::Degrade) => Self::Degraded,
            (None, Action::Refuse) if check.wait > Span::ZERO => Self::Delayed,
            (None, _) => Self::Allowed,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Delayed => "delayed",
            Self::Refused => "refused",
            Self::Shadowed => "shadow_refused",
            Self::Degraded => "degraded",
        }
    }
}

/// The rule that best explains a decision: the one that refused it, else one that it was over, else
/// one that delayed it, else the first.
#[inline]
fn headline(decision: &Decision) -> Option<(&Rule, &Limit, &Check, Outcome)> {
    let notable = || {
        decision
            .checks()
            .min_by_key(|(_, _, check)| (check.over.is_none(), check.wait == Span::ZERO))
    };
    let (rule, limit, check) = if decision.allowed() { notable() } else { decision.worst() }?;
    Some((rule, limit, check, Outcome::of(decision, rule, check)?))
}
