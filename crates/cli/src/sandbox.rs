//! The Worker's own service, on a host for `explain` and `test`. It sees every request, so it needs no
//! ledger. Its clock moves only when told, and its lookups find nobody, and Turnstile says what it is
//! told to.

use crate::MOST_KEYS;
use crate::host::HostOption;
use anyhow::{anyhow, bail};
use rltbe_limiter::{Decision, Span, Time};
use rltbe_rules::{Described, Platform, Request, Rules};
use rltbe_service::{
    BuiltIn, Fetch, Host, Io, Level, Pending, Reply, Response, Service, Step, Store, Ticket,
    Tickets,
};
use std::cell::{Cell, RefCell};
use std::future::ready;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// A rules file, from which any number of sandboxes can be made.
pub struct Loaded {
    pub rules: Rc<Rules>,
    built_in: BuiltIn,
}

pub struct Sandbox {
    service: Service,
    host: SandboxHost,
}

struct SandboxHost {
    now: Cell<Time>,
    decision: RefCell<Decision>,
    /// The name of Turnstile's secret.
    turnstile_secret: Option<String>,
    turnstile_answer: RefCell<Response>,
}

/// What the limiter did with a request.
pub enum Sent {
    /// It refused the request, or the path is one of its own.
    Answered(Rc<Reply>),
    Forwarded {
        delay: Span,
        ticket: Option<Ticket>,
    },
}

impl Loaded {
    pub fn open(path: &Path, host: &HostOption) -> anyhow::Result<Self> {
        let document = crate::system::open(path)?;
        let rules = host.rules_in(&document).map_err(|error| anyhow!(document.annotate(&error)))?;
        let rules = Rc::new(rules.with_max_keys(MOST_KEYS));
        Ok(Self { built_in: BuiltIn::already_read(&document.json()?, rules.clone()), rules })
    }
}

impl Sandbox {
    pub fn new(loaded: &Loaded, now: Time) -> Self {
        let host = SandboxHost {
            now: now.into(),
            decision: RefCell::default(),
            turnstile_secret: loaded.rules.turnstile.as_ref().map(|it| it.secret.clone()),
            turnstile_answer: RefCell::default(),
        };
        Self { service: Service::new(loaded.built_in.clone(), &host), host }
    }

    pub fn now(&self) -> Time {
        self.host.now()
    }

    pub fn set_time(&self, now: Time) {
        self.host.now.set(now);
    }

    pub fn set_turnstile_answer(&self, answer: Response) {
        self.host.turnstile_answer.replace(answer);
    }

    pub fn tickets(&self) -> Tickets<'_> {
        self.service.on(&self.host).tickets()
    }

    /// The decision on the last request that was sent, or whose ticket ended.
    pub fn take_decision(&self) -> Decision {
        self.host.decision.take()
    }

    pub fn send(&self, request: &Described) -> anyhow::Result<Sent> {
        self.take_decision();
        Ok(match at_once(self.service.on(&self.host).admit(request))? {
            Step::Answer(reply) => Sent::Answered(reply),
            Step::Forward(it) => Sent::Forwarded { delay: it.delay, ticket: it.ticket },
        })
    }

    /// The request with its token checked, its customer looked up and its body read.
    pub fn find_facts(&self, request: &Described) -> anyhow::Result<Request> {
        at_once(self.service.on(&self.host).find_facts(request))
    }
}

/// The result of work that does not wait.
pub fn at_once<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    match pin!(work).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => Ok(result),
        Poll::Pending => bail!("the limiter waited for something that no sandbox has"),
    }
}

impl Host for SandboxHost {
    fn platform(&self) -> Platform {
        Platform::Worker
    }

    fn now(&self) -> Time {
        self.now.get()
    }

    fn seed(&self) -> Vec<u8> {
        b"sandbox".into()
    }

    /// Nothing leaves the sandbox, so it may call any URL, and any secret will do.
    fn setting(&self, name: &str) -> Option<String> {
        let is_set = matches!(name, "RLTBE_ALLOW_HTTP" | "RLTBE_SECRET")
            || self.turnstile_secret.as_deref() == Some(name);
        is_set.then(|| "a value that is long enough for a secret".to_owned())
    }

    fn log(&self, _: Level, _: &str) {}

    fn has(&self, _: Store) -> bool {
        false
    }

    fn binds(&self, _: &str) -> bool {
        false
    }

    fn start(&self, _: Io) -> Pending {
        Box::pin(ready(Ok(None)))
    }

    fn fetch(&self, fetch: Fetch) -> Pending<Response> {
        Box::pin(ready(Ok(match fetch.body {
            Some(_) => self.turnstile_answer.borrow().clone(),
            None => Response { status: 404, ..Response::default() },
        })))
    }

    fn sees_every_request(&self) -> bool {
        true
    }

    fn decided(&self, decision: &Decision) {
        self.decision.borrow_mut().clone_from(decision);
    }
}
