//! An isolate's regular message to the ledger: its counts go out, and overrides come back.
//!
//! Every message is billed, and most requests meet an isolate that has been idle. So one message does it all.

use crate::link::Failure;
use crate::{Hosted, State, overrides};
use rltbe_ledger::protocol::CheckIn;
use rltbe_ledger::totals::CheckSecret;
use rltbe_limiter::{Span, Time};

const APART: Span = Span::secs(8.0);

pub const NEW_SECRET: &str = "RLTBE_SECRET is not the one under which quotas are counted, so their requests get a 503. Put the earlier secret back, or POST /.rltbe/usage/restart to start every quota afresh.";

#[derive(Default)]
pub struct Schedule {
    next: Time,
    /// Until when a job is waiting to send what has been counted since the last.
    planned_until: Time,
    /// Counts the check-ins that have begun.
    begun: u64,
}

/// A check-in that a job is to make, unless another has begun since.
pub struct Planned(u64);

impl Schedule {
    /// If a job is to be started now, how long it waits first.
    pub fn plan(&mut self, has_counts: bool, now: Time) -> Option<(Span, Planned)> {
        let wait = if now >= self.next {
            self.next = now + APART;
            self.planned_until = Time::ZERO;
            self.begun += 1;
            Span::ZERO
        } else if has_counts && now >= self.planned_until {
            self.planned_until = self.next;
            self.next - now
        } else {
            return None;
        };
        Some((wait, Planned(self.begun)))
    }

    /// Whether the job is still wanted.
    pub fn begin(&mut self, Planned(begun): Planned, has_waited: bool, now: Time) -> bool {
        if has_waited && begun != self.begun {
            return false;
        }
        self.next = now + APART;
        // A host that cannot wait has had its check-in for this stretch.
        if has_waited {
            self.planned_until = Time::ZERO;
        }
        true
    }
}

impl Hosted<'_> {
    /// While this fails, an isolate keeps its counts, and the overrides that it has.
    pub(crate) async fn check_in(self) {
        let poll = overrides::lacking(self.host)
            .is_none()
            .then(|| self.state().limiter.overrides.begin_poll(self.host.now()));
        let (counts, has_more) = {
            let State { telemetry, limiter, .. } = &mut *self.state();
            telemetry.counts_for_ledger(limiter, self.host.now())
        };
        let last_batch = counts.batches.last().map(|batch| batch.number);
        let secret = self.secret_check(false);
        let message =
            CheckIn { counts, overrides: poll.as_ref().map(|poll| poll.question), secret };
        let Ok(news) = self.tell(message).await else { return };

        self.state().telemetry.confirm(last_batch, news.stored, self.host.now());
        if let Some((check, is_right)) = secret.zip(news.is_secret_right) {
            self.hear_of_secret(check, is_right);
        }
        if let Some((poll, changes)) = poll.zip(news.overrides) {
            self.finish_poll(poll, changes).await;
        }
        if !news.unspread.is_empty() {
            // A failure leaves them for the next isolate.
            let _ = self.spread(news.unspread, None).await;
        }
        if let Some(undo) = news.undo {
            self.undo(undo).await;
        }
        if has_more {
            Box::pin(self.check_in()).await;
        }
    }

    /// `None` if no quota depends on the secret.
    fn secret_check(self, is_meant: bool) -> Option<CheckSecret> {
        let limiter = &self.state().limiter;
        let fingerprint = limiter.secret_fingerprint()?;
        (is_meant || limiter.rules().has_quota()).then_some(CheckSecret { fingerprint, is_meant })
    }

    /// Asks whether quotas are counted under this secret, or says that they are to be.
    pub(crate) async fn check_secret(self, is_meant: bool) -> Result<(), Failure> {
        let check = self.secret_check(is_meant).ok_or(Failure::NotBound)?;
        self.hear_of_secret(check, self.tell(check).await?);
        Ok(())
    }

    fn hear_of_secret(self, check: CheckSecret, is_right: bool) {
        let limiter = &mut self.state().limiter;
        let is_current = limiter.secret_fingerprint() == Some(check.fingerprint);
        if is_current && limiter.note_secret(is_right, self.host.now()) && !is_right {
            self.host.error("secret_changed", NEW_SECRET);
        }
    }
}
