//! Carries overrides between the ledger and the limiter, which says [what they mean](rltbe_limiter::overrides).

use super::{Link, shard_name};
use crate::config;
use rltbe_ledger::SHARDS;
use rltbe_ledger::overrides::{Change, Changed, Changes, ClientState, MarkSpread, Reset, Spread};
use rltbe_ledger::protocol::Exchange;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::overrides::Poll;

/// A shard that misses a change is sent it this many times in all.
const TRIES: usize = 2;

/// Takes a poll's first page of changes, and fetches the rest.
pub async fn finish_poll(link: Link<'_>, mut poll: Poll, mut page: Changes) {
    loop {
        let offset = link.limiter().link().clock_offset();
        let unfinished = link.limiter().overrides.take_page(poll, page, offset);
        let Some(unfinished) = unfinished else { return };
        let Ok(next) = link.tell(unfinished.question).await else { return };
        poll = unfinished;
        page = next;
    }
}

/// Reads overrides, or requests for more.
pub async fn ask<M: Exchange>(link: Link<'_>, question: M) -> Result<M::Reply, Problem> {
    config::needs_ledger(link.context.host)?;
    link.tell(question).await.map_err(|_| Problem::new(503, "The ledger did not answer."))
}

/// Has the ledger store a change, which is then to be [spread].
pub async fn change(link: Link<'_>, change: Change) -> Result<Changed, Problem> {
    config::needs_ledger(link.context.host)?;
    let why = "The ledger did not answer, so the change may or may not have been made.";
    link.tell(change).await.map_err(|_| Problem::new(503, why))
}

/// Puts changes in force here and in every shard.
pub async fn spread(
    link: Link<'_>,
    states: Vec<ClientState>,
    reset: Option<Reset>,
) -> Result<(), Problem> {
    for state in &states {
        link.limiter().overrides.learn(state.clone());
    }
    let versions = states.iter().map(|state| state.version).collect();
    let message = Spread { states, reset };
    let mut missed = Vec::from_iter(0..SHARDS);
    for _ in 0..TRIES {
        let send = |shard| (shard, link.send(&shard_name(shard), message.clone()));
        let under_way: Vec<_> = missed.drain(..).map(send).collect();
        for (shard, pending) in under_way {
            if pending.await.is_err() {
                missed.push(shard);
            }
        }
    }
    if missed.is_empty() {
        // If this is lost, some isolate spreads them once more.
        let _ = link.tell(MarkSpread(versions)).await;
        return Ok(());
    }
    let why = "The change is stored, and isolates will pick it up, but a part of the ledger did not answer. Send the change again.";
    link.context.host.error("override_in_doubt", why);
    Err(Problem::new(503, why))
}
