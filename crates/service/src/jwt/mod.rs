//! Verifies a request's token, and remembers the signatures that were genuine.

mod keys;
mod recent;

use crate::config::jwt_secret;
use crate::context::Context;
use crate::telemetry::count_failed_token;
use crate::{Host, Io};
use keys::KeySet;
use lru::LruCache;
use recent::RecentClaims;
use rltbe_limiter::Time;
use rltbe_limiter::rules::file::Jwk;
use rltbe_limiter::rules::{Absent, Claims, Facts, Request, Rules, Secret, Token};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const MOST_REMEMBERED: usize = 20_000;

pub struct Verifier {
    rules: RefCell<Rc<Rules>>,
    key_set: KeySet,
    secret: Secret,
    /// By a keyed hash of the token, so that no credential is kept.
    genuine: RefCell<LruCache<u64, ()>>,
    recent: RefCell<RecentClaims>,
    /// The hash of the HS256 secret that new requests come with.
    latest_secret: Cell<u64>,
    /// Counts up whenever the rules change.
    generation: Cell<u64>,
}

/// A token, and the text that it was parsed from.
#[derive(Clone, Copy)]
struct Offered<'a> {
    text: &'a str,
    token: &'a Token<'a>,
}

impl Verifier {
    pub fn new(rules: &Rc<Rules>, seed: &[u8]) -> Self {
        Self {
            rules: rules.clone().into(),
            key_set: KeySet::default(),
            secret: Secret::new(seed),
            genuine: LruCache::unbounded().into(),
            recent: RefCell::default(),
            latest_secret: Cell::new(0),
            generation: Cell::new(0),
        }
    }

    /// Forgets the tokens, and the fetched keys too if these rules fetch theirs from elsewhere.
    pub fn change_rules(&self, rules: &Rc<Rules>) {
        let jwt = rules.jwt.as_ref();
        let service = jwt.and_then(|jwt| jwt.service.as_deref());
        self.key_set.use_source(jwt.and_then(|jwt| jwt.jwks_url.as_deref()), service);
        self.rules.replace(rules.clone());
        self.genuine.borrow_mut().clear();
        self.recent.take();
        self.generation.update(|generation| generation + 1);
    }

    /// For when the rules or the settings have changed.
    pub fn read_secret(&self, host: &dyn Host) {
        self.latest_secret.set(self.hash_of_secret(host));
    }

    /// Stands for the HS256 secret as this host has it. A request that has waited may have an old one.
    fn hash_of_secret(&self, host: &dyn Host) -> u64 {
        let rules = self.rules.borrow();
        let binding = rules.jwt.as_ref().and_then(|jwt| jwt.secret.as_ref());
        let secret = binding.and_then(|binding| jwt_secret(binding, host));
        secret.map_or(0, |secret| self.secret.hash(0, secret.as_bytes()))
    }

    /// What [`Self::claims_of`] would give, if the request has no token, or one that has held lately and still does.
    pub fn recall(&self, request: &Request, now: Time) -> Option<Result<Rc<Claims>, Absent>> {
        let rules = self.rules.borrow();
        let jwt = rules.jwt.as_ref()?;
        let [in_header, in_cookie] = jwt.offered(&Facts::new(request, &rules));
        let Some(text) = in_header.or(in_cookie) else { return Some(Err(Absent::NotGiven)) };
        let claims =
            self.recent.borrow_mut().get(self.hash_under_keys(&text) ^ self.latest_secret.get())?;
        let has_keys = jwt.jwks_url.is_none() || self.key_set.has_usable_keys(now);
        (has_keys && jwt.accept(&claims, now).is_ok()).then_some(Ok(claims))
    }

    /// What was verified under other rules, or with keys that have changed since, has another hash.
    fn hash_under_keys(&self, text: &str) -> u64 {
        self.secret.hash(self.generation.get() + self.key_set.changes(), text.as_bytes())
    }

    /// The URL from which a job is to refresh the keys, if that is due.
    pub fn next_refresh(&self) -> Option<String> {
        self.key_set.next_refresh()
    }

    pub async fn fetch_keys(&self, url: &str, context: Context<'_>) {
        self.key_set.fetch(url, context).await;
    }

