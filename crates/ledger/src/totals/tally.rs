//! Counts that can be added up, across time and across isolates.

use super::Clients;
use serde::{Deserialize, Serialize};

/// How many of the most refused keys are followed.
pub const OFFENDERS: usize = 16;
/// A bound for one tally. [`Counters`](super::Counters) retires names long before it is reached.
const MOST_RULES: usize = 4000;

/// The ledger stores this, so a field may be added but not renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Requests to which some rule applied.
    pub allowed: u64,
    pub refused: u64,
    pub evictions: u64,
    pub ledger_errors: u64,
    /// Customers looked up, and how many of those lookups failed.
    pub lookups: u64,
    pub lookup_errors: u64,
    /// Changes to the rules that their guard has undone.
    pub rules_undone: u64,
    /// In the order of [`Absent::OF_TOKENS`](rltbe_rules::Absent::OF_TOKENS).
    pub failed_tokens: [u64; 8],
    /// Requests that a rule keyed by address, and that had none.
    pub without_address: u64,
    /// In order of name.
    pub rules: Vec<RuleCounts>,
    pub offenders: Vec<Offender>,
    #[serde(skip_serializing_if = "Clients::is_empty")]
    pub clients: Clients,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleCounts {
    pub rule: String,
    pub allowed: u64,
    #[serde(rename = "denied")]
    pub refused: u64,
    #[serde(rename = "shadow_denied")]
    pub shadow_refused: u64,
    pub degraded: u64,
    pub delayed: u64,
    pub errors: u64,
    pub unsettled: u64,
    pub new_clients: u64,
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
    pub digest: u64,
}

impl Tally {
    /// The counts of a rule, which start at zero.
    pub fn counts(&mut self, rule: &str) -> Option<&mut RuleCounts> {
        let at = match self.rules.binary_search_by(|counts| counts.rule.as_str().cmp(rule)) {
            Ok(at) => at,
            Err(_) if self.rules.len() >= MOST_RULES => return None,
            Err(at) => {
                self.rules
                    .insert(at, RuleCounts { rule: rule.to_owned(), ..RuleCounts::default() });
                at
            }
        };
        self.rules.get_mut(at)
    }

    pub fn add(&mut self, other: &Self) {
        self.allowed += other.allowed;
        self.refused += other.refused;
        self.clients.add(&other.clients);
        self.evictions += other.evictions;
        self.ledger_errors += other.ledger_errors;
        self.lookups += other.lookups;
        self.rules_undone += other.rules_undone;
        self.lookup_errors += other.lookup_errors;
        self.failed_tokens.iter_mut().zip(other.failed_tokens).for_each(|(ours, it)| *ours += it);
        self.without_address += other.without_address;
        for theirs in &other.rules {
            let Some(ours) = self.counts(&theirs.rule) else { continue };
            ours.allowed += theirs.allowed;
            ours.refused += theirs.refused;
            ours.shadow_refused += theirs.shadow_refused;
            ours.degraded += theirs.degraded;
            ours.delayed += theirs.delayed;
            ours.errors += theirs.errors;
            ours.unsettled += theirs.unsettled;
            ours.new_clients += theirs.new_clients;
        }
        for theirs in &other.offenders {
            match self
                .offenders
                .iter_mut()
                .find(|ours| ours.key == theirs.key && ours.rule == theirs.rule)
            {
                Some(ours) => ours.refused += theirs.refused,
                None => self.offenders.push(theirs.clone()),
            }
            let least =
                self.offenders.iter().enumerate().min_by_key(|(_, offender)| offender.refused);
            if let Some((at, _)) = least.filter(|_| self.offenders.len() > OFFENDERS) {
                self.offenders.swap_remove(at);
            }
        }
    }
}
