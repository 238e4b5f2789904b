//! What a request starts and does not wait for. A Worker has no timers of its own, so whichever
//! request finds a chore due takes it on.

use crate::host::Scope;
use crate::{head_count, isolate, ledger, live, telemetry};
use rltbe_limiter::Time;
use rltbe_limiter::rules::Target;
use rltbe_limiter::rules::file::Isolates;

/// Only a request with a `url` can take on a beat of the head count.
pub fn start(scope: &Scope, url: Option<&str>, now: Time) {
    // A spawned task first runs after this call, so the state is free again by then.
    isolate::with(|isolate| {
        while let Some(report) = isolate.limiter.next_report() {
            scope.spawn(ledger::report(scope.clone(), report));
        }
        let counts_heads = isolate.limiter.rules().fleet.isolates == Isolates::Auto;
        if let Some(url) =
            url.filter(|_| counts_heads && isolate.limiter.head_count.beat_is_due(now))
        {
            scope.spawn(head_count::beat(head_count::entry_url(
                Target::of(url).authority,
                isolate.limiter.rules(),
            )));
        }
        if let Some(kv) = isolate.live.poll_is_due(now).then(|| scope.env.config()).flatten() {
            scope.spawn(live::poll(kv, scope.clone()));
        }
        let exports =
            || scope.env.ledger().is_some() || isolate.limiter.rules().telemetry.otlp.is_some();
        if isolate.telemetry.export_is_due(now) && exports() {
            scope.spawn(telemetry::export_later(scope.clone()));
        }
    });
}
