//! Verifies a request's token with WebCrypto, and remembers the verdict on its signature.

use crate::host::{self, Scope};
use crate::incoming::Incoming;
use crate::isolate;
use rltbe_limiter::rules::file::Jwt;
use rltbe_limiter::rules::{Facts, Secret, Token};
use std::collections::HashMap;
use std::rc::Rc;

const MOST_REMEMBERED: usize = 20_000;

pub struct Verified {
    secret: Secret,
    /// By a keyed hash of the token, so that no credential is kept.
    verdicts: HashMap<u64, bool>,
}

impl Verified {
    pub fn new(seed: &[u8]) -> Self {
        Self { secret: Secret::new(seed), verdicts: HashMap::new() }
    }

    pub fn clear(&mut self) {
        self.verdicts.clear();
    }
}

/// Gives the request its claims: none, if the token fails in any way.
pub async fn verify(request: &Incoming, scope: &Scope) {
    let rules = isolate::with(|isolate| isolate.limiter.rules().clone());
    let text = rules
        .jwt
        .as_ref()
        .and_then(|jwt| jwt.find(&Facts::new(request, &rules)))
        .unwrap_or_default();
    let mut claims = None;
    if let Some((jwt, token)) = rules
        .jwt
        .as_ref()
        .zip(Token::parse(&text))
        .filter(|(jwt, token)| jwt.accepts(&token.claims, host::now()))
    {
        let secret = jwt.secret.as_ref().and_then(|binding| scope.text(binding));
        let (id, known) = isolate::with(|isolate| {
            let hasher = isolate.tokens.secret;
            let id = hasher.hash(
                hasher.hash(0, secret.as_deref().unwrap_or_default().as_bytes()),
                text.as_bytes(),
            );
            (id, isolate.tokens.verdicts.get(&id).copied())
        });
        let genuine = match known {
            Some(verdict) => verdict,
            None => is_genuine(&token, jwt, secret).await,
        };
        isolate::with(|isolate| {
            if isolate.tokens.verdicts.len() >= MOST_REMEMBERED {
                isolate.tokens.clear();
            }
            // The keys may have changed while WebCrypto worked.
            if Rc::ptr_eq(&rules, isolate.limiter.rules()) {
                isolate.tokens.verdicts.insert(id, genuine);
            }
        });
        claims = genuine.then(|| Rc::new(token.claims));
    }
    request.claims.get_or_init(|| claims);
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
