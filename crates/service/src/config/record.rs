//! The records of live rules in KV: the current one, and the ten before it.

use super::hurried;
use crate::IoError;
use rltbe_limiter::rules::from_json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The key of the current record.
pub const KEY: &str = "rules";
const FORMAT: u32 = 1;
/// How many revisions are kept besides the current one, each under a key of its own.
pub const REVISIONS: u64 = 10;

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
    /// Why, in the words of whoever stored it.
    pub note: Option<String>,
    /// The revision that it puts back. The next rollback goes on from there.
    restores: Option<u64>,
    /// Its rule `default` came from an earlier `POST deploy`.
    #[serde(default)]
    keeps_hurried_limit: bool,
    /// What the fallback must know of `rules`. It reads this itself while the Wasm cannot run.
    pub fallback: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Unreachable(#[from] IoError),
    #[error(
        "the entry `{key}` is not a record of format {FORMAT}; store rules with PUT /.rltbe/rules"
    )]
    Damaged { key: String },
    #[error(
        "the entry `{key}` has format {format}, from a later release of R-LTBE, and is left as it is"
    )]
    Later { key: String, format: u32 },
}

impl Record {
    pub fn read(key: &str, text: &str) -> Result<Self, ReadError> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let damaged = || ReadError::Damaged { key: key.to_owned() };
        match from_json(text) {
            Ok(Head { format: FORMAT }) => from_json(text).map_err(|_| damaged()),
            Ok(Head { format }) if format > FORMAT => {
                Err(ReadError::Later { key: key.to_owned(), format })
            }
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
        Self { restores: Some(self.origin()), keeps_hurried_limit, note: None, ..self }
    }

    /// The revision in which its rules were first stored.
    fn origin(&self) -> u64 {
        self.restores.unwrap_or(self.revision)
    }

    /// The revision to which a rollback goes.
    pub fn step_back(&self) -> Option<u64> {
        self.origin().checked_sub(1)
    }

    /// Makes this the record after `last`.
    pub fn follow(&mut self, last: &Self, was_in_force: bool) {
        self.format = FORMAT;
        self.revision = last.revision.saturating_add(1);
        self.previous = last.rules.clone().filter(|_| was_in_force);
    }

    /// As much of the record before it as this one holds.
    pub fn predecessor(&self) -> Self {
        let revision = self.revision.saturating_sub(1);
        Self { revision, rules: self.previous.clone(), ..Self::default() }
    }

    /// As it is kept once it is no longer the current one.
    pub fn archived(self) -> Self {
        Self { format: FORMAT, previous: None, ..self }
    }
}

pub fn archive_key(revision: u64) -> String {
    format!("revision-{}", revision % REVISIONS)
}
