//! The records of live rules in KV: the current one, and the ten before it.

use crate::config::Edition;
use crate::{CONFIG, Hosted, Io, IoError, hurried};
use rltbe_limiter::Span;
use rltbe_limiter::rules::from_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The key of the current record.
pub const KEY: &str = "rules";
const FORMAT: u32 = 1;
/// How many revisions are kept besides the current one, each under a key of its own.
pub const REVISIONS: u64 = 10;
/// KV takes one write a second for each key, and refuses those that come sooner.
const WRITES_APART: Span = Span::millis(1100.0);
const WRITE_TRIES: usize = 3;

/// What is stored. The texts are rules files as they were sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    pub revision: u64,
    /// `None`: the deployed rules are in force.
    pub rules: Option<String>,
    previous: Option<String>,
    /// Identifies the rules that were deployed when these were chosen.
    pub deployed: Option<String>,
    /// When it was stored, in milliseconds since 1970, and by what: `put`, `rollback`, `guard` and so on.
    pub at: Option<f64>,
    pub action: Option<String>,
    /// The revision that it puts back. The next rollback goes on from there.
    restores: Option<u64>,
    /// Its rule `default` came from an earlier `POST deploy`.
    #[serde(default)]
    keeps_hurried_limit: bool,
    /// What the fallback must know of `rules`. It reads this itself while the Wasm cannot run.
    pub fallback: Option<String>,
}

pub enum ReadError {
    Unreachable(String),
    /// The entry is no record at all.
    Damaged(String),
    /// A later release wrote the entry.
    Later(String),
}

impl Record {
    pub fn read(key: &str, text: &str) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let damaged = || {
            ReadError::Damaged(format!(
                "the entry `{key}` is not a record of format {FORMAT}; store rules with PUT /.rltbe/rules"
            ))
        };
        match from_json(text) {
            Ok(Head { format: FORMAT }) => from_json(text).map_err(|_| damaged()),
            Ok(Head { format }) if format > FORMAT => Err(ReadError::Later(format!(
                "the entry `{key}` has format {format}, from a later release of R-LTBE, and is left as it is"
            ))),
            _ => Err(damaged()),
        }
    }

    /// The revision that its guard undid by storing this one.
    pub fn undoes(&self) -> Option<u64> {
        self.revision.checked_sub(1).filter(|_| self.action.as_deref() == Some("guard"))
    }

    /// The rule that `POST deploy` added, if these rules have one.
    pub fn hurried_limit(&self) -> Option<Value> {
        let has_one = self.keeps_hurried_limit || self.action.as_deref() == Some("deploy");
        hurried::find(self.rules.as_ref().filter(|_| has_one)?)
    }

    /// A record of other rules, to be stored after this one.
    pub fn changed_to(&self, rules: Option<String>) -> Self {
        let is_kept = |limit| rules.as_deref().and_then(hurried::find) == Some(limit);
        let keeps_hurried_limit = self.hurried_limit().is_some_and(is_kept);
        Self { rules, keeps_hurried_limit, ..Self::default() }
    }

    /// A record that puts this one back. If other rules have been deployed since, they still win.
    pub fn restored(self) -> Self {
        let keeps_hurried_limit = self.hurried_limit().is_some();
        Self { restores: Some(self.origin()), keeps_hurried_limit, ..self }
    }

    /// The revision in which its rules were first stored.
    fn origin(&self) -> u64 {
        self.restores.unwrap_or(self.revision)
    }

    /// The revision to which a rollback goes.
    pub fn step_back(&self) -> Option<u64> {
        self.origin().checked_sub(1)
    }
}

impl Hosted<'_> {
    fn archive_key(self, revision: u64) -> String {
        self.own(&format!("revision-{}", revision % REVISIONS))
    }

    /// Puts `last` in the archive, and `next` in its place.
    pub(crate) async fn store(
        self,
        last: Record,
        next: Record,
        action: &str,
    ) -> Result<u64, IoError> {
        let deployed = || self.state().config.deployed.as_ref().map(Edition::identity);
        let was_in_force = !self.state().config.has_superseded_live();
        let next = Record {
            format: FORMAT,
            revision: last.revision.saturating_add(1),
            previous: last.rules.clone().filter(|_| was_in_force),
            deployed: next.deployed.or_else(deployed),
            at: Some(self.host.now().as_millis()),
            action: Some(action.to_owned()),
            ..next
        };
        let archived = Record { format: FORMAT, previous: None, ..last };
        for (key, record) in
            [(self.archive_key(archived.revision), &archived), (self.own(KEY), &next)]
        {
            self.write(&key, record).await?;
        }
        let revision = next.revision;
        self.state().adopt(next, None, self.host);
        Ok(revision)
    }

    pub(crate) async fn store_again(self, record: &Record) -> Result<(), IoError> {
        self.write(&self.own(KEY), record).await
    }

    async fn write(self, key: &str, record: &Record) -> Result<(), IoError> {
        let text = &serde_json::to_string(record).unwrap_or_default();
        let put = Io::KvPut { binding: CONFIG, key, text };
        for _ in 1..WRITE_TRIES {
            match self.host.start(put).await {
                Err(IoError::Failed(_)) => self.host.sleep(WRITES_APART).await,
                outcome => return outcome.map(drop),
            }
        }
        self.host.start(put).await.map(drop)
    }

    /// An earlier record, if it is still kept.
    pub(crate) async fn revision(
        self,
        current: &Record,
        wanted: u64,
    ) -> Result<Option<Record>, IoError> {
        if wanted >= current.revision {
            return Ok((wanted == current.revision).then(|| current.clone()));
        }
        if wanted == 0 {
            return Ok(Some(Record::default()));
        }
        let key = &self.archive_key(wanted);
        let stored = self.host.start(Io::config_get(key)).await?;
        let archived = stored.and_then(|text| Record::read(key, &text).ok());
        // The archive may not show the latest of them here yet.
        let latest =
            || Record { revision: wanted, rules: current.previous.clone(), ..Record::default() };
        let is_latest = wanted + 1 == current.revision;
        Ok(archived.filter(|record| record.revision == wanted).or_else(|| is_latest.then(latest)))
    }
}
