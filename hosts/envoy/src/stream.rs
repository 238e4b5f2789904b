//! One request, from its head to the end of its response.

use crate::Filter;
use crate::head::{Head, Headers};
use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use rltbe_service::limiter::{ResponseHead, Span};
use rltbe_service::{Awaits, Editable, Forward, Step, Ticket, Tickets, Unfinished};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// In the callback for the request's head.
    Arriving,
    Paused,
    Passed,
    Over,
}

pub struct Stream(Rc<Flow>);

pub struct Flow {
    id: u32,
    filter: Rc<Filter>,
    stage: Cell<Stage>,
    is_forwarded: Cell<bool>,
    drops_body: Cell<bool>,
    /// Kept for its limit headers, until the response's head has come.
    forward: Cell<Option<Box<Forward>>>,
    ticket: RefCell<Option<Ticket>>,
    bytes: Cell<f64>,
}

impl Stream {
    pub fn new(id: u32, filter: Rc<Filter>) -> Self {
        Self(Rc::new(Flow {
            id,
            filter,
            stage: Cell::new(Stage::Arriving),
            is_forwarded: Cell::new(false),
            drops_body: Cell::new(false),
            forward: Cell::default(),
            ticket: RefCell::new(None),
            bytes: Cell::new(0.0),
        }))
    }
}

/// Renews the tickets of these requests, and forgets those that are over.
pub fn renew(flows: &mut Vec<Weak<Flow>>) {
    flows.retain(|flow| flow.upgrade().is_some_and(|flow| flow.renew()));
}

/// Whether Envoy has made the response itself, as when it cannot reach the upstream.
fn is_envoys_own() -> bool {
    let details = hostcalls::get_property(vec!["response", "code_details"]);
    details.ok().flatten().is_some_and(|details| details != b"via_upstream")
}

impl Flow {
    fn tickets(&self) -> Tickets<'_> {
        self.filter.on().tickets()
    }

    /// False if it has no ticket any more.
    fn renew(&self) -> bool {
        let ticket = self.ticket.borrow();
        if let Some(ticket) = &*ticket {
            self.tickets().renew(ticket);
        }
        ticket.is_some()
    }

    /// Makes Envoy's calls be about this request, unless it is over.
    fn enter(&self) -> bool {
        match self.stage.get() {
            Stage::Arriving => true,
            Stage::Paused => hostcalls::set_effective_context(self.id).is_ok(),
            Stage::Passed | Stage::Over => false,
        }
    }

    fn admit(self: &Rc<Self>, head: Head) {
        let request = head.arrived();
        let begun = self
            .filter
            .envoy
            .at_one_time(|| self.filter.on().begin(&request).inspect(|_| self.filter.start_jobs()));
        match begun {
            Ok(step) => self.take(step),
            Err(unfinished) => self.filter.spawn(self.clone().finish(head, unfinished)),
        }
    }

    async fn finish(self: Rc<Self>, head: Head, unfinished: Unfinished) {
        let request = head.arrived();
        let step = self.filter.on().finish(&request, unfinished).await;
        self.filter.start_jobs();
        self.take(step);
    }

    fn take(self: &Rc<Self>, step: Step) {
        match step {
            Step::Forward(forward) => self.queue(forward),
            Step::Answer(reply) if self.enter() => {
                let headers = reply.headers.iter().collect();
                let _ = hostcalls::send_http_response(
                    reply.status.into(),
                    headers,
                    Some(reply.body.as_bytes()),
                );
            }
            Step::Answer(_) => {}
        }
    }

    /// Forwards the request, after its delay if it has one.
    fn queue(self: &Rc<Self>, mut forward: Box<Forward>) {
        if let Some(ticket) = forward.ticket.take() {
            self.filter.ticketed.borrow_mut().push(Rc::downgrade(self));
            self.ticket.replace(Some(ticket));
        }
        if forward.delay == Span::ZERO || self.stage.get() == Stage::Over {
            return self.forward(forward);
        }
        let flow = self.clone();
        self.filter.spawn(async move {
            let _ = flow.filter.envoy.reactor.sleep(forward.delay).await;
            flow.forward(forward);
        });
    }

    fn forward(&self, forward: Box<Forward>) {
        if !self.enter() {
            return self.end();
        }
        let mut headers = Headers::of_request();
        forward.request.apply(&mut headers);
        // The filter decodes nothing, and a client must not hide its usage behind gzip.
        if self.ticket.borrow().as_ref().is_some_and(|ticket| ticket.awaits == Awaits::Content) {
            headers.set("accept-encoding", Some("identity"));
        }
        self.drops_body.set(forward.drops_body);
        self.forward.set(Some(forward));
        self.is_forwarded.set(true);
        if self.stage.replace(Stage::Passed) == Stage::Paused {
            let _ = hostcalls::resume_http_request();
        }
    }

    fn end(&self) {
        if let Some(ticket) = self.ticket.take() {
            if self.is_forwarded.get() {
                self.tickets().ended(ticket, self.bytes.get());
            } else {
                self.tickets().withdrawn(ticket);
            }
            self.filter.start_jobs();
            self.filter.run();
        }
    }
}

impl Context for Stream {
    fn on_done(&mut self) -> bool {
        self.0.stage.set(Stage::Over);
        self.0.end();
        true
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let Self(flow) = self;
        flow.admit(Head::read());
        flow.filter.run();
        if flow.stage.get() == Stage::Passed {
            return Action::Continue;
        }
        flow.stage.set(Stage::Paused);
        Action::Pause
    }

    fn on_http_response_headers(&mut self, _: usize, is_last: bool) -> Action {
        let Self(flow) = self;
        let Some(mut forward) = flow.forward.take() else {
            flow.end();
            return Action::Continue;
        };
        let mut headers = Headers::of_response();
        let mut awaits = Awaits::Head;
        if let Some(ticket) = flow.ticket.borrow_mut().as_mut()
            && flow.stage.get() == Stage::Passed
        {
            let status =
                headers.get(":status").and_then(|status| status.parse().ok()).unwrap_or(500);
            if status >= 500 && is_envoys_own() {
                flow.tickets().unreached(ticket);
            }
            let head = ResponseHead { status, header: &|name| headers.get(name) };
            if let Some(limits) = flow.tickets().responded(ticket, &head) {
                forward.response = limits;
            }
            awaits = ticket.awaits;
        }
        forward.response.add_to(&mut headers);
        flow.filter.on().recycle(forward);
        if flow.drops_body.get() && !is_last {
            headers.set("content-length", Some("0"));
            headers.set("content-encoding", None);
        }
        if is_last || awaits == Awaits::Head {
            flow.end();
        }
        Action::Continue
    }

    fn on_http_response_body(&mut self, length: usize, is_last: bool) -> Action {
        self.0.bytes.update(|bytes| bytes + length as f64);
        if let Some(ticket) = self.0.ticket.borrow().as_ref()
            && ticket.awaits == Awaits::Content
            && length > 0
        {
            let chunk = self.get_http_response_body(0, length).unwrap_or_default();
            self.0.tickets().read(ticket, &chunk);
        }
        if self.0.drops_body.get() {
            self.set_http_response_body(0, length, &[]);
        }
        if is_last {
            self.0.end();
        }
        Action::Continue
    }
}
