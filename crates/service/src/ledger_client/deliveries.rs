//! Carries the calls that no request waits for.

use super::LedgerClient;
use rltbe_limiter::Span;
use rltbe_limiter::ledger::{Delivery, Flush};

/// A Worker's jobs are ended 30 seconds after their request, and it may make only so many calls.
pub const LONGEST_JOB: Span = Span::secs(25.0);
const MESSAGES_IN_A_JOB: usize = 6;
const PAUSE_AFTER_FAILURE: Span = Span::millis(250.0);

fn next_due(ledger: LedgerClient, shard: usize) -> Option<Delivery> {
    ledger.limiter().link_mut().next_delivery(shard, ledger.context.now())
}

/// Starts at once. True if it was answered.
fn send(ledger: LedgerClient<'_>, delivery: Delivery) -> impl Future<Output = bool> {
    let pending = ledger.send_calls(delivery.shard, delivery.message.clone());
    async move {
        let answers = pending.await;
        let is_answered = answers.is_some();
        ledger.limiter().delivered(delivery, answers, ledger.context.now());
        is_answered
    }
}

/// Sends a shard what is due, starting with `first`. No further request may come to this isolate, so
/// the job stays to try again, for as long as a job can.
pub async fn see_through(
    ledger: LedgerClient<'_>,
    shard: usize,
    mut first: Option<Delivery>,
    waited: Span,
) {
    let host = ledger.context.host;
    let deadline = host.now() + LONGEST_JOB - waited;
    for _ in 0..MESSAGES_IN_A_JOB {
        if let Some(delivery) = first.take().or_else(|| next_due(ledger, shard)) {
            if !send(ledger, delivery).await {
                host.sleep(PAUSE_AFTER_FAILURE).await;
            }
            continue;
        }
        let timer = ledger.limiter().link_mut().next_timer(shard, host.now(), deadline);
        let Some(timer) = timer else { return };
        host.sleep(timer.after).await;
        ledger.limiter().link_mut().ring(&timer, host.now());
    }
}

/// Sends everything that is due, and ends once it is answered or has failed.
pub async fn send_all(ledger: LedgerClient<'_>) {
    let shards = ledger.limiter().link().busy_shards();
    let due: Vec<_> = shards.filter_map(|shard| next_due(ledger, shard)).collect();
    for mut delivery in due {
        let shard = delivery.shard;
        while send(ledger, delivery).await
            && let Some(next) = next_due(ledger, shard)
        {
            delivery = next;
        }
    }
}

/// Sends all that has been counted so far, whether it is due or not. False if the ledger has failed to take some.
pub async fn flush(ledger: LedgerClient<'_>) -> bool {
    let shards = ledger.limiter().link().busy_shards();
    let mut flushes: Vec<Flush> = shards.map(Flush::of).collect();
    let next =
        |flush: &mut Flush| ledger.limiter().link_mut().next_of_flush(flush, ledger.context.now());
    loop {
        let sending: Vec<_> =
            flushes.iter_mut().filter_map(next).map(|it| send(ledger, it)).collect();
        if sending.is_empty() {
            return true;
        }
        let mut is_answered = true;
        for sent in sending {
            is_answered &= sent.await;
        }
        if !is_answered {
            return false;
        }
    }
}
