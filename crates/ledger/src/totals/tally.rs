//! Counts that can be added up, across time and across isolates.

use super::Clients;
use super::counter::{Counter, with_counters};
use rltbe_rules::BucketId;
use serde::{Deserialize, Serialize};

/// How many of the most refused keys are followed.
pub const OFFENDERS: usize = 16;
/// A bound for one tally. [`Counters`](super::Counters) retires names long before it is reached.
const MOST_RULES: usize = 4000;

with_counters! {
    /// The ledger stores this, so a field may be added but not renamed.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct Tally {
        /// Requests to which some rule applied.
        pub allowed: u64,
        pub refused: u64,
        /// In the order of [`Absent::OF_TOKENS`](rltbe_rules::Absent::OF_TOKENS).
        pub failed_tokens: [u64; 8],
        /// In order of name.
        pub rules: Vec<RuleCounts>,
        pub offenders: Vec<Offender>,
        #[serde(skip_serializing_if = "Clients::is_empty")]
        pub clients: Clients,
    }
    counters {
        evictions: "evictions", "Keys dropped for room before they had refilled.";
        ledger_errors: "ledger_errors", "Ledger calls that failed or timed out.";
        lookups: "lookups", "Customers looked up.";
        lookup_errors: "lookup_errors", "Lookups that failed.";
        rules_undone: "rules_undone", "Changes that their guard has undone.";
        without_address: "without_address", "Requests keyed by address that had none.";
        unsupported: "unsupported", "Requests that came without something that their rule needs.";
        wrong_gateway_tokens: "wrong_gateway_tokens", "Questions from gateways whose token was wrong.";
        export_errors: "export_errors", "Batches that the collector did not take whole.";
        wasm_restarts: "wasm_restarts", "Times that the Wasm started again after the fallback had stood in.";
    }
}

with_counters! {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct RuleCounts {
        pub rule: String,
    }
    counters {
        allowed: "allowed", "Requests that passed within the rule's limit.";
        #[serde(rename = "denied")]
        refused: "denied", "Requests that the rule refused.";
        #[serde(rename = "shadow_denied")]
        shadow_refused: "shadow_denied", "Requests that a shadow rule would have refused.";
        degraded: "degraded", "Requests forwarded over the limit with RLTBE-Degraded.";
        delayed: "delayed", "Allowed requests that waited their turn.";
        errors: "rule_errors", "Times that the rule failed and was skipped.";
        unsettled: "unsettled", "Successful responses with no usable figure for the cost.";
        new_clients: "new_clients", "Keys that an isolate had not seen before.";
        without_key: "without_key", "Requests that lacked the key, and were counted by address or skipped.";
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offender {
    pub rule: String,
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub hash: Option<String>,
    /// Which of the rule's limits it was under: 0, and then one for each tier. `None` for its own.
    pub tier: Option<usize>,
    /// Never more than the truth, and less by at most a sixteenth of all refusals.
    pub refused: u64,
    #[serde(skip)]
    pub bucket: BucketId,
}

impl Tally {
    /// The counts of a rule, if it has any.
    pub fn of_rule(&self, rule: &str) -> Option<&RuleCounts> {
        self.rules.get(self.rules.binary_search_by(|counts| counts.rule.as_str().cmp(rule)).ok()?)
    }

    /// The counts of a rule, which start at zero.
    pub fn counts(&mut self, rule: &str) -> Option<&mut RuleCounts> {
        self.counts_near(rule, &mut 0)
    }

    /// As [`Self::counts`], with no search if they are still at `place`. It is set to where they are.
    pub fn counts_near(&mut self, rule: &str, place: &mut usize) -> Option<&mut RuleCounts> {
        if self.rules.get(*place).is_some_and(|counts| counts.rule == rule) {
            return self.rules.get_mut(*place);
        }
        *place = match self.rules.binary_search_by(|counts| counts.rule.as_str().cmp(rule)) {
            Ok(at) => at,
            Err(_) if self.rules.len() >= MOST_RULES => return None,
            Err(at) => {
                self.rules
                    .insert(at, RuleCounts { rule: rule.to_owned(), ..RuleCounts::default() });
                at
            }
        };
        self.rules.get_mut(*place)
    }

    pub fn add(&mut self, other: &Self) {
        self.allowed += other.allowed;
        self.refused += other.refused;
        self.add_counters(other);
        self.clients.add(&other.clients);
        for (ours, theirs) in self.failed_tokens.iter_mut().zip(other.failed_tokens) {
            *ours += theirs;
        }
        for theirs in &other.rules {
            if let Some(ours) = self.counts(&theirs.rule) {
                ours.add_counters(theirs);
            }
        }
        for theirs in &other.offenders {
            self.add_offender(theirs);
        }
    }

    /// If the list is then too long, the one with the fewest refusals goes.
    fn add_offender(&mut self, theirs: &Offender) {
        let is_same = |ours: &&mut Offender| ours.key == theirs.key && ours.rule == theirs.rule;
        match self.offenders.iter_mut().find(is_same) {
            Some(ours) => ours.refused += theirs.refused,
            None => self.offenders.push(theirs.clone()),
        }
        if self.offenders.len() > OFFENDERS
            && let Some((at, _)) =
                self.offenders.iter().enumerate().min_by_key(|(_, it)| it.refused)
        {
            self.offenders.swap_remove(at);
        }
    }
}
