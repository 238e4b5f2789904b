//! What middleware says of a request, besides its facts.

use crate::file::Rule;
use crate::{PREFLIGHT, RuleId};

/// One place in a program at which a limiter is mounted. A request may pass several.
#[derive(Clone, Debug, Default)]
pub struct Mount {
    /// The names of the rules that it is for. With none, it is for all.
    pub rules: Vec<String>,
    /// The [marks](RuleId::mark) of the rules that earlier mounts of this limiter have applied to the request.
    pub applied: Vec<u32>,
    /// Some limiter has passed the request already, so its `RLTBE-*` headers are that one's and no client's.
    pub follows_limiter: bool,
}

impl Mount {
    /// Whether this mount is to try a rule.
    pub fn wants(&self, rule: &Rule, id: RuleId) -> bool {
        let is_picked = self.rules.is_empty()
            || self.rules.iter().any(|name| rule.is_named(name))
            || &*rule.name == PREFLIGHT;
        is_picked && !self.applied.contains(&id.mark())
    }
}
