//! Live rules: one KV entry, which an isolate reads before its first request, and then now and again
//! after a response. The ten records before it are kept too.

use super::record::{KEY, archive_key};
use super::{Config, Edition, ReadError, Record, name_for};
use crate::host::Pauses;
use crate::{CONFIG, Host, Io, IoError, Store};
use rltbe_limiter::rules::Secret;
use rltbe_limiter::{Schedule, Span, Time};
use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

const POLL: Span = Span::secs(10.0);
/// How long KV may go on serving what an entry used to be.
const STALE_READS: Span = Span::secs(90.0);
/// For how long a new isolate holds its requests back. After that the deployed rules judge them.
const LONGEST_FIRST_READ: Span = Span::SECOND;
const FIRST_READ_TRIES: usize = 3;
const BETWEEN_TRIES: Span = Span::millis(100.0);
/// How often an isolate polls until the store has answered once.
const EAGER_POLL: Span = Span::SECOND;
/// KV takes one write a second for each key, and refuses those that come sooner.
const WRITES_APART: Span = Span::millis(1100.0);
const WRITE_TRIES: usize = 3;

#[derive(Clone, Copy, Default, PartialEq)]
enum FirstRead {
    #[default]
    Due,
    UnderWay {
        until: Time,
    },
    Over,
}

/// When the store is read, and what came of the last time.
#[derive(Default)]
pub(super) struct Poller {
    first_read: FirstRead,
    has_answered: bool,
    polls: Schedule,
    /// When the record that the isolate has first came.
    learned_at: Time,
    /// The hash of the entry that it was read from, so that the same is not parsed again.
    entry: Option<u64>,
    pub complaint: Option<String>,
}

impl Poller {
    pub fn take_turn(&mut self, now: Time) -> bool {
        self.polls.take_turn(if self.has_answered { POLL } else { EAGER_POLL }, now)
    }

    pub fn is_first_read(&self) -> bool {
        self.first_read != FirstRead::Over
    }

    /// The next poll need not be eager, even if it was planned so.
    fn note_answer(&mut self) {
        if !self.has_answered {
            self.has_answered = true;
            self.polls.set(self.polls.next() + (POLL - EAGER_POLL));
        }
    }
}

/// Whoever goes by the rules. It is called each time that [`Config`] may have chosen others.
pub trait Enforcer {
    fn enforce(&self, host: &dyn Host);
}

#[derive(Clone, Copy)]
pub struct LiveRules<'a> {
    config: &'a RefCell<Config>,
    enforcer: &'a dyn Enforcer,
    host: &'a dyn Host,
}

/// Reading.
impl<'a> LiveRules<'a> {
    pub fn new(
        config: &'a RefCell<Config>,
        enforcer: &'a dyn Enforcer,
        host: &'a dyn Host,
    ) -> Self {
        Self { config, enforcer, host }
    }

