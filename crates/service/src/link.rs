//! Carries messages to the ledger, here or at another host, and sees the isolate's own calls through.

use crate::{Edit, Edits, Fetch, Host, Hosted, Io, IoError, Pending, Response, State, Store};
use rltbe_ledger::calls::{Answer, Call, Calls};
use rltbe_ledger::hex;
use rltbe_ledger::protocol::{self, Exchange, Message, PROTOCOL, Unread};
use rltbe_limiter::rules::OWN_ROUTES;
use rltbe_limiter::{Asked, ledger::Delivery};
use rltbe_limiter::{Span, Time};

/// The name of the object that keeps the fleet's counters. The others are `keys-0` and onward.
pub(crate) const TOTALS: &str = "totals";

/// For this long, a ledger that speaks another protocol is taken to be in the middle of a deploy.
const DEPLOY: Span = Span::secs(600.0);
/// A clock that is further than this from the ledger's is reported.
pub(crate) const NOTABLE_SKEW: Span = Span::secs(5.0);
/// A Worker's jobs are ended 30 seconds after their request, and it may make only so many calls.
const LONGEST_JOB: Span = Span::secs(25.0);
const MESSAGES_IN_A_JOB: usize = 6;
const PAUSE_AFTER_FAILURE: Span = Span::millis(250.0);
/// An object that restarts fails the calls that it has in hand, and takes the next.
const PAUSES_BEFORE_REPEATS: [Span; 2] = [Span::millis(25.0), Span::millis(250.0)];
const LARGEST_ANSWER: usize = 64 * 1024 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("The ledger needs the bindings RLTBE_LEDGER and RLTBE_SECRET.")]
    NotBound,
    #[error("{0}.")]
    Untrusted(String),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(
        "The ledger speaks protocol {0}, and this host speaks {PROTOCOL}. Hosts that share a ledger must upgrade together."
    )]
    OtherProtocol(u32),
    #[error("The ledger's answer cannot be read.")]
    Malformed,
}

#[derive(Default)]
pub(crate) struct Link {
    /// Since when the ledger has spoken another protocol.
    mismatch_since: Option<Time>,
    has_told_of_skew: bool,
}

pub(crate) fn shard_name(shard: usize) -> String {
    format!("keys-{shard}")
}

pub(crate) fn skew_in_words(secs: f64) -> String {
    format!(
        "A host's clock is {secs:.0} seconds from the ledger's. Quotas and overrides go by the ledger's, but the times in that host's headers and log are wrong. Set its clock."
    )
}

impl From<Unread> for Failure {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::OtherProtocol(number) => Self::OtherProtocol(number),
            Unread::Malformed => Self::Malformed,
        }
    }
}

impl State {
    fn note_reply(&mut self, ledger_time: Time, sent: Time, host: &dyn Host) {
        let now = host.now();
        self.link.mismatch_since = None;
        self.limiter.link_mut().note_time(ledger_time, sent, now);
        let skew = (self.limiter.link().ledger_time(now) - now).as_secs().abs();
        let is_notable = skew > NOTABLE_SKEW.as_secs();
        if is_notable && !self.link.has_told_of_skew {
            host.error("clock_skew", &skew_in_words(skew));
        }
        self.link.has_told_of_skew = is_notable;
    }

    /// Tells the limiter of the failures that are not an ordinary outage.
    fn note_shard(&mut self, shard: usize, failure: Option<&Failure>, now: Time) {
        let is_mismatch = matches!(failure, Some(Failure::OtherProtocol(_)));
        let since = self.link.mismatch_since.filter(|_| is_mismatch);
        self.limiter
            .link_mut()
            .note_upgrade(shard, since.map_or(Time::ZERO, |since| since + DEPLOY));
        if let Some(Failure::Io(IoError::Overloaded)) = failure {
            self.limiter.link_mut().note_overload(shard, now);
        }
    }

