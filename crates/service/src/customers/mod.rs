//! Finds the customer behind a request's credential. Only the credential's SHA-256 is kept or sent.

mod directory;

pub use directory::{Digest, Directory, Outcome};

use crate::arrival::Arrival;
use crate::host::Pauses;
use crate::room::Use;
use crate::{Edits, Fetch, Host, Hosted, Io, IoError, Pending, State};
use directory::Turn;
use rltbe_limiter::rules::file::Customers;
use rltbe_limiter::rules::{Absent, Customer, Facts, Fault, MAX_CUSTOMER_BYTES, Rules};
use sha2::{Digest as _, Sha256};
use std::rc::Rc;

fn digest_of(request: &Arrival, rules: &Rules) -> Result<Option<Digest>, Fault> {
    let Some(customers) = &rules.customers else { return Ok(None) };
    let credential = customers.credential(&Facts::new(request, rules))?;
    Ok(credential.map(|credential| Sha256::digest(credential.as_bytes()).into()))
}

fn read(answer: Result<Option<String>, IoError>) -> Result<Option<Rc<Customer>>, String> {
    let json = answer.map_err(|why| why.to_string())?;
    Ok(json.as_deref().map(Customer::from_json).transpose()?.map(Rc::new))
}

impl State {
    /// Gives the request its customer, or its lack of one, if that needs no lookup. Otherwise
    /// returns what to look up.
    pub fn recall_customer(&mut self, request: &Arrival, host: &dyn Host) -> Option<Digest> {
        if request.customer.get().is_some() {
            return None;
        }
        if request.asks_program() {
            return None;
        }
        let outcome = match digest_of(request, self.limiter.rules()) {
            Ok(Some(digest)) => match self.directory.recall(&digest, host.now()) {
                Some(outcome) => Ok(outcome),
                None => return Some(digest),
            },
            Ok(None) => Ok(Err(Absent::NotGiven)),
            Err(fault) => Err(fault),
        };
        request.customer.get_or_init(|| outcome);
        None
    }
}

impl Hosted<'_> {
    /// Gives the request its customer, with one lookup at a time for each credential.
    pub(crate) async fn find_customer(self, request: &Arrival<'_>) {
        if request.asks_program() {
            return self.ask_program(request).await;
        }
        let mut pauses = Pauses::default();
        loop {
            let Some(digest) = self.state().recall_customer(request, self.host) else { return };
            let turn = self.state().directory.book(&digest, self.host.now());
            let outcome = match turn {
                Turn::Yours => self.look_up(&digest).await,
                Turn::NoRoom => Err(Absent::Unavailable),
                Turn::Wait => {
                    pauses.next(self.host).await;
                    continue;
                }
            };
            request.wasted_lookup.set(outcome.is_err());
            request.customer.get_or_init(|| Ok(outcome));
            return;
        }
    }

    /// What the program's own lookup finds is not remembered.
    async fn ask_program(self, request: &Arrival<'_>) {
        let outcome = match read(request.incoming.own_lookup().await) {
            Ok(found) => found.ok_or(Absent::Unknown),
            Err(why) => {
                self.state().telemetry.fresh.lookup_errors += 1;
                self.state().complain("lookup_failed", &why, self.host);
                Err(Absent::Unavailable)
            }
        };
        request.wasted_lookup.set(outcome.is_err());
        request.customer.get_or_init(|| Ok(outcome));
    }

    /// Makes a lookup that has been booked, and remembers what comes of it.
    pub(crate) async fn look_up(self, digest: &Digest) -> Outcome {
        let (rules, since) = (self.rules(), self.host.now());
        let customers = rules.customers.as_ref().ok_or(Absent::NotGiven)?;
        let answer = read(self.ask_source(customers, digest).await);

        let (state, now) = (&mut *self.state(), self.host.now());
        state.telemetry.fresh.lookups += 1;
        let about = |what: &str| {
            format!("The customer {}…: {what}.", hex(digest).get(..12).unwrap_or_default())
        };
        // The rules may have come to name another source meanwhile.
        let mut discarded = Directory::default();
        let is_current = state.limiter.rules().customers.as_ref() == Some(customers);
        let directory = if is_current { &mut state.directory } else { &mut discarded };
        match answer {
            Ok(Some(customer)) => {
                let room = Use::Customers.ceiling(&rules);
                directory.found(digest, customer.clone(), since, customers.ttl(), room);
                if let Some(mistake) = customer.mistake(&rules) {
                    state.complain("customer_invalid", &about(&mistake), self.host);
                }
                Ok(customer)
            }
            Ok(None) => directory.unknown(digest, now),
            Err(why) => {
                let outcome = directory.failed(digest, now);
                state.telemetry.fresh.lookup_errors += 1;
                state.complain("lookup_failed", &about(&why), self.host);
                outcome
            }
        }
    }

    fn ask_source(self, customers: &Customers, digest: &Digest) -> Pending {
        let (name, most) = (hex(digest), MAX_CUSTOMER_BYTES);
        if let Some(binding) = &customers.kv {
            return self.host.start(Io::KvGet { binding, key: &name, most });
        }
        let url = customers.url.as_deref().unwrap_or("https://customers/");
        if let Err(why) = self.host.trust_url("customers.url", url) {
            return Box::pin(std::future::ready(Err(IoError::Failed(why))));
        }
        let url = url.split_once('#').map_or(url, |(url, _)| url);
        let joint = if url.contains('?') { '&' } else { '?' };
        let pairs = customers.headers.as_ref().and_then(|binding| self.host.text(binding));
        let headers = Edits::from_pairs(&pairs.unwrap_or_default());
        let url = format!("{url}{joint}credential_sha256={name}");
        let service = customers.service.as_deref();
        let response = self.host.fetch(Fetch { service, ..Fetch::get(&url, &headers, most) });
        Box::pin(async { response.await?.found() })
    }
}

fn hex(digest: &Digest) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
