//! Settle: decisions that stay open until the response, or the end of its body.
//!
//! The runtime can drop a request without running any more of its code. So a decision is held on a
//! lease, which the request renews while it lives, and a slot cannot leak.

use crate::arrival::Arrival;
use crate::forward::{Reader, response_edits};
use crate::room::{Claim, Room, Use};
use crate::telemetry::count_unsettled;
use crate::{Edits, Hosted, State};
use rltbe_limiter::rules::value::CostSource;
use rltbe_limiter::{Decision, ResponseHead, Span, Time, Usage};
use std::collections::BTreeMap;

const LEASE: Span = Span::secs(30.0);
/// About what a host keeps to follow one response.
const HOST_BYTES: usize = 1000;

/// The host's handle on an open decision. The host reports the response's head, then the body if
/// the ticket awaits its content, and always the end. If it does not forward the request after all, it
/// reports that in place of the end.
#[derive(Debug)]
pub struct Ticket {
    number: u64,
    pub awaits: Awaits,
}

/// How much of the response the decision needs. It may need less once it has had the head.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Awaits {
    Head,
    /// When the body ends, and how long it was.
    End,
    Content,
}

#[derive(Default)]
pub struct Open {
    leases: BTreeMap<u64, Lease>,
    room: Room,
    issued: u64,
    next_sweep: Time,
}

struct Lease {
    decision: Decision,
    usage: Option<Usage>,
    until: Time,
    succeeded: bool,
    reader: Reader,
    _room: Claim,
    /// A body that was read stays in memory until the origin has taken it.
    body_room: Option<Claim>,
}

impl Ticket {
    /// How often the host must [renew](Hosted::renew) a ticket.
    pub const RENEWAL: Span = Span::secs(10.0);
}

impl Awaits {
    /// `None` if the decision needs no ticket.
    pub(crate) fn of(decision: &Decision) -> Option<Self> {
        let is_json = |source| matches!(source, &CostSource::Json(_) | &CostSource::Llm);
        decision.awaits_response().then(|| Self::new(decision, decision.sources().any(is_json)))
    }

    fn new(decision: &Decision, reads_content: bool) -> Self {
        match (decision.awaits_end(), reads_content) {
            (false, _) => Self::Head,
            (true, false) => Self::End,
            (true, true) => Self::Content,
        }
    }
}

impl Open {
    pub fn issue(
        &mut self,
        decision: Decision,
        awaits: Awaits,
        reader: Reader,
        room: Claim,
        body_room: Option<Claim>,
    ) -> Ticket {
        self.issued += 1;
        let lease = Lease {
            until: decision.at() + LEASE,
            decision,
            usage: None,
            succeeded: false,
            reader,
            _room: room,
            body_room,
        };
        self.leases.insert(self.issued, lease);
        Ticket { number: self.issued, awaits }
    }
}

impl State {
    pub fn claim_ticket(&self, request: &Arrival, decision: &Decision) -> Option<Claim> {
        let rules = self.limiter.rules();
        let bytes = HOST_BYTES + size_of::<Lease>() + decision.heap_bytes();
        self.tickets.room.claim(self.gate.client(request, rules), bytes, Use::Tickets, rules)
    }

    pub fn expire_tickets(&mut self, now: Time) {
        if self.tickets.leases.is_empty() || now < self.tickets.next_sweep {
            return;
        }
        self.tickets.next_sweep = now + Span::SECOND;
        for (_, mut lease) in self.tickets.leases.extract_if(.., |_, lease| lease.until < now) {
            self.limiter.ended(&mut lease.decision, None, now);
        }
    }
}

impl Hosted<'_> {
    /// How many bytes of WebSocket messages the host may hold for all sockets together.
    pub fn socket_room(self) -> usize {
        Use::Sockets.ceiling(&self.rules())
    }

    pub fn renew(self, ticket: &Ticket) {
        if let Some(lease) = self.state().tickets.leases.get_mut(&ticket.number) {
            lease.until = self.host.now() + LEASE;
        }
    }

    /// The origin has taken the request's body.
    pub fn sent(self, ticket: &Ticket) {
        if let Some(lease) = self.state().tickets.leases.get_mut(&ticket.number) {
            lease.body_room = None;
        }
    }

    /// Settles what the head of the response can. Returns edits to make in place of the step's,
    /// unless the lease has run out.
    pub fn responded(self, ticket: &mut Ticket, head: &ResponseHead) -> Option<Edits> {
        let (State { limiter, tickets, .. }, now) = (&mut *self.state(), self.host.now());
        let Lease { decision, usage, succeeded, reader, body_room, .. } =
            tickets.leases.get_mut(&ticket.number)?;
        (*succeeded, *body_room) = ((200..300).contains(&head.status), None);
        limiter.responded(decision, head, now);
        let content_type = (head.header)("content-type").unwrap_or_default();
        let usage = usage.insert(decision.usage(&content_type));
        ticket.awaits = Awaits::new(decision, usage.reads_content());
        Some(response_edits(decision, *reader, now))
    }

    /// No response came, through no fault of the client's. That counts as a 500.
    pub fn failed(self, ticket: &mut Ticket) {
        self.responded(ticket, &ResponseHead { status: 500, header: &|_| None });
    }

    /// The origin could not be reached, so the response that follows is the host's own.
    pub fn unreached(self, ticket: &Ticket) {
        let State { limiter, tickets, .. } = &mut *self.state();
        if let Some(lease) = tickets.leases.get_mut(&ticket.number) {
            limiter.unserved(&mut lease.decision, self.host.now());
        }
    }

    /// The client left before the request was forwarded, so it pays nothing.
    pub fn withdrawn(self, ticket: Ticket) {
        let State { limiter, tickets, .. } = &mut *self.state();
        if let Some(mut lease) = tickets.leases.remove(&ticket.number) {
            limiter.withdraw(&mut lease.decision, self.host.now());
        }
    }

    /// Takes the next piece of the decoded body.
    pub fn read(self, ticket: &Ticket, chunk: &[u8]) {
        if let Some(Lease { usage: Some(usage), .. }) =
            self.state().tickets.leases.get_mut(&ticket.number)
        {
            usage.read(chunk);
        }
    }

    /// The body has ended or the client has left, after `bytes` were sent.
    pub fn ended(self, ticket: Ticket, bytes: f64) {
        let (State { limiter, tickets, telemetry, .. }, now) =
            (&mut *self.state(), self.host.now());
        let Some(mut lease) = tickets.leases.remove(&ticket.number) else { return };
        lease.usage.iter_mut().for_each(|usage| usage.bytes = bytes);
        limiter.left(&mut lease.decision, now);
        limiter.ended(&mut lease.decision, lease.usage.as_ref(), now);
        if lease.succeeded {
            count_unsettled(&mut telemetry.fresh, &lease.decision);
        }
    }
}
