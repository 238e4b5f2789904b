//! Live rules: one KV entry, which every isolate looks at now and then, after a response.

use crate::config::{Edition, missing_bindings};
use crate::{Host, Hosted, Io, State, TIMED_OUT};
use rltbe_limiter::rules::{Secret, from_json};
use rltbe_limiter::{Span, Time};
use serde::{Deserialize, Serialize};

const KEY: &str = "rules";
const FORMAT: u32 = 1;
/// How many revisions are kept besides the current one, each under a key of its own.
pub const REVISIONS: u64 = 10;
const POLL: Span = Span::secs(10.0);
/// How long KV may go on serving what an entry used to be.
const STALE_READS: Span = Span::secs(90.0);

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
    pub previous: Option<String>,
    /// The fingerprint of the rules that were deployed when this was stored.
    deployed: Option<String>,
    /// When it was stored, in milliseconds since 1970, and by what: `put`, `rollback`, `guard` and so on.
    pub at: Option<f64>,
    pub action: Option<String>,
}

#[derive(Default)]
pub struct Poller {
    next_poll: Time,
    pub known: Record,
    learned_at: Time,
    /// The hash of the entry that `known` was read from, so that it is not parsed again.
    entry: Option<u64>,
    complaint: Option<String>,
}

pub enum ReadError {
    Unreachable(String),
    /// The entry is no record at all.
    Damaged(String),
    /// A later release wrote the entry.
    Later(String),
}

impl Record {
    fn read(key: &str, text: &str) -> Result<Self, ReadError> {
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

    fn followed_by(&self, rules: Option<String>) -> Self {
        Self {
            format: FORMAT,
            revision: self.revision.saturating_add(1),
            rules,
            previous: self.rules.clone(),
            ..Self::default()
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
        self.read_store().await?;
        Ok(self.state().live.known.clone())
    }

    async fn read_store(self) -> Result<(), ReadError> {
        let key = &self.own(KEY);
        let stored = self.host.start(Io::ConfigGet { key }).await;
        let stored = stored.map_err(ReadError::Unreachable)?;
        let entry = stored.as_ref().map(|text| Secret::new(&[]).hash(0, text.as_bytes()));
        let state = &mut *self.state();
        if entry.is_some() && entry == state.live.entry {
            state.live.complaint = None;
            return Ok(());
        }
        let record = stored.map(|text| Record::read(key, &text)).transpose()?.unwrap_or_default();
        let Poller { known, learned_at, .. } = &state.live;
        if record.revision < known.revision && self.host.now().since(*learned_at) < STALE_READS {
            state.live.complaint = None;
        } else {
            state.adopt(record, entry, self.host);
        }
        Ok(())
    }

    fn archive_key(self, revision: u64) -> String {
        self.own(&format!("revision-{}", revision % REVISIONS))
    }

    /// Puts `last` in the archive, and a record of `rules` in its place.
    pub(crate) async fn store(
        self,
        last: Record,
        rules: Option<String>,
        action: &str,
    ) -> Result<u64, String> {
        let deployed = self.state().config.deployed.as_ref().map(Edition::fingerprint);
        let (at, action) = (Some(self.host.now().as_millis()), Some(action.to_owned()));
        let next = Record { deployed, at, action, ..last.followed_by(rules) };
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

    pub(crate) async fn store_again(self, record: &Record) -> Result<(), String> {
        self.write(&self.own(KEY), record).await
    }

    async fn write(self, key: &str, record: &Record) -> Result<(), String> {
        let text = &serde_json::to_string(record).unwrap_or_default();
        for _ in 1..WRITE_TRIES {
            match self.host.start(Io::ConfigPut { key, text }).await {
                Err(why) if !why.contains(TIMED_OUT) => self.host.sleep(WRITES_APART).await,
                outcome => return outcome.map(drop),
            }
        }
        self.host.start(Io::ConfigPut { key, text }).await.map(drop)
    }

    /// Whether storing these rules would change nothing.
    pub(crate) fn is_stored(self, last: &Record, rules: &str) -> bool {
        let deployed = self.state().config.deployed.as_ref().map(Edition::fingerprint);
        last.rules.as_deref() == Some(rules) && last.deployed == deployed
    }

    /// An earlier record, if it is still kept.
    pub(crate) async fn revision(
        self,
        current: &Record,
        wanted: u64,
    ) -> Result<Option<Record>, String> {
        if wanted == current.revision {
            return Ok(Some(current.clone()));
        }
        let key = &self.archive_key(wanted);
        let stored = self.host.start(Io::ConfigGet { key }).await?;
        let record = stored.and_then(|text| Record::read(key, &text).ok());
        Ok(record.filter(|record| record.revision == wanted && wanted < current.revision))
    }

    pub(crate) async fn poll(self) {
        if let Err(ReadError::Unreachable(why) | ReadError::Damaged(why) | ReadError::Later(why)) =
            self.read_store().await
        {
            let complaint = format!("RLTBE_CONFIG: {why}");
            if self.state().live.complaint.replace(complaint.clone()).as_ref() != Some(&complaint) {
                self.host.error("live_rules_unreadable", &complaint);
            }
        }
    }
}

impl State {
    fn adopt(&mut self, record: Record, entry: Option<u64>, host: &dyn Host) {
        self.live.complaint = None;
        self.live.entry = entry;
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
        self.masked().inspect(|why| host.error("deployed_rules_masked", why));
    }

    /// Says so if other rules have been deployed since the live ones were stored.
    pub fn masked(&self) -> Option<String> {
        let (deployed, live) = (self.config.deployed.as_ref()?, self.config.live.as_ref()?);
        let is_masked =
            deployed.text != live.text && self.live.known.deployed != Some(deployed.fingerprint());
        is_masked.then(|| "The deployed rules are not in force: live rules that were stored before this deploy mask them. DELETE /.rltbe/rules puts them in force.".to_owned())
    }

    /// What an operator should know is wrong with the configuration.
    pub fn warnings(&self, host: &dyn Host) -> Vec<String> {
        let lack = missing_bindings(self.limiter.rules(), host);
        let undone = self.live.known.undoes().map(|revision| {
            format!(
                "Revision {revision} of the rules refused too much, and its guard has undone it."
            )
        });
        let all = [
            &self.config.deployed_refused,
            &self.config.live_refused,
            &self.live.complaint,
            &lack,
            &self.masked(),
            &undone,
        ];
        all.into_iter().flatten().cloned().collect()
    }
}