    fn poller(self) -> RefMut<'a, Poller> {
        RefMut::map(self.config.borrow_mut(), |config| &mut config.live.poller)
    }

    /// This limiter's name for a key of the store.
    fn own(self, key: &str) -> String {
        let config = self.config.borrow();
        config.deployed.as_ref().map_or(key.to_owned(), |edition| name_for(key, &edition.rules))
    }

    /// Whether requests must wait for the store to be read.
    #[inline]
    pub fn awaits_first_read(self) -> bool {
        let first_read = self.poller().first_read;
        if first_read == FirstRead::Due && !self.has_store() {
            self.poller().first_read = FirstRead::Over;
            return false;
        }
        first_read != FirstRead::Over
    }

    fn has_store(self) -> bool {
        self.host.has(Store::Config) && self.config.borrow().deployed.is_some()
    }

    pub async fn await_first_read(self) {
        if self.awaits_first_read() {
            Box::pin(self.read_first()).await;
        }
    }

    /// The first request reads, and the others wait for it.
    async fn read_first(self) {
        let mut pauses = Pauses::default();
        loop {
            let now = self.host.now();
            let first_read = self.poller().first_read;
            match first_read {
                FirstRead::Due => {
                    self.poller().first_read =
                        FirstRead::UnderWay { until: now + LONGEST_FIRST_READ };
                    if self.read_within(LONGEST_FIRST_READ).await {
                        self.poller().polls.set(now + POLL);
                    }
                    break;
                }
                FirstRead::UnderWay { until } if now < until => pauses.next(self.host).await,
                _ => break,
            }
        }
        self.poller().first_read = FirstRead::Over;
    }

    /// Whether the store was read in that time.
    async fn read_within(self, span: Span) -> bool {
        let mut read = pin!(self.read_with_retries());
        let mut alarm = pin!(self.host.sleep(span));
        poll_fn(|context| match read.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(outcome.is_ok()),
            Poll::Pending => alarm.as_mut().poll(context).map(|()| false),
        })
        .await
    }

    async fn read_with_retries(self) -> Result<(), ReadError> {
        for _ in 1..FIRST_READ_TRIES {
            match self.read().await {
                Err(ReadError::Unreachable(_)) => self.host.sleep(BETWEEN_TRIES).await,
                outcome => return outcome,
            }
        }
        self.read().await
    }

    /// Reads the store, and logs a failure once.
    pub async fn poll(self) {
        let Err(why) = self.read().await else { return };
        let complaint = format!("RLTBE_CONFIG: {why}");
        let mut poller = self.poller();
        if poller.complaint.as_ref() != Some(&complaint) {
            self.host.error("live_rules_unreadable", &complaint);
            poller.complaint = Some(complaint);
        }
    }

    /// Reads the store, and gives the newest record that this isolate has seen.
    pub async fn refresh(self) -> Result<Record, ReadError> {
        self.read().await?;
        Ok(self.config.borrow().record().clone())
    }

    /// Puts what the store holds in force, unless this isolate has seen something newer.
    async fn read(self) -> Result<(), ReadError> {
        let key = &self.own(KEY);
        let stored = self.host.start(Io::config_get(key)).await?;
        let entry = stored.as_ref().map(|text| Secret::new(&[]).hash(0, text.as_bytes()));
        self.poller().note_answer();
        if entry.is_some() && entry == self.poller().entry {
            self.poller().complaint = None;
            return Ok(());
        }
        let record = stored.map(|text| Record::read(key, &text)).transpose()?.unwrap_or_default();
        let is_older = record.revision < self.config.borrow().record().revision;
        if is_older && self.host.now().since(self.poller().learned_at) < STALE_READS {
            self.poller().complaint = None;
        } else {
            self.adopt(record, entry);
        }
        self.poller().first_read = FirstRead::Over;
        Ok(())
    }

    fn adopt(self, record: Record, entry: Option<u64>) {
        self.poller().complaint = None;
        self.poller().entry = entry;
        if record != *self.config.borrow().record() {
            self.poller().learned_at = self.host.now();
            self.config.borrow_mut().adopt(record, self.host);
            self.enforcer.enforce(self.host);
        }
    }

    /// An earlier record, if it is still kept.
    pub async fn revision(self, current: &Record, wanted: u64) -> Result<Option<Record>, IoError> {
        if wanted >= current.revision {
            return Ok((wanted == current.revision).then(|| current.clone()));
        }
        if wanted == 0 {
            return Ok(Some(Record::default()));
        }
        let key = &self.own(&archive_key(wanted));
        let stored = self.host.start(Io::config_get(key)).await?;
        let archived = stored.and_then(|text| Record::read(key, &text).ok());
        Ok(match archived.filter(|record| record.revision == wanted) {
            // The archive may not show the latest of them here yet.
            None if wanted + 1 == current.revision => Some(current.predecessor()),
            archived => archived,
        })
    }
}

/// Writing.
impl LiveRules<'_> {
    /// Puts `last` in the archive, and `next` in its place. Gives the new revision.
    pub async fn store(self, last: Record, mut next: Record, action: &str) -> Result<u64, IoError> {
        {
            let config = self.config.borrow();
            next.follow(&last, !config.has_superseded_live());
            next.deployed =
                next.deployed.or_else(|| config.deployed.as_ref().map(Edition::identity));
        }
        next.at = Some(self.host.now().as_millis());
        next.action = Some(action.to_owned());
        self.write(&archive_key(last.revision), &last.archived()).await?;
        self.write(KEY, &next).await?;
        let revision = next.revision;
        self.adopt(next, None);
        Ok(revision)
    }

    pub async fn store_again(self, record: &Record) -> Result<(), IoError> {
        self.write(KEY, record).await
    }

    async fn write(self, key: &str, record: &Record) -> Result<(), IoError> {
        let text = &serde_json::to_string(record).unwrap_or_default();
        let put = Io::KvPut { binding: CONFIG, key: &self.own(key), text };
        for _ in 1..WRITE_TRIES {
            match self.host.start(put).await {
                Err(IoError::Failed(_)) => self.host.sleep(WRITES_APART).await,
                outcome => return outcome.map(drop),
            }
        }
        self.host.start(put).await.map(drop)
    }
}