    fn note_failure(&mut self, failure: &Failure, host: &dyn Host) {
        if let Failure::OtherProtocol(_) = failure {
            if self.link.mismatch_since.is_none() {
                host.info("ledger_upgrading", &[("message", &failure.to_string())]);
            }
            if host.now().since(*self.link.mismatch_since.get_or_insert(host.now())) < DEPLOY {
                return;
            }
        }
        self.telemetry.fresh.ledger_errors += 1;
        self.complain("ledger_error", &failure.to_string(), host);
    }
}

impl<'a> Hosted<'a> {
    /// Starts the exchange at once, so that several can be under way before the first is awaited.
    pub(crate) fn send<M: Exchange>(
        self,
        object: &str,
        message: M,
    ) -> impl Future<Output = Result<M::Reply, Failure>> + use<'a, M> {
        let sent = self.host.now();
        let pending = self.carry(object, &message.into());
        async move {
            let text = reply_text(pending).await;
            match text.and_then(|text| Ok(protocol::read_reply::<M>(&text)?)) {
                Ok((reply, ledger_time)) => {
                    self.state().note_reply(ledger_time, sent, self.host);
                    Ok(reply)
                }
                Err(failure) => {
                    self.state().note_failure(&failure, self.host);
                    Err(failure)
                }
            }
        }
    }

    /// Sends a message to the object that keeps this limiter's totals and overrides.
    pub(crate) fn tell<M: Exchange>(
        self,
        message: M,
    ) -> impl Future<Output = Result<M::Reply, Failure>> + use<'a, M> {
        self.send(&self.own(TOTALS), message)
    }

    fn carry(self, object: &str, message: &Message) -> Result<Pending, Failure> {
        if matches!(message, Message::Calls(_)) {
            self.host.text("RLTBE_SECRET").ok_or(Failure::NotBound)?;
        }
        let message = &protocol::write_message(message);
        if self.host.has(Store::Ledger) {
            return Ok(self.host.start(Io::Ledger { object, message }));
        }
        let base = self.host.text("RLTBE_LEDGER_URL").ok_or(Failure::NotBound)?;
        self.host.trust_url("RLTBE_LEDGER_URL", &base).map_err(Failure::Untrusted)?;
        let mut headers = Edits::default();
        let token = self.host.text("RLTBE_LEDGER_TOKEN").unwrap_or_default();
        headers.push(Edit::Set, "authorization", &format!("Bearer {token}"));
        headers.push(Edit::Set, "rltbe-object", object);
        headers.push(Edit::Set, "rltbe-fingerprint", &self.fingerprint());
        let base = base.split(OWN_ROUTES).next().unwrap_or_default().trim_end_matches('/');
        let url = &format!("{base}{OWN_ROUTES}ledger");
        let post = Fetch::post(url, &headers, message, LARGEST_ANSWER);
        let response = self.host.fetch(Fetch { deadline: rltbe_ledger::TIMEOUT, ..post });
        Ok(Box::pin(async { answer_in(response.await?) }))
    }

    /// Hosts that share a ledger must hash keys alike, and this shows whether they do.
    pub(crate) fn fingerprint(self) -> String {
        hex(self.state().limiter.secret_fingerprint().unwrap_or(0))
    }

    /// Makes calls that a request waits for, all at once.
    pub(crate) async fn ask_ledger(self, calls: Vec<Call>) -> Vec<Asked> {
        let start = |call: Call| {
            let message = self.state().limiter.link().message(call.shard(), vec![call.clone()]);
            let pending = self.send_calls(call.shard(), message);
            (call, pending)
        };
        let mut asked = Vec::new();
        for (call, pending) in calls.into_iter().map(start).collect::<Vec<_>>() {
            let answer = pending.await.and_then(|mut answers| answers.pop());
            asked.push(Asked { call, answer });
        }
        asked
    }

    /// Starts at once, and repeats a message that fails quickly. The ledger counts each call only once.
    fn send_calls(
        self,
        shard: usize,
        message: Calls,
    ) -> impl Future<Output = Option<Vec<Answer>>> + use<'a> {
        let name = shard_name(shard);
        let first = self.send(&name, message.clone());
        async move {
            let mut result = first.await;
            for pause in PAUSES_BEFORE_REPEATS {
                let is_down = self.state().limiter.link().is_shard_down(shard);
                if matches!(result, Err(Failure::Io(IoError::Failed(_)))) && !is_down {
                    self.host.sleep(pause).await;
                    result = self.send(&name, message.clone()).await;
                }
            }
            self.state().note_shard(shard, result.as_ref().err(), self.host.now());
            result.ok()
        }
    }

    /// True if it was answered.
    async fn deliver(self, delivery: Delivery) -> bool {
        let answers = self.send_calls(delivery.shard, delivery.message.clone()).await;
        let is_answered = answers.is_some();
        self.state().limiter.delivered(delivery, answers, self.host.now());
        is_answered
    }

    fn next_delivery(self, shard: usize) -> Option<Delivery> {
        self.state().limiter.link_mut().next_delivery(shard, self.host.now())
    }

    /// Sends a shard what is due, starting with `first`. No further request may come to this isolate, so
    /// the job stays to try again, for as long as a job can.
    pub(crate) async fn see_through(self, shard: usize, mut first: Option<Delivery>, waited: Span) {
        let deadline = self.host.now() + LONGEST_JOB - waited;
        for _ in 0..MESSAGES_IN_A_JOB {
            if let Some(delivery) = first.take().or_else(|| self.next_delivery(shard)) {
                if !self.deliver(delivery).await {
                    self.host.sleep(PAUSE_AFTER_FAILURE).await;
                }
                continue;
            }
            let timer =
                self.state().limiter.link_mut().next_timer(shard, self.host.now(), deadline);
            let Some(timer) = timer else { return };
            self.host.sleep(timer.after).await;
            self.state().limiter.link_mut().ring(&timer, self.host.now());
        }
    }

    /// Sends everything that is due, and ends once it is answered or has failed.
    pub(crate) async fn deliver_all(self) {
        let shards = self.state().limiter.link().busy_shards();
        let due: Vec<_> = shards.filter_map(|shard| self.next_delivery(shard)).collect();
        for first in due {
            let (shard, mut next) = (first.shard, Some(first));
            while let Some(delivery) = next {
                next = self.deliver(delivery).await.then(|| self.next_delivery(shard)).flatten();
            }
        }
    }
}

