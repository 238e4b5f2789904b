//! One pass, as a cookie holds it. Browsers keep these for months, so their form must not change.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rltbe_engine::{Span, Time};
use rltbe_rules::Secret;
use std::fmt;

/// What a pass is good for. It is signed into the pass, and cannot be read from it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subject {
    pub scope: u64,
    /// The hash of the key.
    pub key: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    /// Tells its holder's bucket from those of others with the same key.
    pub id: u64,
    /// In milliseconds since 1970.
    until: u64,
    signature: u128,
}

impl Subject {
    pub fn read(text: &str) -> Option<Self> {
        let (scope, key) = text.split_once('-')?;
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self { scope: number(scope)?, key: number(key)? })
    }

    fn sign(self, id: u64, until: u64, secret: Secret) -> u128 {
        secret.sign(&[self.scope, self.key, id, until])
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:x}-{:x}", self.scope, self.key)
    }
}

impl Pass {
    pub fn new(id: u64, until: Time, subject: Subject, secret: Secret) -> Self {
        let until = until.as_millis() as u64;
        Self { id, until, signature: subject.sign(id, until, secret) }
    }

    /// This does not check the signature.
    pub fn read(text: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (id, rest) = bytes.split_first_chunk()?;
        let (until, signature) = rest.split_first_chunk()?;
        Some(Self {
            id: u64::from_le_bytes(*id),
            until: u64::from_le_bytes(*until),
            signature: u128::from_le_bytes(signature.try_into().ok()?),
        })
    }

    pub fn is_for(&self, subject: Subject, secret: Secret) -> bool {
        self.signature == subject.sign(self.id, self.until, secret)
    }

    pub fn left(&self, now: Time) -> Span {
        Time::from_millis(self.until as f64).since(now)
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let numbers = [self.id.to_le_bytes(), self.until.to_le_bytes()];
        let bytes = [numbers.as_flattened(), &self.signature.to_le_bytes()].concat();
        f.write_str(&URL_SAFE_NO_PAD.encode(bytes))
    }
}
