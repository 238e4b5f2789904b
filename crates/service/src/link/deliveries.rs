//! Carries the calls that no request waits for.

use super::Link;
use rltbe_limiter::Span;
use rltbe_limiter::ledger::Delivery;

/// A Worker's jobs are ended 30 seconds after their request, and it may make only so many calls.
pub const LONGEST_JOB: Span = Span::secs(25.0);
const MESSAGES_IN_A_JOB: usize = 6;
const PAUSE_AFTER_FAILURE: Span = Span::millis(250.0);

fn next_due(link: Link, shard: usize) -> Option<Delivery> {
    link.limiter().link_mut().next_delivery(shard, link.context.now())
}

/// True if it was answered.
async fn send(link: Link<'_>, delivery: Delivery) -> bool {
    let answers = link.send_calls(delivery.shard, delivery.message.clone()).await;
    let is_answered = answers.is_some();
    link.limiter().delivered(delivery, answers, link.context.now());
    is_answered
}

/// Sends a shard what is due, starting with `first`. No further request may come to this isolate, so
/// the job stays to try again, for as long as a job can.
pub async fn see_through(link: Link<'_>, shard: usize, mut first: Option<Delivery>, waited: Span) {
    let host = link.context.host;
    let deadline = host.now() + LONGEST_JOB - waited;
    for _ in 0..MESSAGES_IN_A_JOB {
        if let Some(delivery) = first.take().or_else(|| next_due(link, shard)) {
            if !send(link, delivery).await {
                host.sleep(PAUSE_AFTER_FAILURE).await;
            }
            continue;
        }
        let timer = link.limiter().link_mut().next_timer(shard, host.now(), deadline);
        let Some(timer) = timer else { return };
        host.sleep(timer.after).await;
        link.limiter().link_mut().ring(&timer, host.now());
    }
}

/// Sends everything that is due, and ends once it is answered or has failed.
pub async fn send_all(link: Link<'_>) {
    let shards = link.limiter().link().busy_shards();
    let due: Vec<_> = shards.filter_map(|shard| next_due(link, shard)).collect();
    for mut delivery in due {
        let shard = delivery.shard;
        while send(link, delivery).await
            && let Some(next) = next_due(link, shard)
        {
            delivery = next;
        }
    }
}
