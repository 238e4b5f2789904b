//! What middleware says of a request, besides its facts.

use crate::file::Rule;
use crate::{BucketId, KeyPart, PREFLIGHT, RuleId};
use rltbe_engine::Tokens;
use std::fmt::Write;

/// One place in a program at which a limiter is mounted. A request may pass several.
#[derive(Clone, Debug, Default)]
pub struct Mount {
    /// The names of the rules that it is for. With none, it is for all.
    pub rules: Vec<String>,
    /// What earlier mounts of this limiter have done with the request.
    pub earlier: Applied,
    /// Some limiter has passed the request already, so its `RLTBE-*` headers are that one's and no client's.
    pub follows_limiter: bool,
    /// The program has failed to find the user. That matters only to a rule that reads it.
    pub has_user_failed: bool,
}

/// The rules that have been applied to a request, what it has paid into shared buckets, and the cookies that have been
/// taken from it. The host carries this from one mount to the next as text, and joins two by putting one after the other.
#[derive(Clone, Debug, Default)]
pub struct Applied(pub String);

/// Enough of an id to tell those of one request apart.
fn short(id: u64) -> u32 {
    id as u32
}

impl Applied {
    pub fn add_rule(&mut self, id: RuleId) {
        self.0.extend([itoa::Buffer::new().format(short(id.0)), " "]);
    }

    pub fn add_payment(&mut self, bucket: BucketId, cost: Tokens) {
        let _ = write!(self.0, "{}={cost} ", short(bucket.0));
    }

    /// `cookie` is a name that is no number, `=` and a value.
    pub fn add_cookie(&mut self, cookie: &str) {
        if !cookie.contains(char::is_whitespace) {
            self.0.extend([cookie, " "]);
        }
    }

    pub(crate) fn cookies(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = self.0.split_ascii_whitespace();
        items.filter_map(move |item| item.strip_prefix(name)?.strip_prefix('='))
    }

    fn has_rule(&self, id: RuleId) -> bool {
        self.0.split_ascii_whitespace().any(|item| item.parse() == Ok(short(id.0)))
    }

    pub fn paid_into(&self, bucket: BucketId) -> Tokens {
        let payments = self.0.split_ascii_whitespace().filter_map(|item| item.split_once('='));
        let own = payments.filter(|(id, _)| id.parse() == Ok(short(bucket.0)));
        own.filter_map(|(_, cost)| cost.parse::<Tokens>().ok()).sum()
    }
}

impl Mount {
    /// Whether this mount is to try a rule, for a request that `has_user` or not.
    pub fn wants(&self, rule: &Rule, id: RuleId, has_user: bool) -> bool {
        // No mount can have picked a rule that an operator has added since, so any applies it that can.
        let is_picked = self.rules.is_empty()
            || self.rules.iter().any(|name| rule.is_named(name))
            || rule.is_added() && (has_user || !rule.key.contains(&KeyPart::User))
            || &*rule.name == PREFLIGHT;
        is_picked && !self.earlier.has_rule(id)
    }
}
