//! Live rules: one KV entry, which every isolate looks at now and then, after a response.

use crate::config::{Edition, missing_bindings};
use crate::host::{self, Kv, Scope};
use crate::isolate::{self, Isolate};
use crate::log;
use rltbe_limiter::rules::from_json;
use rltbe_limiter::{Span, Time};
use serde::{Deserialize, Serialize};

const KEY: &str = "rules";
const FORMAT: u32 = 1;
const POLL: Span = Span::secs(10.0);
/// How long KV may go on serving what an entry used to be.
const STALE_READS: Span = Span::secs(90.0);

/// What is stored. The texts are rules files as they were sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub revision: u64,
    /// `None`: the deployed rules are in force.
    pub rules: Option<String>,
    pub previous: Option<String>,
}

#[derive(Default)]
pub struct Poller {
    next_poll: Time,
    known: Record,
    learned_at: Time,
    complaint: Option<String>,
}

pub enum ReadError {
    Unreachable(String),
    /// Something other than this release wrote the entry.
    Foreign(String),
}

impl Record {
    pub fn followed_by(&self, rules: Option<String>) -> Self {
        Self {
            format: FORMAT,
            revision: self.revision.saturating_add(1),
            rules,
            previous: self.rules.clone(),
        }
    }
}

impl Poller {
    pub fn poll_is_due(&mut self, now: Time) -> bool {
        let due = now >= self.next_poll;
        if due {
            self.next_poll = now + POLL;
        }
        due
    }
}

/// The newer of what KV says and what this isolate has seen.
pub async fn read(kv: &Kv) -> Result<Record, ReadError> {
    let stored = host::settled(host::kv_get(kv, KEY)).await.map_err(ReadError::Unreachable)?;
    let foreign = || {
        ReadError::Foreign(format!(
            "the entry `{KEY}` is not a record of format {FORMAT}; store rules with PUT /.rltbe/rules"
        ))
    };
    let parse = |text: String| {
        from_json(&text).ok().filter(|record: &Record| record.format == FORMAT).ok_or_else(foreign)
    };
    let record = stored.as_string().map(parse).transpose()?.unwrap_or_default();
    Ok(isolate::with(|Isolate { live, .. }| {
        let is_stale = record.revision < live.known.revision
            && host::now().since(live.learned_at) < STALE_READS;
        if is_stale { live.known.clone() } else { record }
    }))
}

pub async fn write(kv: &Kv, record: Record, scope: &Scope) -> Result<(), String> {
    host::settled(host::kv_put(kv, KEY, &serde_json::to_string(&record).unwrap_or_default()))
        .await?;
    isolate::with(|isolate| isolate.adopt(record, scope));
    Ok(())
}

pub async fn poll(kv: Kv, scope: Scope) {
    let found = read(&kv).await;
    isolate::with(|isolate| match found {
        Ok(record) => isolate.adopt(record, &scope),
        Err(ReadError::Unreachable(why) | ReadError::Foreign(why)) => {
            let complaint = format!("RLTBE_CONFIG: {why}");
            if isolate.live.complaint.as_ref() != Some(&complaint) {
                log::error("live_rules_unreadable", &complaint);
            }
            isolate.live.complaint = Some(complaint);
        }
    });
}

impl Isolate {
    pub fn adopt(&mut self, record: Record, scope: &Scope) {
        self.live.complaint = None;
        if record == self.live.known {
            return;
        }
        let offered =
            record.rules.as_ref().map(|text| Edition::new("live rules", text)).transpose();
        self.config.live_refused =
            offered.as_ref().err().inspect(|why| log::error("rules_refused", why)).cloned();
        self.config.live = offered.unwrap_or(self.config.live.take());
        (self.live.known, self.live.learned_at) = (record, host::now());
        self.enforce(scope);
    }

    /// What an operator should know is wrong with the configuration.
    pub fn warnings(&self, scope: &Scope) -> Vec<String> {
        let lack = missing_bindings(self.limiter.rules(), scope);
        let all =
            [&self.config.deployed_refused, &self.config.live_refused, &self.live.complaint, &lack];
        all.into_iter().flatten().cloned().collect()
    }
}
