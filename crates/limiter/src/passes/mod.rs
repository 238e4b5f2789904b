//! Passes: signed cookies whose holders are judged in buckets of their own. Nothing is stored.
//!
//! Selection makes a [`Claim`] for each check whose rule takes a pass. It has the pass that the request holds,
//! if any, and all that is needed to `issue` one later: when the response comes, or when Turnstile has said yes.

mod issue;
mod signed;

pub use issue::Issued;

use crate::ids::Secrets;
use crate::settle::may_refund;
use crate::{Check, Decision, Reason, ResponseHead};
use rltbe_engine::{Connection, Span, Time};
use rltbe_rules::file::{Action, PassKind, Rule};
use rltbe_rules::{Facts, PassTerms, Secret};
use signed::{Pass, Subject};

/// A browser keeps one cookie for each scope. It holds the passes for this many keys, such as a family's accounts.
const PASSES_IN_A_COOKIE: usize = 5;
/// A login renews a pass once this part of its life has gone.
const RENEWED_AFTER: f64 = 0.1;

/// What a request has to do with the pass of one rule, under one key.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    subject: Subject,
    held: Option<Pass>,
    /// The cookie's passes for other keys, which a new cookie must keep.
    others: Vec<Pass>,
    /// The hash of the client's address, the same in every isolate.
    address: u64,
    connection: Connection,
    attributes: &'static str,
}

impl Claim {
    /// `key` is the hash of the key under the pass's scope. `None` if there is no secret to sign with.
    pub fn new(
        terms: &PassTerms,
        key: u64,
        facts: &Facts,
        secrets: &Secrets,
        now: Time,
    ) -> Option<Self> {
        let secret = secrets.for_passes?;
        let subject = Subject { scope: terms.scope, key };
        let mut others = Vec::new();
        for cookie in terms.offered(facts) {
            let running =
                cookie.split('.').filter_map(Pass::read).filter(|it| it.left(now) > Span::ZERO);
            others.extend(running.take(PASSES_IN_A_COOKIE - others.len()));
        }
        let held = others.iter().position(|pass| pass.is_for(subject, secret));
        Some(Self {
            subject,
            held: held.map(|at| others.remove(at)),
            others,
            address: secrets.for_ids().address(facts),
            connection: Connection(secrets.own.connection(facts)),
            attributes: terms.cookie_attributes(facts),
        })
    }

    /// The number of the pass that the request holds.
    pub fn holder(&self) -> Option<u64> {
        self.held.map(|pass| pass.id)
    }

    /// The value of a `Set-Cookie` that gives the pass of this number, and keeps the others.
    fn cookie(&self, terms: &PassTerms, id: u64, secret: Secret, now: Time) -> String {
        let new = Pass::new(id, now + terms.lifetime, self.subject, secret);
        let all = [&new].into_iter().chain(&self.others).take(PASSES_IN_A_COOKIE);
        let value = all.map(Pass::to_string).collect::<Vec<_>>().join(".");
        let secs = terms.lifetime.whole_secs();
        format!("{}={value}; Max-Age={secs}; {}", terms.cookie, self.attributes)
    }
}

/// Whether the request has been let in, and has no pass to show for that yet.
#[inline]
pub(crate) fn is_admitted(rule: &Rule, check: &Check) -> bool {
    check.claim.as_ref().is_some_and(|claim| claim.held.is_none())
        && rule.takes_pass(PassKind::Admission)
        && check.over().is_none()
}

/// Whether this response gives the request a pass, or renews the one that it has.
fn is_earned(rule: &Rule, check: &Check, head: &ResponseHead, now: Time) -> bool {
    let (Some(claim), Some(pass)) = (&check.claim, &rule.pass) else { return false };
    let has_logged_in = rule.gives_login_pass()
        && check.pricing.may_reset
        && rule.count.as_ref().is_some_and(|count| count.resets(head));
    let is_fresh = |held: Pass| held.left(now) > pass.lifetime.0 * (1.0 - RENEWED_AFTER);
    // A request that is refunded has taken no place.
    let has_paid =
        || rule.count.as_ref().is_none_or(|count| count.counts(head) || !may_refund(check));
    is_admitted(rule, check) && has_paid() || has_logged_in && !claim.held.is_some_and(is_fresh)
}

/// The passes with which a refused request would be allowed, as a challenge page carries them. `None` if a
/// challenge cannot help: some other limit refuses too, or the client has its pass already.
pub(crate) fn wanted_by(refused: &Decision) -> Option<String> {
    let mut subjects = Vec::new();
    for (rule, _, check) in refused.over(Action::Refuse) {
        let claim = check.claim.as_ref().filter(|claim| claim.held.is_none())?;
        let is_about_bucket =
            matches!(check.over()?, Reason::Spent | Reason::Backoff | Reason::QueueFull);
        if !rule.takes_pass(PassKind::Challenge) || !is_about_bucket {
            return None;
        }
        subjects.push(claim.subject.to_string());
    }
    subjects.dedup();
    (!subjects.is_empty()).then(|| subjects.join("."))
}

/// The hash of the key for which [`wanted_by`] has asked for a pass under these terms.
fn wanted_key(wanted: &str, terms: &PassTerms) -> Option<u64> {
    let mut subjects = wanted.split('.').filter_map(Subject::read);
    let subject = subjects.find(|subject| subject.scope == terms.scope)?;
    (terms.kind == PassKind::Challenge).then_some(subject.key)
}
