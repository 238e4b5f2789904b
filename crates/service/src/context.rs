//! What every part may use besides its own state: the host, and the telemetry that counts and logs.

use crate::Host;
use crate::telemetry::Telemetry;
use rltbe_limiter::{Issued, Time};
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

    /// The cookies of the passes that are issued. The log is told of one that is not.
    pub fn cookies_of(self, issued: Issued) -> Vec<String> {
        if let Some(rule) = issued.withheld_by {
            let message = format!(
                "An address has earned all the passes that the rule \"{rule}\" allows it. If many people share it, raise `pass.per_address`."
            );
            self.complain("pass_withheld", &message);
        }
        issued.cookies
    }

    /// Logs an error that traffic can repeat.
    pub fn complain(self, event: &'static str, message: &str) {
        self.telemetry().complain(event, message, self.host);
    }
}