    /// The claims of the first token that holds, or the most telling reason why none does.
    pub async fn claims_of(
        &self,
        request: &Request,
        context: Context<'_>,
    ) -> Result<Rc<Claims>, Absent> {
        let rules = self.rules.borrow().clone();
        let offered = rules.jwt.as_ref().map(|jwt| jwt.offered(&Facts::new(request, &rules)));
        let mut reason = Absent::NotGiven;
        for text in offered.iter().flatten().flatten() {
            // The rules or the keys may change while it is being verified.
            let hash = self.hash_under_keys(text) ^ self.hash_of_secret(context.host);
            match self.claims_in(text, context).await {
                Ok(claims) => return Ok(self.recent.borrow_mut().keep(hash, claims)),
                Err(why) if why > reason => reason = why,
                Err(_) => {}
            }
        }
        count_failed_token(&mut context.telemetry().fresh, reason);
        Err(reason)
    }

    async fn claims_in(&self, text: &str, context: Context<'_>) -> Result<Claims, Absent> {
        let rules = self.rules.borrow().clone();
        let jwt = rules.jwt.as_ref().ok_or(Absent::NotGiven)?;
        let token = Token::parse(text).ok_or(Absent::Malformed)?;
        jwt.accept(&token.claims, context.now())?;
        let offered = Offered { text, token: &token };
        if token.algorithm() == Some("HS256") {
            let binding = jwt.secret.as_ref().ok_or(Absent::UnknownKey)?;
            let secret = jwt_secret(binding, context.host).ok_or(Absent::Unavailable)?;
            let mut keys = [secret.clone()].into_iter();
            self.check_signature(offered, &secret, &mut keys, context).await?;
            return Ok(token.claims);
        }
        let mut verdict = self.check_with(offered, "", &jwt.keys, context).await;
        if verdict.is_err()
            && let Some(url) = &jwt.jwks_url
        {
            verdict = self.check_with_fetched_keys(offered, url, context).await;
        }
        verdict.map(|()| token.claims)
    }

    async fn check_with_fetched_keys(
        &self,
        offered: Offered<'_>,
        url: &str,
        context: Context<'_>,
    ) -> Result<(), Absent> {
        let token = offered.token;
        let keys = self.key_set.keys_for(token, url, context).await?;
        let verdict = self.check_with(offered, url, &keys, context).await;
        // A new key that has no `kid` shows only as a signature that none of the known keys made.
        let is_unnamed = |key: &Jwk| token.fits(key) && (key.kid.is_none() || !token.names_key());
        if verdict == Err(Absent::BadSignature)
            && keys.iter().any(is_unnamed)
            && let Ok(fresh) = self.key_set.fresh_keys_for(token, url, context).await
            && fresh != keys
        {
            return self.check_with(offered, url, &fresh, context).await;
        }
        verdict
    }

    async fn check_with(
        &self,
        offered: Offered<'_>,
        source: &str,
        keys: &[Jwk],
        context: Context<'_>,
    ) -> Result<(), Absent> {
        let mut fitting = keys.iter().filter(|key| offered.token.fits(key)).map(Jwk::material);
        self.check_signature(offered, source, &mut fitting, context).await
    }

    /// `source` is the secret, or else says where the keys are from.
    async fn check_signature(
        &self,
        Offered { text, token }: Offered<'_>,
        source: &str,
        keys: &mut dyn Iterator<Item = String>,
        context: Context<'_>,
    ) -> Result<(), Absent> {
        let hash = self.secret.hash(self.hash_under_keys(source), text.as_bytes());
        if self.genuine.borrow_mut().get(&hash).is_some() {
            return Ok(());
        }
        let algorithm = token.algorithm().unwrap_or_default();
        let mut why = Absent::UnknownKey;
        for key in keys {
            let verify = Io::Verify {
                algorithm,
                key: &key,
                signed: token.signed,
                signature: &token.signature,
            };
            if matches!(context.host.start(verify).await, Ok(Some(_))) {
                self.remember(hash);
                return Ok(());
            }
            why = Absent::BadSignature;
        }
        Err(why)
    }

    fn remember(&self, hash: u64) {
        let mut genuine = self.genuine.borrow_mut();
        if genuine.len() >= MOST_REMEMBERED {
            genuine.pop_lru();
        }
        genuine.put(hash, ());
    }
}
