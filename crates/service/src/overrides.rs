//! How overrides and resets reach an isolate: at once in the one that takes them, and by polls in the others.

use crate::link::shard_name;
use crate::{Host, Hosted};
use rltbe_ledger::SHARDS;
use rltbe_ledger::overrides::{Changes, MarkSpread, Reset, Spread, Standing};
use rltbe_ledger::protocol::Exchange;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::overrides::Poll;

/// A shard that misses a change is sent it this many times in all.
const TRIES: usize = 2;

/// The bindings that overrides need and the Worker lacks. Without the secret, isolates disagree on hashes.
pub fn lacking(host: &dyn Host) -> Option<&'static str> {
    match (host.reaches_ledger(), host.text("RLTBE_SECRET").is_some()) {
        (true, true) => None,
        (true, false) => Some("RLTBE_SECRET"),
        (false, true) => Some("RLTBE_LEDGER"),
        (false, false) => Some("RLTBE_LEDGER and RLTBE_SECRET"),
    }
}

impl Hosted<'_> {
    /// Takes the first page of changes, and fetches the rest.
    pub(crate) async fn finish_poll(self, mut poll: Poll, mut page: Changes) {
        loop {
            let offset = self.state().limiter.link().clock_offset();
            let Some(next) = self.state().limiter.overrides.take_page(poll, page, offset) else {
                return;
            };
            let Ok(next_page) = self.tell(next.question).await else { return };
            (poll, page) = (next, next_page);
        }
    }

    /// Sends an operator's or a client's message about overrides. `outcome` ends the sentence of a failure.
    pub(crate) async fn about_overrides<M: Exchange>(
        self,
        message: M,
        outcome: &str,
    ) -> Result<M::Reply, Problem> {
        needs_ledger(self.host)?;
        let failed = |_| Problem::new(503, format!("The ledger did not answer{outcome}."));
        self.tell(message).await.map_err(failed)
    }

    /// Puts changes in force here and in every shard.
    pub(crate) async fn spread(
        self,
        standings: Vec<Standing>,
        reset: Option<Reset>,
    ) -> Result<(), Problem> {
        for standing in &standings {
            self.state().limiter.overrides.learn(standing.clone());
        }
        let versions = standings.iter().map(|standing| standing.version).collect();
        let (message, mut shards) = (Spread { standings, reset }, Vec::from_iter(0..SHARDS));
        for _ in 0..TRIES {
            let send = |shard| (shard, self.send(&shard_name(shard), message.clone()));
            for (shard, pending) in shards.drain(..).map(send).collect::<Vec<_>>() {
                shards.extend(pending.await.is_err().then_some(shard));
            }
        }
        if shards.is_empty() {
            // If this is lost, some isolate spreads them once more.
            let _ = self.tell(MarkSpread(versions)).await;
            return Ok(());
        }
        let why = "The change is stored, and isolates will pick it up, but a part of the ledger did not answer. Send the change again.";
        self.host.error("override_in_doubt", why);
        Err(Problem::new(503, why))
    }
}

pub(crate) fn needs_ledger(host: &dyn Host) -> Result<(), Problem> {
    let lack =
        |what| Problem::new(409, format!("This needs the ledger, and the Worker lacks {what}."));
    lacking(host).map_or(Ok(()), |bindings| Err(lack(bindings)))
}
