//! Background work: what a request starts and does not wait for. A Worker has no timers of its own,
//! so whichever request finds a job due takes it on.

use crate::customers::Digest;
use crate::ledger_client::deliveries;
use crate::{Hosted, Store, beats, check_in, telemetry};
use rltbe_limiter::Span;
use rltbe_limiter::ledger::{Delivery, Timer};

pub struct Job {
    /// How long the job waits, so that more can gather. A host that freezes between requests can
    /// make this zero, and wait for the job.
    pub after: Span,
    work: Work,
}

enum Work {
    /// Tells the ledger what keys have spent.
    Deliver(Delivery),
    /// The same, once enough has gathered or the ledger may be called again.
    Timer(Timer),
    /// Looks a customer up again before it is out of date.
    Refresh(Digest),
    /// Fetches the keys at this `jwks_url` again.
    Keys(String),
    /// Reads and writes the fleet's cache entry.
    Beat,
    /// Looks for new live rules.
    Poll,
    /// Sends the ledger this isolate's counts, and looks for changes to the overrides.
    CheckIn(check_in::Planned),
    /// Sends counters and spans to a collector.
    Export,
}

pub fn due(on: Hosted) -> Vec<Job> {
    let Hosted { service, host } = on;
    let now = on.now();
    let mut limiter = on.limiter();
    let mut telemetry = on.telemetry();
    let mut jobs = Vec::new();
    let mut add = |after, work| jobs.push(Job { after, work });

    let link = limiter.link_mut();
    for shard in link.busy_shards() {
        if let Some(delivery) = link.next_delivery(shard, now) {
            add(Span::ZERO, Work::Deliver(delivery));
        }
        if let Some(timer) = link.next_timer(shard, now, now + deliveries::LONGEST_JOB) {
            add(timer.after, Work::Timer(timer));
        }
    }
    while let Some(digest) = service.customers.next_refresh() {
        add(Span::ZERO, Work::Refresh(digest));
    }
    if let Some(url) = service.verifier.next_refresh() {
        add(Span::ZERO, Work::Keys(url));
    }
    if let Some(after) = limiter.fleet_mut().plan_beat(now)
        && host.has(Store::Cache)
    {
        add(after, Work::Beat);
    }
    if on.config().take_turn_to_poll(now) && host.has(Store::Config) {
        add(Span::ZERO, Work::Poll);
    }
    if let Some((after, planned)) = service.check_ins.borrow_mut().plan(telemetry.has_news(), now)
        && host.reaches_ledger()
    {
        add(after, Work::CheckIn(planned));
    }
    if telemetry.take_turn_to_export(now) {
        add(telemetry::EXPORT, Work::Export);
    }
    jobs
}

pub async fn run(on: Hosted<'_>, Job { after, work }: Job) {
    let service = on.service;
    on.host.sleep(after).await;
    let has_waited = after > Span::ZERO;
    match work {
        Work::Deliver(first) => {
            deliveries::see_through(on.ledger(), first.shard, Some(first), after).await;
        }
        Work::Timer(timer) => {
            on.limiter().link_mut().ring(&timer, on.now());
            deliveries::see_through(on.ledger(), timer.shard, None, after).await;
        }
        Work::Refresh(digest) => drop(service.customers.look_up(&digest, on.context()).await),
        Work::Keys(url) => service.verifier.fetch_keys(&url, on.context()).await,
        Work::Beat => beats::beat(on).await,
        Work::Poll => on.live_rules().poll().await,
        Work::CheckIn(planned) => {
            let is_wanted = service.check_ins.borrow_mut().begin(planned, has_waited, on.now());
            if is_wanted {
                check_in::check_in(on).await;
            }
        }
        Work::Export => {
            let export = on.telemetry().start_export(&on.limiter(), has_waited, on.host);
            for failure in export.failures().await {
                on.telemetry().note_failed_export(&failure, on.host);
            }
        }
    }
}
