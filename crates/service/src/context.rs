//! What every part may use besides its own state: the host, and the telemetry that counts and logs.

use crate::Host;
use crate::telemetry::Telemetry;
use rltbe_limiter::Time;
use std::cell::{RefCell, RefMut};

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub host: &'a dyn Host,
    telemetry: &'a RefCell<Telemetry>,
}

impl<'a> Context<'a> {
    pub fn new(host: &'a dyn Host, telemetry: &'a RefCell<Telemetry>) -> Self {
        Self { host, telemetry }
    }

    pub fn now(self) -> Time {
        self.host.now()
    }

    #[inline(never)]
    pub fn telemetry(self) -> RefMut<'a, Telemetry> {
        self.telemetry.borrow_mut()
    }

    /// Logs an error that traffic can repeat.
    pub fn complain(self, event: &'static str, message: &str) {
        self.telemetry().complain(event, message, self.host);
    }
}