/// By when a timer that is set now must ring.
pub(crate) fn last_timer(now: Time) -> Time {
    now + LONGEST_JOB
}

async fn reply_text(pending: Result<Pending, Failure>) -> Result<String, Failure> {
    Ok(pending?.await?.unwrap_or_default())
}

/// The status with which a host passes on a failure of the ledger that it lends.
pub(crate) fn status_for(error: &IoError) -> u16 {
    match error {
        IoError::Overloaded => 529,
        IoError::TimedOut(_) => 504,
        IoError::Failed(_) => 503,
    }
}

/// What the ledger at another host has answered. This reverses [`status_for`].
fn answer_in(Response { status, body }: Response) -> Result<Option<String>, IoError> {
    match status {
        200 => Ok(Some(body)),
        529 => Err(IoError::Overloaded),
        504 => Err(IoError::TimedOut(rltbe_ledger::TIMEOUT)),
        _ => Err(IoError::Failed(format!("the ledger answered {status}: {body:.300}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_that_borrows_the_ledger_learns_which_failures_are_not_to_be_repeated() {
        let passed_on =
            |error: &IoError| answer_in(Response { status: status_for(error), body: "why".into() });
        for error in &[IoError::Overloaded, IoError::TimedOut(rltbe_ledger::TIMEOUT)] {
            assert_eq!(passed_on(error).as_ref(), Err(error));
        }
        let failed = IoError::failed("why");
        assert_eq!(passed_on(&failed), Err(IoError::failed("the ledger answered 503: why")));
    }
}
