//! Gives out the passes that requests have earned, as far as their addresses may have more.

use super::{Claim, is_earned, wanted_key};
use crate::select::Selector;
use crate::{Decision, Limiter, ResponseHead};
use rltbe_engine::Time;
use rltbe_rules::{Facts, PassTerms, Passes, Rules};

/// The passes that a request is given.
#[derive(Default)]
pub struct Issued {
    /// The value of a `Set-Cookie` for each.
    pub cookies: Vec<String>,
    /// A rule whose pass it has earned and does not get, since its address has had all that it may.
    pub withheld_by: Option<String>,
    scopes: Vec<u64>,
}

impl Limiter {
    /// The passes that an allowed request has earned with this response.
    pub fn passes_earned(&mut self, decision: &Decision, head: &ResponseHead, now: Time) -> Issued {
        let mut issued = Issued::default();
        let Some(rules) = decision.rules() else { return issued };
        let Some(all) = &rules.passes else { return issued };
        for (rule, _, check) in decision.checks() {
            if is_earned(rule, check, head, self.link().ledger_time(now))
                && let Some((terms, claim)) = all.of_rule(check.rule).zip(check.claim.as_ref())
            {
                self.issue(rules, terms, claim, &mut issued, now);
            }
        }
        issued
    }

    /// Whether what [`Decision::challenge`] gave for a page is about these rules, and not another limiter's.
    pub fn has_set_challenge(&self, wanted: &str) -> bool {
        let mut all = self.rules().passes.iter().flat_map(Passes::list);
        all.any(|terms| wanted_key(wanted, terms).is_some())
    }

    /// For a client that has passed that challenge.
    pub fn passes_for_challenge(&mut self, wanted: &str, facts: &Facts, now: Time) -> Issued {
        let mut issued = Issued::default();
        let ledger_time = self.link().ledger_time(now);
        for terms in facts.rules().passes.iter().flat_map(Passes::list) {
            if let Some(key) = wanted_key(wanted, terms)
                && let Some(claim) = Claim::new(terms, key, facts, &self.secrets, ledger_time)
            {
                self.issue(facts.rules(), terms, &claim, &mut issued, now);
            }
        }
        issued
    }

    /// Issues one pass for each scope. A holder keeps its number, and so its bucket.
    fn issue(
        &mut self,
        rules: &Rules,
        terms: &PassTerms,
        claim: &Claim,
        issued: &mut Issued,
        now: Time,
    ) {
        let Some((secret, all)) = self.secrets.for_passes.zip(rules.passes.as_ref()) else {
            return;
        };
        if issued.scopes.contains(&terms.scope) {
            return;
        }
        issued.scopes.push(terms.scope);
        let id = match claim.holder() {
            Some(id) => id,
            None if self.charge_for_pass(all, terms, claim, now) => {
                self.passes_issued += 1;
                self.secrets.own.hash(self.passes_issued, b"pass")
            }
            None => {
                issued.withheld_by = Some(rules.rule(terms.rule).name.to_string());
                return;
            }
        };
        issued.cookies.push(claim.cookie(terms, id, secret, self.link().ledger_time(now)));
    }

    fn charge_for_pass(
        &mut self,
        all: &Passes,
        terms: &PassTerms,
        claim: &Claim,
        now: Time,
    ) -> bool {
        let mut charge = Decision::default();
        let selector = Selector { rules: &all.per_address, ..self.selector(now) };
        selector.for_key(
            terms.place,
            &claim.address.to_le_bytes(),
            1.0,
            claim.connection,
            &mut charge,
        );
        self.reserve(&mut charge, now);
        charge.allowed()
    }
}
