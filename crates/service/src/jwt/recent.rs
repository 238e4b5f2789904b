//! The claims of the tokens that were used last, so that their next requests need not parse them.

use lru::LruCache;
use rltbe_limiter::rules::{Claims, weight_of_object};
use std::rc::Rc;

const MOST_BYTES: usize = 1024 * 1024;
const ENTRY_BYTES: usize = 96;

pub struct RecentClaims {
    /// By a keyed hash of the token, and of what verified it.
    by_token: LruCache<u64, Rc<Claims>>,
    bytes: usize,
}

fn weight(claims: &Claims) -> usize {
    ENTRY_BYTES + weight_of_object(claims)
}

impl Default for RecentClaims {
    fn default() -> Self {
        Self { by_token: LruCache::unbounded(), bytes: 0 }
    }
}

impl RecentClaims {
    pub fn get(&mut self, token: u64) -> Option<Rc<Claims>> {
        self.by_token.get(&token).cloned()
    }

    /// Keeps the claims of a genuine token.
    pub fn keep(&mut self, token: u64, claims: Claims) -> Rc<Claims> {
        let claims = Rc::new(claims);
        if self.by_token.put(token, claims.clone()).is_none() {
            self.bytes += weight(&claims);
        }
        while self.bytes > MOST_BYTES
            && let Some((_, oldest)) = self.by_token.pop_lru()
        {
            self.bytes = self.bytes.saturating_sub(weight(&oldest));
        }
        claims
    }
}
