//! Settle: decisions that stay open until the response, or the end of its body.
//!
//! The runtime can drop a request without running any more of its code. So a decision is held on a
//! lease, which the request renews while it lives, and a slot cannot leak.

use crate::chores;
use crate::host::{self, Headers, Scope};
use crate::incoming::read_header;
use crate::isolate::{self, Isolate};
use rltbe_limiter::rules::value::CostSource;
use rltbe_limiter::{Decision, ResponseHead, Span, Time, Usage};
use std::collections::HashMap;
use wasm_bindgen::prelude::*;

/// Three times the interval at which js/relay.js renews it.
const LEASE: Span = Span::secs(30.0);

#[derive(Default)]
pub struct Open {
    leases: HashMap<u64, Lease>,
    issued: u64,
    next_sweep: Time,
}

struct Lease {
    decision: Decision,
    usage: Option<Usage>,
    until: Time,
}

/// JavaScript's handle on an open decision.
#[wasm_bindgen]
pub struct Ticket {
    number: u64,
    scope: Scope,
    /// The body's content is needed, and not only its end.
    #[wasm_bindgen(readonly, js_name = readsContent)]
    pub reads_content: bool,
    #[wasm_bindgen(readonly, js_name = awaitsEnd)]
    pub awaits_end: bool,
}

impl Open {
    pub fn issue(&mut self, decision: Decision, scope: &Scope) -> Ticket {
        self.issued += 1;
        let reads_content = decision.sources().any(|source| matches!(source, CostSource::Json(_)));
        let ticket = Ticket {
            number: self.issued,
            scope: scope.clone(),
            reads_content,
            awaits_end: decision.awaits_end(),
        };
        self.leases
            .insert(self.issued, Lease { until: decision.at() + LEASE, decision, usage: None });
        ticket
    }
}

impl Isolate {
    pub fn expire_tickets(&mut self, now: Time) {
        if self.tickets.leases.is_empty() || now < self.tickets.next_sweep {
            return;
        }
        self.tickets.next_sweep = now + Span::SECOND;
        for (_, mut lease) in self.tickets.leases.extract_if(|_, lease| lease.until < now) {
            self.limiter.ended(&mut lease.decision, None, now);
        }
    }
}

impl Ticket {
    fn with_lease<T>(
        &self,
        work: impl FnOnce(&mut Lease, &mut rltbe_limiter::Limiter) -> T,
    ) -> Option<T> {
        isolate::with(|isolate| {
            Some(work(isolate.tickets.leases.get_mut(&self.number)?, &mut isolate.limiter))
        })
    }
}

#[wasm_bindgen]
impl Ticket {
    pub fn renew(&self) {
        self.with_lease(|lease, _| lease.until = host::now() + LEASE);
    }

    /// Settles what the head of the response can, and returns the limit headers as they now are.
    pub fn responded(&mut self, status: u16, headers: &Headers) -> Option<String> {
        let now = host::now();
        let header = |name: &str| read_header(headers, name);
        let (lines, awaits_end, reads_content) =
            self.with_lease(|Lease { decision, usage, .. }, limiter| {
                limiter.responded(decision, &ResponseHead { status, header: &header }, now);
                let usage =
                    usage.insert(Usage::new(decision, &header("content-type").unwrap_or_default()));
                let mut lines = String::new();
                decision.write_headers(now, &mut lines);
                (lines, decision.awaits_end(), usage.reads_content())
            })?;
        (self.awaits_end, self.reads_content) = (awaits_end, reads_content);
        chores::start(&self.scope, None, now);
        Some(lines)
    }

    /// Takes the next piece of the decoded body.
    pub fn read(&self, chunk: &[u8]) {
        self.with_lease(|lease, _| lease.usage.as_mut().map(|usage| usage.read(chunk)));
    }

    /// The body has ended or the client has left, after `bytes` were sent.
    pub fn end(self, bytes: f64) {
        let now = host::now();
        isolate::with(|isolate| {
            let Some(Lease { mut decision, mut usage, .. }) =
                isolate.tickets.leases.remove(&self.number)
            else {
                return;
            };
            usage.iter_mut().for_each(|usage| usage.bytes = bytes);
            isolate.limiter.ended(&mut decision, usage.as_ref(), now);
        });
        chores::start(&self.scope, None, now);
    }
}
