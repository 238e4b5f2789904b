//! The public keys that an issuer publishes at `jwks_url`.

use crate::host::{LOST_AFTER, Pauses};
use crate::{Edits, Fetch, Hosted, Response};
use rltbe_limiter::rules::file::Jwk;
use rltbe_limiter::rules::{Absent, Token, from_json};
use rltbe_limiter::{Span, Time};
use serde_json::Value;
use std::rc::Rc;

/// Keys in use are fetched again in the background at this age.
const REFRESH: Span = Span::secs(600.0);
/// They are not used past this age, since the issuer may have withdrawn them.
const STALEST: Span = Span::secs(3600.0);
/// Anyone can name an unknown key, so fetches are this far apart.
const COOLDOWN: Span = Span::secs(30.0);
/// The cooldown after a failure, while there are no keys to go on with.
const RETRY: Span = Span::SECOND;
const LARGEST_DOCUMENT: usize = 256 * 1024;
const MOST_KEYS: usize = 64;

#[derive(Default)]
pub struct Fetched {
    /// With when they were fetched.
    keys: Option<(Rc<[Jwk]>, Time)>,
    has_failed: bool,
    /// When the fetch that is under way began.
    began: Option<Time>,
    next_fetch: Time,
    pub due: Option<String>,
}

impl Fetched {
    fn usable(&self, now: Time) -> Option<&(Rc<[Jwk]>, Time)> {
        self.keys.as_ref().filter(|(_, at)| now.since(*at) < STALEST)
    }

    fn is_fetching(&self, now: Time) -> bool {
        self.began.is_some_and(|began| now.since(began) < LOST_AFTER)
    }

    /// Whether the caller is to fetch now.
    fn book(&mut self, now: Time) -> bool {
        let is_free = !self.is_fetching(now) && now >= self.next_fetch;
        if is_free {
            self.began = Some(now);
        }
        is_free
    }

    /// The keys, if one of them fits the token.
    fn fitting(&mut self, url: &str, token: &Token, now: Time) -> Result<Rc<[Jwk]>, Absent> {
        let fits = |(keys, _): &&(Rc<[Jwk]>, Time)| keys.iter().any(|key| token.fits(key));
        let why = if self.has_failed { Absent::Unavailable } else { Absent::UnknownKey };
        let (keys, at) = self.usable(now).filter(fits).cloned().ok_or(why)?;
        if now.since(at) >= REFRESH && self.book(now) {
            self.due = Some(url.to_owned());
        }
        Ok(keys)
    }
}

impl Hosted<'_> {
    /// Waits only if no key that the isolate has fits the token, and then for one fetch at most.
    pub(super) async fn fetched_keys(
        self,
        url: &str,
        token: &Token<'_>,
    ) -> Result<Rc<[Jwk]>, Absent> {
        let known = self.state().tokens.fetched.fitting(url, token, self.host.now());
        if known.is_ok() { known } else { self.refetched_keys(url, token).await }
    }

    /// The keys after one more fetch, unless the last was too recent.
    pub(super) async fn refetched_keys(
        self,
        url: &str,
        token: &Token<'_>,
    ) -> Result<Rc<[Jwk]>, Absent> {
        let fitting = || self.state().tokens.fetched.fitting(url, token, self.host.now());
        let mut pauses = Pauses::default();
        while self.state().tokens.fetched.is_fetching(self.host.now()) {
            pauses.next(self.host).await;
            if self.state().tokens.fetched.began.is_none() {
                return fitting();
            }
        }
        if self.state().tokens.fetched.book(self.host.now()) {
            self.fetch_keys(url).await;
        }
        fitting()
    }

    async fn key_document(self, url: &str) -> Result<String, String> {
        self.host.trust_url("it", url)?;
        let response = self.host.fetch(Fetch::get(url, &Edits::default(), LARGEST_DOCUMENT));
        let document = response.await.and_then(Response::found).map_err(|why| why.to_string())?;
        Ok(document.ok_or("the source answered 404")?)
    }

    /// Makes a fetch that has been booked.
    pub(crate) async fn fetch_keys(self, url: &str) {
        let keys = self.key_document(url).await.and_then(|document| read(&document));
        let (state, now) = (&mut *self.state(), self.host.now());
        let current = state.limiter.rules().jwt.as_ref().and_then(|jwt| jwt.jwks_url.as_deref());
        if current != Some(url) {
            return;
        }
        let fetched = &mut state.tokens.fetched;
        let had_keys = fetched.usable(now).is_some();
        (fetched.began, fetched.has_failed) = (None, keys.is_err());
        // A first fetch starts no cooldown, so that the next new key is found at once.
        let pause = if had_keys {
            COOLDOWN
        } else if keys.is_err() {
            RETRY
        } else {
            Span::ZERO
        };
        fetched.next_fetch = now + pause;
        let complaint = match keys {
            Ok(keys) => {
                let before = fetched.keys.replace((keys.clone(), now));
                if before.is_none_or(|(before, _)| before != keys) {
                    state.tokens.forget();
                }
                keys.is_empty().then(|| "it lists no key that verifies signatures".to_owned())
            }
            Err(why) => Some(why),
        };
        complaint.inspect(|why| {
            state.complain("keys_unavailable", &format!("jwt.jwks_url: {why}."), self.host)
        });
    }
}

/// A key that cannot be read or used spoils no other.
fn read(document: &str) -> Result<Rc<[Jwk]>, String> {
    if document.len() > LARGEST_DOCUMENT {
        return Err("the document is over 256 KiB".to_owned());
    }
    #[derive(serde::Deserialize)]
    struct Document {
        keys: Vec<Value>,
    }
    let Document { keys } = from_json(document).map_err(|_| "the answer is not a JWKS document")?;
    let keys = keys.iter().filter_map(|key| from_json::<Jwk>(&key.to_string()).ok());
    Ok(keys.filter(Jwk::is_usable).take(MOST_KEYS).collect())
}
