//! What the service needs from the platform that it runs on.

use crate::{Edits, Sight};
use rltbe_limiter::rules::{PeerHeaders, Request, Rules};
use rltbe_limiter::{Span, Time};
use std::pin::Pin;

/// Work that is under way, whether or not it is awaited. It ends in its result or in a sentence
/// that says what went wrong.
pub type Pending<T = Option<String>> = Pin<Box<dyn Future<Output = Result<T, String>>>>;

/// The sentence must hold this if the deadline passed.
pub const TIMED_OUT: &str = "no answer within";
/// It must hold this if a ledger turned the call away, and must not be tried again.
pub const OVERLOADED: &str = "is overloaded";

/// A fetch that has not ended by then was lost with the request that began it.
pub(crate) const LOST_AFTER: Span = Span::secs(6.0);

/// A request cannot await another's fetch, so it looks in at pauses that grow from 2 to 100 ms.
#[derive(Default)]
pub(crate) struct Patience(Span);

impl Patience {
    pub async fn pause(&mut self, host: &dyn Host) {
        self.0 = (self.0 * 1.5).max(Span::millis(2.0)).min(Span::millis(100.0));
        host.sleep(self.0).await;
    }
}

pub trait Host {
    fn now(&self) -> Time;

    /// Random bytes that no client can guess. A service asks once, when it is made.
    fn seed(&self) -> Vec<u8>;

    /// A variable or a secret, such as `RLTBE_ADMIN_TOKEN`.
    fn setting(&self, name: &str) -> Option<String>;

    /// `line` is one JSON object.
    fn log(&self, level: Level, line: &str);

    fn has(&self, store: Store) -> bool;

    /// Whether there is a KV namespace or a service of this name.
    fn binds(&self, name: &str) -> bool;

    /// Starts `io` at once. It must end, in an error if need be, within [`Io::deadline`].
    fn start(&self, io: Io) -> Pending;

    /// Whether only programs on the same machine can call. If so, and no token is set, gateways need none.
    fn is_private(&self) -> bool {
        false
    }

    /// What must be done before this host can be trusted with a quota, if anything.
    fn lacks_for_quotas(&self) -> Option<&str> {
        None
    }

    /// The most that it ever sees of a request.
    fn sight(&self) -> Sight {
        Sight::ALL
    }

    /// Whether an instance takes one request at a time, so that a flood meets ever new ones.
    fn is_short_lived(&self) -> bool {
        false
    }

    fn neighbours(&self) -> Neighbours {
        Neighbours::default()
    }

    /// Called when other rules come into force.
    fn enforcing(&self, _rules: &Rules) {}
}

/// The other limiters in the same program, which have the same settings.
#[derive(Clone, Default, PartialEq)]
pub struct Neighbours {
    pub names: Vec<Option<String>>,
    /// The program makes each limiter when it first needs it, so there may be more.
    pub is_open_ended: bool,
}

/// A request as a host receives it. Its body and its claims are the service's to work out.
pub trait Incoming: Request {
    /// The platform's name for this request, which the log repeats.
    fn id(&self) -> Option<&str>;

    /// The names of the headers that start with `prefix`, in lower case.
    fn header_names(&self, prefix: &str) -> Vec<String>;

    /// Reads the body, and may stop once it has more than `most` bytes. Gives how many it has. A
    /// later call goes on from there, and the origin must still get it all.
    fn read_body(&self, most: usize, deadline: Span) -> Pending<usize>;

    /// Fills `start` from what has been read.
    fn copy_body(&self, start: &mut [u8]);

    /// As [`Request::nfkc`].
    fn normalise(&self, text: &str) -> String;

    /// Where the platform names the peer, so that a request described to `check` can do the same.
    /// Such a platform also appends the peer to `X-Forwarded-For`.
    fn peer_headers(&self) -> Option<PeerHeaders>;

    fn sight(&self) -> Sight {
        Sight::ALL
    }

    /// Whether the program finds this request's customer itself, in place of the rules' lookup.
    fn has_own_lookup(&self) -> bool {
        false
    }

    /// Gives the customer as JSON, if there is one.
    fn own_lookup(&self) -> Pending {
        Box::pin(std::future::ready(Ok(None)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Info,
    Error,
}

/// A host may lack any of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    /// Shared by the isolates of one location. It may forget, and the last writer wins.
    Cache,
    /// Holds the live rules. A read may be out of date.
    Config,
    Ledger,
}

#[derive(Clone, Copy, Debug)]
pub enum Io<'a> {
    Sleep(Span),
    /// Gives some text if the signature is genuine. `key` is the secret for HS256, and otherwise a
    /// JSON Web Key.
    Verify {
        algorithm: &'a str,
        key: &'a str,
        signed: &'a str,
        signature: &'a [u8],
    },
    /// Fails unless the answer is a success. Follows no redirect.
    Post {
        url: &'a str,
        headers: &'a Edits,
        body: &'a str,
    },
    /// Gives the body of a 200, or nothing for a 404, and otherwise fails. Follows no redirect. It
    /// may stop reading once it has more than `most` bytes.
    Get {
        url: &'a str,
        /// The binding of a service that answers in place of the network.
        service: Option<&'a str>,
        headers: &'a Edits,
        most: usize,
    },
    /// As [`Self::Get`], from one of the user's own KV namespaces.
    KvGet {
        binding: &'a str,
        key: &'a str,
        most: usize,
    },
    CacheGet {
        url: &'a str,
    },
    CachePut {
        url: &'a str,
        text: &'a str,
        lifetime: Span,
    },
    ConfigGet {
        key: &'a str,
    },
    ConfigPut {
        key: &'a str,
        text: &'a str,
    },
    /// Carries a message to the [`Ledger`](crate::ledger::Ledger) of that name, and gives its answer.
    Ledger {
        object: &'a str,
        message: &'a str,
    },
    /// Posts a message to another host's ledger route, and gives the body of a 200. Any other answer
    /// fails, with its status and the start of its body. Follows no redirect.
    FarLedger {
        url: &'a str,
        headers: &'a Edits,
        message: &'a str,
    },
}

/// From the status and the body of an HTTP answer to the outcome of an [`Io`].
pub type Judge = fn((u16, String)) -> Result<Option<String>, String>;

impl Io<'_> {
    /// For a host that makes HTTP calls in Rust.
    pub fn judge(&self) -> Judge {
        match self {
            Self::FarLedger { .. } => |(status, body)| match status {
                200 => Ok(Some(body)),
                _ => Err(format!("the ledger answered {status}: {body:.300}")),
            },
            Self::Post { .. } => |(status, _)| match status {
                200..300 => Ok(None),
                _ => Err(format!("the collector answered {status}")),
            },
            _ => |(status, body)| match status {
                200 => Ok(Some(body)),
                404 => Ok(None),
                _ => Err(format!("the source answered {status}")),
            },
        }
    }

    pub fn deadline(&self) -> Span {
        match self {
            Self::Sleep(span) => *span,
            Self::Ledger { .. } | Self::FarLedger { .. } => rltbe_ledger::TIMEOUT,
            _ => Span::secs(5.0),
        }
    }
}

impl dyn Host + '_ {
    /// A setting without the spaces around it, unless it is unset or blank.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.setting(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether there is a ledger, here or at another host.
    pub(crate) fn reaches_ledger(&self) -> bool {
        self.has(Store::Ledger) || self.text("RLTBE_LEDGER_URL").is_some()
    }

    pub(crate) async fn sleep(&self, span: Span) {
        if span > Span::ZERO {
            let _ = self.start(Io::Sleep(span)).await;
        }
    }
}
