//! The clients that a replay refuses most.

use super::line::{ADDRESS, HOST_NAME, Logged};
use rltbe_limiter::answer::Timestamp;
use rltbe_limiter::{Check, Time};
use rltbe_rules::BucketId;
use rltbe_rules::file::Rule;
use rltbe_rules::{Facts, KeyPart};
use std::collections::HashMap;

const SECRET_WORDS: [&str; 6] = ["auth", "key", "token", "secret", "session", "cookie"];

/// By limit and bucket.
#[derive(Default)]
pub struct Clients(HashMap<(usize, BucketId), Client>);

struct Client {
    key: String,
    label: Option<String>,
    refused: u64,
    first: Time,
    last: Time,
}

#[derive(serde::Serialize)]
pub struct ClientFindings {
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub rule: String,
    pub refused: u64,
    pub first: String,
    pub last: String,
}

impl Clients {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Counts a refusal, and says whether it is the client's first.
    pub fn note(
        &mut self,
        check: &Check,
        now: Time,
        names: impl FnOnce() -> (String, Option<String>),
    ) -> bool {
        let new = || {
            let (key, label) = names();
            Client { key, label, refused: 0, first: now, last: now }
        };
        let client = self.0.entry((check.limit, check.bucket())).or_insert_with(new);
        client.refused += 1;
        client.last = now;
        client.refused == 1
    }

    /// `title` names a limit.
    pub fn worst(self, count: usize, title: impl Fn(usize) -> String) -> Vec<ClientFindings> {
        let mut clients = Vec::from_iter(self.0);
        clients.sort_unstable_by_key(|(id, client)| (std::cmp::Reverse(client.refused), *id));
        let when = |time| Timestamp::at_or_before(time).to_string();
        let findings = |((limit, _), client): (_, Client)| ClientFindings {
            key: client.key,
            label: client.label,
            rule: title(limit),
            refused: client.refused,
            first: when(client.first),
            last: when(client.last),
        };
        clients.into_iter().take(count).map(findings).collect()
    }
}

/// The request's key as a report shows it, and its label.
pub fn names(rule: &Rule, facts: &Facts, request: Logged) -> (String, Option<String>) {
    let key = rule.key_text(facts, masked).ok().flatten().unwrap_or_default();
    let named = request
        .field(HOST_NAME)
        .zip(request.field(ADDRESS))
        .map(|(name, address)| key.replace(&format!("{address}/64"), name).replace(address, name));
    (named.unwrap_or(key).chars().take(100).collect(), rule.label_of(facts))
}

/// Reports get passed around, so what looks like a credential keeps only its last characters.
fn masked(part: &KeyPart, text: String) -> String {
    let sounds_secret =
        |name: &str| SECRET_WORDS.iter().any(|word| name.to_ascii_lowercase().contains(word));
    let is_secret = match part {
        KeyPart::Header(name) => sounds_secret(name),
        KeyPart::Query(name) | KeyPart::Customer(name) => sounds_secret(name),
        other => matches!(other, KeyPart::Cookie(_)),
    };
    let length = text.chars().count();
    if is_secret && length > 12 {
        "…".chars().chain(text.chars().skip(length - 6)).collect()
    } else {
        text
    }
}
