//! The public keys that an issuer publishes at `jwks_url`.

use crate::config::trust_url;
use crate::context::Context;
use crate::host::{LOST_AFTER, Pauses};
use crate::{Edits, Fetch, Host, Response};
use rltbe_limiter::rules::file::Jwk;
use rltbe_limiter::rules::{Absent, Token, from_json};
use rltbe_limiter::{Span, Time};
use serde_json::Value;
use std::cell::{Cell, RefCell};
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
pub struct KeySet {
    fetched: RefCell<Fetched>,
    changes: Cell<u64>,
}

#[derive(Default)]
struct Fetched {
    url: Option<String>,
    /// The binding through which it is fetched.
    service: Option<String>,
    /// With when they were fetched.
    keys: Option<(Rc<[Jwk]>, Time)>,
    has_failed: bool,
    /// When the fetch that is under way began.
    began: Option<Time>,
    next_fetch: Time,
    /// A fetch has been booked, and a job has yet to make it.
    is_due: bool,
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
    fn fitting(&mut self, token: &Token, now: Time) -> Result<Rc<[Jwk]>, Absent> {
        let fits = |(keys, _): &&(Rc<[Jwk]>, Time)| keys.iter().any(|key| token.fits(key));
        let why = if self.has_failed { Absent::Unavailable } else { Absent::UnknownKey };
        let (keys, at) = self.usable(now).filter(fits).cloned().ok_or(why)?;
        self.note_use(at, now);
        Ok(keys)
    }

    /// Books a refresh of keys that are in use, if they were fetched long ago.
    fn note_use(&mut self, fetched_at: Time, now: Time) {
        if now.since(fetched_at) >= REFRESH && self.book(now) {
            self.is_due = true;
        }
    }
}

impl KeySet {
    /// Forgets the keys if they are from another source.
    pub fn use_source(&self, url: Option<&str>, service: Option<&str>) {
        let mut fetched = self.fetched.borrow_mut();
        if fetched.url.as_deref() != url || fetched.service.as_deref() != service {
            let url = url.map(str::to_owned);
            *fetched = Fetched { url, service: service.map(str::to_owned), ..Fetched::default() };
        }
    }

    /// How often a fetch has brought other keys than the last.
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    /// Whether what the keys have verified may still be believed. That counts as a use of them.
    pub fn has_usable_keys(&self, now: Time) -> bool {
        let mut fetched = self.fetched.borrow_mut();
        let Some(&(_, at)) = fetched.usable(now) else { return false };
        fetched.note_use(at, now);
        true
    }

    pub fn next_refresh(&self) -> Option<String> {
        let mut fetched = self.fetched.borrow_mut();
        if std::mem::take(&mut fetched.is_due) { fetched.url.clone() } else { None }
    }

    /// Waits only if no key that the isolate has fits the token, and then for one fetch at most.
    pub async fn keys_for(
        &self,
        token: &Token<'_>,
        url: &str,
        context: Context<'_>,
    ) -> Result<Rc<[Jwk]>, Absent> {
        let known = self.fetched.borrow_mut().fitting(token, context.now());
        if known.is_ok() { known } else { self.fresh_keys_for(token, url, context).await }
    }

    /// The keys after one more fetch, unless the last was too recent.
    pub async fn fresh_keys_for(
        &self,
        token: &Token<'_>,
        url: &str,
        context: Context<'_>,
    ) -> Result<Rc<[Jwk]>, Absent> {
        let fitting = || self.fetched.borrow_mut().fitting(token, context.now());
        let mut pauses = Pauses::default();
        while self.fetched.borrow().is_fetching(context.now()) {
            pauses.next(context.host).await;
            if self.fetched.borrow().began.is_none() {
                return fitting();
            }
        }
        if self.fetched.borrow_mut().book(context.now()) {
            self.fetch(url, context).await;
        }
        fitting()
    }

    /// Makes a fetch that has been booked.
    pub async fn fetch(&self, url: &str, context: Context<'_>) {
        let service = self.fetched.borrow().service.clone();
        let document = document(url, service.as_deref(), context.host).await;
        let keys = document.and_then(|document| read(&document));
        let mut fetched = self.fetched.borrow_mut();
        if fetched.url.as_deref() != Some(url) || fetched.service != service {
            return;
        }
        let now = context.now();
        // A first fetch starts no cooldown, so that the next new key is found at once.
        let pause = match (fetched.usable(now), &keys) {
            (Some(_), _) => COOLDOWN,
            (None, Err(_)) => RETRY,
            (None, Ok(_)) => Span::ZERO,
        };
        fetched.next_fetch = now + pause;
        fetched.began = None;
        fetched.has_failed = keys.is_err();
        let complain = |why| context.complain("keys_unavailable", &format!("jwt.jwks_url: {why}."));
        let keys = match keys {
            Ok(keys) => keys,
            Err(why) => return complain(why),
        };
        if keys.is_empty() {
            complain("it lists no key that verifies signatures".to_owned());
        }
        if fetched.keys.as_ref().is_none_or(|(before, _)| *before != keys) {
            self.changes.update(|changes| changes + 1);
        }
        fetched.keys = Some((keys, now));
    }
}

async fn document(url: &str, service: Option<&str>, host: &dyn Host) -> Result<String, String> {
    trust_url("it", url, host)?;
    let headers = Edits::default();
    let response = host.fetch(Fetch { service, ..Fetch::get(url, &headers, LARGEST_DOCUMENT) });
    let document = response.await.and_then(Response::found).map_err(|why| why.to_string())?;
    Ok(document.ok_or("the source answered 404")?)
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
