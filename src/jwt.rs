//! Verifies a request's token with WebCrypto, and remembers the signatures that were genuine.

use crate::host::{self, Scope};
use crate::incoming::Incoming;
use crate::isolate::{self, Isolate};
use rltbe_limiter::rules::file::Jwt;
use rltbe_limiter::rules::{Facts, Rules, Secret, Token};
use serde_json::{Map, Value};
use std::collections::HashSet;
use std::rc::Rc;

const MOST_REMEMBERED: usize = 20_000;

pub struct Verified {
    secret: Secret,
    /// By a keyed hash of the token, so that no credential is kept.
    genuine: HashSet<u64>,
}

impl Verified {
    pub fn new(seed: &[u8]) -> Self {
        Self { secret: Secret::new(seed), genuine: HashSet::new() }
    }

    pub fn clear(&mut self) {
        self.genuine.clear();
    }
}

/// Gives the request its claims: none, if the token fails in any way.
pub async fn verify(request: &Incoming, scope: &Scope) {
    let rules = isolate::with(|isolate| isolate.limiter.rules().clone());
    let offered = rules.jwt.as_ref().map(|jwt| jwt.offered(&Facts::new(request, &rules)));
    let mut claims = None;
    for text in offered.iter().flatten().flatten() {
        if claims.is_none() {
            claims = claims_in(text, &rules, scope).await;
        }
    }
    request.claims.get_or_init(|| claims);
}

async fn claims_in(text: &str, rules: &Rc<Rules>, scope: &Scope) -> Option<Map<String, Value>> {
    let jwt = rules.jwt.as_ref()?;
    let token = Token::parse(text).filter(|token| jwt.accepts(&token.claims, host::now()))?;
    let secret = jwt.secret.as_ref().and_then(|binding| scope.text(binding));
    let (id, is_known) = isolate::with(|Isolate { tokens, .. }| {
        let purpose = tokens.secret.hash(0, secret.as_deref().unwrap_or_default().as_bytes());
        let id = tokens.secret.hash(purpose, text.as_bytes());
        (id, tokens.genuine.contains(&id))
    });
    if !is_known {
        is_genuine(&token, jwt, secret).await.then_some(())?;
        isolate::with(|Isolate { tokens, limiter, .. }| {
            if tokens.genuine.len() >= MOST_REMEMBERED {
                tokens.clear();
            }
            // The keys may have changed while WebCrypto worked.
            if Rc::ptr_eq(rules, limiter.rules()) {
                tokens.genuine.insert(id);
            }
        });
    }
    Some(token.claims)
}

async fn is_genuine(token: &Token<'_>, jwt: &Jwt, secret: Option<String>) -> bool {
    let Some(algorithm) = token.algorithm() else { return false };
    let public = jwt
        .keys
        .iter()
        .filter(|key| token.fits(key))
        .filter_map(|key| serde_json::to_string(key).ok());
    for key in secret.filter(|_| algorithm == "HS256").into_iter().chain(public) {
        if host::settled(host::verify(algorithm, &key, token.signed, token.signature.clone()))
            .await
            .is_ok_and(|verdict| verdict.is_truthy())
        {
            return true;
        }
    }
    false
}
