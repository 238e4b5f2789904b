//! Live rules: one KV entry, which an isolate reads before its first request, and then now and again
//! after a response.

use crate::host::Pauses;
use crate::needs::missing_bindings;
use crate::revisions::{KEY, ReadError, Record};
use crate::{Host, Hosted, Io, State, Store, routes};
use rltbe_limiter::rules::{Rules, Secret};
use rltbe_limiter::{Span, Time};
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

#[derive(Clone, Copy, Default, PartialEq)]
enum FirstRead {
    #[default]
    Due,
    UnderWay {
        until: Time,
    },
    Over,
}

#[derive(Default)]
pub struct Poller {
    first_read: FirstRead,
    has_heard: bool,
    last_poll: Option<Time>,
    pub known: Record,
    learned_at: Time,
    /// The hash of the entry that `known` was read from, so that it is not parsed again.
    entry: Option<u64>,
    complaint: Option<String>,
}

impl Poller {
    pub fn poll_is_due(&mut self, now: Time) -> bool {
        let interval = if self.has_heard { POLL } else { EAGER_POLL };
        let due = self.last_poll.is_none_or(|last| now >= last + interval);
        if due {
            self.last_poll = Some(now);
        }
        due
    }
}

impl Hosted<'_> {
    #[inline]
    pub(crate) async fn await_live_rules(self) {
        if self.state().live.first_read != FirstRead::Over {
            Box::pin(self.await_first_read()).await;
        }
    }

    async fn await_first_read(self) {
        let mut pauses = Pauses::default();
        loop {
            let (first_read, now) = (self.state().live.first_read, self.host.now());
            match first_read {
                FirstRead::Due
                    if self.host.has(Store::Config) && self.state().config.deployed.is_some() =>
                {
                    let until = now + LONGEST_FIRST_READ;
                    self.state().live.first_read = FirstRead::UnderWay { until };
                    if self.poll_within(LONGEST_FIRST_READ).await {
                        self.state().live.last_poll = Some(now);
                    }
                    break;
                }
                FirstRead::UnderWay { until } if now < until => pauses.next(self.host).await,
                _ => break,
            }
        }
        self.state().live.first_read = FirstRead::Over;
    }

    /// Whether the store was read in that time.
    async fn poll_within(self, span: Span) -> bool {
        let (mut read, mut alarm) = (pin!(self.read_store_firmly()), pin!(self.host.sleep(span)));
        poll_fn(|context| match read.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(outcome.is_ok()),
            Poll::Pending => alarm.as_mut().poll(context).map(|()| false),
        })
        .await
    }

    async fn read_store_firmly(self) -> Result<(), ReadError> {
        for _ in 1..FIRST_READ_TRIES {
            match self.read_store().await {
                Err(ReadError::Unreachable(_)) => self.host.sleep(BETWEEN_TRIES).await,
                outcome => return outcome,
            }
        }
        self.read_store().await
    }

    /// Reads the store and puts what it holds in force, unless this isolate has seen something newer.
    pub(crate) async fn refresh(self) -> Result<Record, ReadError> {
        self.read_store().await?;
        Ok(self.state().live.known.clone())
    }

    async fn read_store(self) -> Result<(), ReadError> {
        let key = &self.own(KEY);
        let stored = self.host.start(Io::config_get(key)).await;
        let stored = stored.map_err(|why| ReadError::Unreachable(why.to_string()))?;
        let entry = stored.as_ref().map(|text| Secret::new(&[]).hash(0, text.as_bytes()));
        let state = &mut *self.state();
        state.live.has_heard = true;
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
        state.live.first_read = FirstRead::Over;
        Ok(())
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
    pub(crate) fn adopt(&mut self, record: Record, entry: Option<u64>, host: &dyn Host) {
        self.live.complaint = None;
        self.live.entry = entry;
        if record == self.live.known {
            return;
        }
        let offered = record
            .rules
            .as_ref()
            .map(|text| self.config.live_edition("live rules", text, host))
            .transpose();
        self.config.live_refused =
            offered.as_ref().err().inspect(|why| host.error("rules_refused", why)).cloned();
        let is_new = self.config.lacks_live || self.live.first_read != FirstRead::Over;
        let may_be_strict = |text| Rules::strict_ids(text).is_none_or(|ids| !ids.is_empty());
        self.config.lacks_live =
            is_new && offered.is_err() && record.rules.as_deref().is_some_and(may_be_strict);
        self.config.live = offered.unwrap_or(self.config.live.take());
        (self.live.known, self.live.learned_at) = (record, host.now());
        self.choose_rules(host);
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
            &self.config.masked,
            &undone,
        ];
        all.into_iter().flatten().cloned().chain(routes::short_tokens(host)).collect()
    }
}
