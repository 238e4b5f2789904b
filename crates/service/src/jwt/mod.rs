//! Verifies a request's token, and remembers the signatures that were genuine.

mod keys;

use crate::arrival::Arrival;
use crate::telemetry::count_failed_token;
use crate::{Hosted, Io};
use rltbe_limiter::rules::file::Jwk;
use rltbe_limiter::rules::{Absent, Facts, Rules, Secret, Token};
use serde_json::{Map, Value};
use std::collections::HashSet;

const MOST_REMEMBERED: usize = 20_000;

pub struct Verified {
    secret: Secret,
    /// By a keyed hash of the token, so that no credential is kept.
    genuine: HashSet<u64>,
    /// Counts up whenever the keys change, so that a check which was under way is not remembered.
    generation: u64,
    fetched: keys::Fetched,
}

impl Verified {
    pub fn new(seed: &[u8]) -> Self {
        Self {
            secret: Secret::new(seed),
            genuine: HashSet::new(),
            generation: 0,
            fetched: Default::default(),
        }
    }

    /// Forgets the tokens, and the fetched keys too if these rules fetch theirs from elsewhere.
    pub fn change_rules(&mut self, old: &Rules, new: &Rules) {
        let url = |rules: &Rules| rules.jwt.as_ref().and_then(|jwt| jwt.jwks_url.clone());
        if url(old) != url(new) {
            self.fetched = Default::default();
        }
        self.forget();
    }

    fn forget(&mut self) {
        self.genuine.clear();
        self.generation += 1;
    }

    /// The URL from which a job is to refresh the keys, if that is due.
    pub fn next_refresh(&mut self) -> Option<String> {
        self.fetched.due.take()
    }

    /// `source` is the secret, or else says which keys verified the token.
    fn id(&self, token: &str, source: &str) -> u64 {
        let purpose = self.secret.hash(self.generation, source.as_bytes());
        self.secret.hash(purpose, token.as_bytes())
    }

    fn remember(&mut self, id: u64) {
        if self.genuine.len() >= MOST_REMEMBERED {
            self.genuine.clear();
        }
        self.genuine.insert(id);
    }
}

impl Hosted<'_> {
    /// Gives the request its claims, or the reason why it has none.
    pub(crate) async fn verify(self, request: &Arrival<'_>) {
        let rules = self.rules();
        let offered = rules.jwt.as_ref().map(|jwt| jwt.offered(&Facts::new(request, &rules)));
        let mut claims = Err(Absent::NotGiven);
        for text in offered.iter().flatten().flatten() {
            let Err(earlier) = claims else { break };
            let most_telling = |why| if why > earlier { why } else { earlier };
            claims = self.claims_in(text).await.map_err(most_telling);
        }
        if let Err(why) = claims {
            count_failed_token(&mut self.state().telemetry.fresh, why);
        }
        request.claims.get_or_init(|| claims);
    }

    async fn claims_in(self, text: &str) -> Result<Map<String, Value>, Absent> {
        let rules = self.rules();
        let jwt = rules.jwt.as_ref().ok_or(Absent::NotGiven)?;
        let token = Token::parse(text).ok_or(Absent::Malformed)?;
        jwt.accept(&token.claims, self.host.now())?;
        if token.algorithm() == Some("HS256") {
            let binding = jwt.secret.as_ref().ok_or(Absent::UnknownKey)?;
            let secret = self.host.jwt_secret(binding).ok_or(Absent::Unavailable)?;
            self.check_signature(text, &token, &secret, &mut [secret.clone()].into_iter()).await?;
            return Ok(token.claims);
        }
        let mut verdict = self.check_with(text, &token, "", &jwt.keys).await;
        if let Some(url) = jwt.jwks_url.as_ref().filter(|_| verdict.is_err()) {
            let keys = self.fetched_keys(url, &token).await?;
            verdict = self.check_with(text, &token, url, &keys).await;
            // A new key that has no `kid` shows only as a signature that none of the known keys made.
            let is_unnamed =
                |key: &Jwk| token.fits(key) && (key.kid.is_none() || !token.names_key());
            if verdict == Err(Absent::BadSignature)
                && keys.iter().any(is_unnamed)
                && let Ok(fresh) = self.refetched_keys(url, &token).await
                && fresh != keys
            {
                verdict = self.check_with(text, &token, url, &fresh).await;
            }
        }
        verdict.map(|()| token.claims)
    }

    async fn check_with(
        self,
        text: &str,
        token: &Token<'_>,
        source: &str,
        keys: &[Jwk],
    ) -> Result<(), Absent> {
        let mut fitting = keys.iter().filter(|key| token.fits(key)).map(Jwk::material);
        self.check_signature(text, token, source, &mut fitting).await
    }

    async fn check_signature(
        self,
        text: &str,
        token: &Token<'_>,
        source: &str,
        keys: &mut dyn Iterator<Item = String>,
    ) -> Result<(), Absent> {
        let id = self.state().tokens.id(text, source);
        if self.state().tokens.genuine.contains(&id) {
            return Ok(());
        }
        let (algorithm, mut why) = (token.algorithm().unwrap_or_default(), Absent::UnknownKey);
        for key in keys {
            let (key, signed, signature) = (&key, token.signed, &token.signature);
            let verdict = self.host.start(Io::Verify { algorithm, key, signed, signature }).await;
            if matches!(verdict, Ok(Some(_))) {
                self.state().tokens.remember(id);
                return Ok(());
            }
            why = Absent::BadSignature;
        }
        Err(why)
    }
}
