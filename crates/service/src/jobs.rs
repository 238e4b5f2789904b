//! Background work: what a request starts and does not wait for. A Worker has no timers of its own,
//! so whichever request finds a job due takes it on.

use crate::customers::Digest;
use crate::{Hosted, Incoming, State, Store, check_in, head_count, link, telemetry};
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
    /// Reads and writes the head count's cache entry, which is at this URL.
    Beat(String),
    /// Looks for new live rules.
    Poll,
    /// Sends the ledger this isolate's counts, and looks for changes to the overrides.
    CheckIn(check_in::Planned),
    /// Sends counters and spans to a collector.
    Export,
}

impl Hosted<'_> {
    /// The jobs that are due, for the caller to [run](Self::run). A beat needs a `request`, whose
    /// host names the cache entry.
    pub fn jobs(self, request: Option<&dyn Incoming>) -> Vec<Job> {
        let (state, now, mut jobs) = (&mut *self.state(), self.host.now(), Vec::new());
        let mut add = |after, work| jobs.push(Job { after, work });
        for shard in state.limiter.link().busy_shards() {
            if let Some(delivery) = state.limiter.link_mut().next_delivery(shard, now) {
                add(Span::ZERO, Work::Deliver(delivery));
            }
            if let Some(timer) =
                state.limiter.link_mut().next_timer(shard, now, link::last_timer(now))
            {
                add(timer.after, Work::Timer(timer));
            }
        }
        while let Some(digest) = state.directory.due.pop() {
            add(Span::ZERO, Work::Refresh(digest));
        }
        state.tokens.next_refresh().into_iter().for_each(|url| add(Span::ZERO, Work::Keys(url)));
        if let Some(request) = request
            && let Some(after) = state.limiter.fleet_mut().plan_beat(now)
            && self.host.has(Store::Cache)
        {
            let url = head_count::entry_url(request.target().authority, state.limiter.rules());
            add(after, Work::Beat(url));
        }
        if state.config.deployed.is_some()
            && state.live.poll_is_due(now)
            && self.host.has(Store::Config)
        {
            add(Span::ZERO, Work::Poll);
        }
        if let Some((after, planned)) = state.check_ins.plan(state.telemetry.has_news(), now)
            && self.host.reaches_ledger()
        {
            add(after, Work::CheckIn(planned));
        }
        if state.limiter.rules().telemetry.otlp.is_some() && state.telemetry.export_is_due(now) {
            add(telemetry::EXPORT, Work::Export);
        }
        jobs
    }

    /// All its I/O has deadlines, so a job always ends.
    pub async fn run(self, job: Job) {
        self.host.sleep(job.after).await;
        let has_waited = job.after > Span::ZERO;
        match job.work {
            Work::Deliver(first) => self.see_through(first.shard, Some(first), job.after).await,
            Work::Timer(timer) => {
                self.state().limiter.link_mut().ring(&timer, self.host.now());
                self.see_through(timer.shard, None, job.after).await;
            }
            Work::Refresh(digest) => drop(self.look_up(&digest).await),
            Work::Keys(url) => self.fetch_keys(&url).await,
            Work::Beat(url) => self.beat(&url).await,
            Work::Poll => self.poll().await,
            Work::CheckIn(planned) => {
                let is_wanted = self.state().check_ins.begin(planned, has_waited, self.host.now());
                if is_wanted {
                    self.check_in().await;
                }
            }
            Work::Export => self.export(has_waited).await,
        }
    }

    async fn export(self, has_waited: bool) {
        let export = {
            let State { telemetry, limiter, .. } = &mut *self.state();
            telemetry.start_export(limiter, has_waited, self.host)
        };
        for why in export.failures().await {
            self.state().complain("export_dropped", &why, self.host);
        }
    }
}
