//! A decision in a word, for counters, logs and reports.

use crate::{Check, Decision};
use rltbe_engine::Span;
use rltbe_rules::Limit;
use rltbe_rules::file::{Action, Rule};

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
        Some(match (check.over(), check.action(rule)) {
            (Some(_), Action::Refuse | Action::Block) => Self::Refused,
            (Some(_), Action::Shadow) => Self::Shadowed,
            _ if !decision.allowed() => return None,
            (Some(_), Action::Degrade) => Self::Degraded,
            (None, Action::Refuse) if check.wait() > Span::ZERO => Self::Delayed,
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

/// The rule that refused the request, else one that it was over, else one that delayed it, else the first.
#[inline]
pub(crate) fn headline(decision: &Decision) -> Option<(&Rule, &Limit, &Check, Outcome)> {
    let (rule, limit, check) = if decision.allowed() {
        let rank = |check: &Check| (check.over().is_none(), check.wait() == Span::ZERO);
        decision.checks().min_by_key(|(.., check)| rank(check))?
    } else {
        decision.worst()?
    };
    Some((rule, limit, check, Outcome::of(decision, rule, check)?))
}
