//! Live rules: one KV entry, which every isolate looks at now and then, after a response.

use crate::config::missing_bindings;
use crate::{Host, Hosted, Io, State};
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
    fn is_ours(&self) -> bool {
        self.format == FORMAT
    }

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

impl Hosted<'_> {
    /// Reads the store and puts what it holds in force, unless this isolate has seen something newer.
    pub(crate) async fn refresh(self) -> Result<Record, ReadError> {
        let key = &self.own(KEY);
        let stored = self.host.start(Io::ConfigGet { key }).await;
        let foreign = || {
            ReadError::Foreign(format!(
                "the entry `{key}` is not a record of format {FORMAT}; store rules with PUT /.rltbe/rules"
            ))
        };
        let mut record = match stored.map_err(ReadError::Unreachable)? {
            Some(text) => from_json(&text).ok().filter(Record::is_ours).ok_or_else(foreign)?,
            None => Record::default(),
        };
        let state = &mut *self.state();
        let Poller { known, learned_at, .. } = &state.live;
        if record.revision < known.revision && self.host.now().since(*learned_at) < STALE_READS {
            record = known.clone();
        }
        state.adopt(record.clone(), self.host);
        Ok(record)
    }

    pub(crate) async fn store(self, record: Record) -> Result<(), String> {
        let text = &serde_json::to_string(&record).unwrap_or_default();
        self.host.start(Io::ConfigPut { key: &self.own(KEY), text }).await?;
        self.state().adopt(record, self.host);
        Ok(())
    }

    pub(crate) async fn poll(self) {
        if let Err(ReadError::Unreachable(why) | ReadError::Foreign(why)) = self.refresh().await {
            let complaint = format!("RLTBE_CONFIG: {why}");
            if self.state().live.complaint.replace(complaint.clone()).as_ref() != Some(&complaint) {
                self.host.error("live_rules_unreadable", &complaint);
            }
        }
    }
}

impl State {
    fn adopt(&mut self, record: Record, host: &dyn Host) {
        self.live.complaint = None;
        if record == self.live.known {
            return;
        }
        let offered = record
            .rules
            .as_ref()
            .map(|text| self.config.live_edition("live rules", text))
            .transpose();
        self.config.live_refused =
            offered.as_ref().err().inspect(|why| host.error("rules_refused", why)).cloned();
        self.config.live = offered.unwrap_or(self.config.live.take());
        (self.live.known, self.live.learned_at) = (record, host.now());
        self.enforce(host);
    }

    /// What an operator should know is wrong with the configuration.
    pub fn warnings(&self, host: &dyn Host) -> Vec<String> {
        let lack = missing_bindings(self.limiter.rules(), host);
        let all =
            [&self.config.deployed_refused, &self.config.live_refused, &self.live.complaint, &lack];
        all.into_iter().flatten().cloned().collect()
    }
}
