//! Rules that count an account's failed logins. Anyone can name an account, so such a rule must tell a
//! stranger nothing about it, and must not let a stranger refill it.

use crate::file::{File, Rule};
use crate::{Facts, KeyPart, Readings};

impl Rule {
    fn counts_failures_by_name(&self) -> bool {
        let Some(count) = &self.count else { return false };
        let is_name = |part: &KeyPart| {
            matches!(part, KeyPart::Body(_) | KeyPart::Param(_) | KeyPart::Query(_))
        };
        let is_public = |part: &KeyPart| is_name(part) || !part.is_personal();
        let is_form = self.key.iter().any(|part| matches!(part, KeyPart::Body(_)));
        // A page answers a good login with a redirect.
        let spares_success =
            !count.counts(200) || !count.reset.is_empty() || is_form && !count.counts(302);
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
            KeyPart::Body(name) => {
                facts.body().and_then(|body| body.field(name)).is_ok_and(|field| field.is_alone)
            }
            KeyPart::Query(name) => facts.query(name).count() == 1,
            _ => part.text(self, facts).is_ok_and(|text| text.is_some()),
        };
        self.when.holds(facts, Readings::All) == Ok(true) && self.key.iter().all(is_given_once)
    }
}
