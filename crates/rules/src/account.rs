//! Rules that count an account's failed logins. Anyone can name an account, so such a rule must tell a
//! stranger nothing about it, and must not let a stranger refill it.

use crate::file::{File, Rule};
use crate::{BodyField, Facts, KeyPart, Readings};

impl Rule {
    fn counts_failures_by_name(&self) -> bool {
        let Some(count) = &self.count else { return false };
        let is_name = |part: &KeyPart| part.is_public_name() || matches!(part, KeyPart::Query(_));
        let is_public = |part: &KeyPart| is_name(part) || !part.is_personal();
        let is_form = self.key.iter().any(|part| matches!(part, KeyPart::Body(_)));
        let spares_success = !count.counts_status(200)
            || !count.reset.is_empty()
            || count.reads_headers()
            // A page answers a good login with a redirect.
            || is_form && !count.counts_status(302);
        spares_success && self.key.iter().any(is_name) && self.key.iter().all(is_public)
    }

    /// Whether its figures are shown only when it refuses. A ceiling under the same key as a rule that
    /// counts failures would give the same away.
    pub(crate) fn hides_figures(&self, file: &File) -> bool {
        file.list.iter().any(|rule| rule.counts_failures_by_name() && rule.key == self.key)
    }

    /// Whether a success can only be that of the one account which the key names. Another spelling of
    /// the path may get a redirect or a catch-all page, and a batch may succeed for someone else.
    pub fn may_reset(&self, facts: &Facts) -> bool {
        let is_given_once = |part: &KeyPart| match part {
            KeyPart::Body(BodyField { name, spelling }) => facts
                .body()
                .and_then(|body| body.field(name, *spelling))
                .is_ok_and(|it| it.is_alone),
            KeyPart::Query(name) => facts.query(name).count() == 1,
            _ => part.text(self, facts).is_ok_and(|text| text.is_some()),
        };
        self.when.holds(facts, Readings::All) == Ok(true)
            && self.key.iter().all(is_given_once)
            && !self.shares_response(facts)
    }

    /// Whether the response is also that of other root fields, and so says nothing of the one that is judged.
    #[inline]
    pub fn shares_response(&self, facts: &Facts) -> bool {
        self.is_per_root_field() && facts.count_root_fields().is_ok_and(|count| count > 1)
    }
}
