//! JSON Web Tokens: everything about one except its signature, which the host's crypto checks.

use crate::file::{Jwk, Jwt};
use crate::{Absent, Facts, bearer};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rltbe_engine::{Span, Time};
use serde_json::{Map, Value};
use std::borrow::Cow;

const LONGEST_TOKEN: usize = 16 * 1024;

/// A token that is well formed, and not yet to be believed.
pub struct Token<'a> {
    /// The text that the signature covers.
    pub signed: &'a str,
    pub signature: Vec<u8>,
    pub claims: Map<String, Value>,
    header: Map<String, Value>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let object =
            |part| serde_json::from_slice::<Map<_, _>>(&URL_SAFE_NO_PAD.decode(part).ok()?).ok();
        let (signed, signature) = text.rsplit_once('.').filter(|_| text.len() <= LONGEST_TOKEN)?;
        let (header, claims) = signed.split_once('.')?;
        // `crit` lists extensions that a verifier must understand, and this one knows none.
        let header = object(header).filter(|header| !header.contains_key("crit"))?;
        Some(Self {
            signed,
            signature: URL_SAFE_NO_PAD.decode(signature).ok()?,
            claims: object(claims)?,
            header,
        })
    }

    pub fn algorithm(&self) -> Option<&str> {
        self.header.get("alg")?.as_str()
    }

    pub fn names_key(&self) -> bool {
        self.header.contains_key("kid")
    }

    /// Whether `key` may be tried.
    pub fn fits(&self, key: &Jwk) -> bool {
        let named = self.header.get("kid").and_then(Value::as_str).zip(key.kid.as_deref());
        key.algorithms().any(|name| Some(name) == self.algorithm())
            && named.is_none_or(|(wanted, id)| wanted == id)
    }
}

impl Jwt {
    /// What the request offers as a token, in the header and then in the cookie. The first that
    /// holds counts, so junk in one place cannot hide a token in the other.
    pub fn offered<'a>(&self, facts: &Facts<'a>) -> [Option<Cow<'a, str>>; 2] {
        let header = facts.request.header(self.header.as_deref().unwrap_or("authorization"));
        let cookie = self.cookie.as_ref().and_then(|name| facts.cookies(name).next());
        [header.map(|value| bearer(value).unwrap_or(value).into()), cookie]
    }

    /// Checks that the claims hold at `now`, and are from and for whom they should be.
    pub fn accept(&self, claims: &Map<String, Value>, now: Time) -> Result<(), Absent> {
        let now = now.since(Time::ZERO).as_secs();
        let leeway = self.leeway.map_or(Span::ZERO, |leeway| leeway.0).as_secs();
        let timely = |name, holds: &dyn Fn(f64) -> bool| {
            claims.get(name).is_none_or(|time| time.as_f64().is_some_and(holds))
        };
        let is_from_issuer = match (&self.issuer, claims.get("iss")) {
            (Some(issuers), claim) => claim.is_some_and(|it| issuers.iter().any(|one| it == one)),
            (None, claim) => claim.is_none_or(Value::is_string),
        };
        let given = match claims.get("aud") {
            Some(Value::Array(several)) => several.as_slice(),
            one => one.map_or(&[][..], std::slice::from_ref),
        };
        let is_for_audience = self.audience.as_ref().is_none_or(|audiences| {
            audiences.iter().any(|one| one == "*" || given.iter().any(|claim| claim == one))
        });
        if !is_from_issuer {
            Err(Absent::WrongIssuer)
        } else if !is_for_audience {
            Err(Absent::WrongAudience)
        } else if !timely("exp", &|expiry| now < expiry + leeway) {
            Err(Absent::Expired)
        } else if !timely("nbf", &|start| start <= now + leeway) {
            Err(Absent::Early)
        } else {
            Ok(())
        }
    }
}
