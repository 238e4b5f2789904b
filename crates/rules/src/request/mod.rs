//! What the rules can know about a request.

mod absent;
mod address;
mod body;
mod described;
mod facts;
mod fields;

pub use absent::Absent;
pub use address::{PeerHeaders, parse_address};
pub(crate) use body::BodyUse;
pub use body::{Body, USUAL_BODY_BYTES};
pub use described::Described;
pub use facts::Facts;
pub(crate) use fields::one_spelling;

use crate::{Customer, Rules};
use serde_json::{Map, Value};
use std::{net::IpAddr, rc::Rc};

/// A request, wherever it comes from: the Worker, a log, the command line. Rules ask only for what
/// they need, so an answer may be worked out late.
pub trait Request {
    fn method(&self) -> &str;

    fn target(&self) -> Target<'_>;

    /// `name` is in lower case. The values of a repeated header are joined.
    fn header(&self, name: &str) -> Option<&str>;

    /// Whether a header came more than once, if the host can tell.
    fn repeats(&self, _name: &str) -> bool {
        false
    }

    /// The address that connected: the client's, or that of a proxy in front.
    fn peer(&self) -> Option<IpAddr>;

    fn geo(&self, _part: Geo) -> Result<Option<&str>, Fault> {
        Ok(None)
    }

    /// Any text that, with the address, tells one connection from another.
    fn connection(&self) -> &str {
        ""
    }

    /// Whether someone else is asking about this request, so that its address is not the connection's.
    fn is_relayed(&self) -> bool {
        false
    }

    /// Whether it is a program's question, which need not be about any address.
    fn is_question(&self) -> bool {
        false
    }

    /// Fails if nobody will say what becomes of it, though a rule needs to know.
    fn promises_response(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// The claims of the request's token, once it is verified.
    fn claims(&self) -> Found<'_, Map<String, Value>> {
        Ok(Err(Absent::NotGiven))
    }

    /// The customer whom the request's credential stands for.
    fn customer(&self) -> Found<'_, Customer> {
        Ok(Err(Absent::NotGiven))
    }

    /// What these rules read in the body.
    fn body(&self, rules: &Rules) -> Result<Rc<Body>, Fault>
    where
        Self: Sized,
    {
        Ok(Body::read(&[], self, rules).into())
    }

    /// The text in Unicode's form NFKC. A platform that can do this spares its bundle 58 KiB of tables.
    fn nfkc(&self, text: &str) -> String
    where
        Self: Sized,
    {
        unicode_normalization::UnicodeNormalization::nfkc(text).collect()
    }

    /// Whom a service is asking about.
    fn user(&self) -> Option<&str> {
        None
    }
}

/// What a credential stands for, or why there is nothing.
pub type Found<'a, T> = Result<Result<&'a T, Absent>, Fault>;

/// The parts of a URL, as they were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target<'a> {
    /// Empty if it is not known.
    pub scheme: &'a str,
    pub authority: &'a str,
    pub path: &'a str,
    pub query: &'a str,
}

impl<'a> Target<'a> {
    /// Splits a whole URL, or one that starts at its path.
    pub fn of(url: &'a str) -> Self {
        let (url, _) = cut(url, b'#');
        let (url, query) = cut(url, b'?');
        let mark = url.bytes().position(|byte| matches!(byte, b':' | b'/'));
        let after_scheme =
            |(scheme, rest): (&'a str, &'a str)| Some((scheme, rest.strip_prefix("://")?));
        let (scheme, url) =
            mark.and_then(|at| after_scheme(url.split_at_checked(at)?)).unwrap_or(("", url));
        let start = url.bytes().position(|byte| byte == b'/');
        let (authority, path) = start.and_then(|at| url.split_at_checked(at)).unwrap_or((url, "/"));
        let query = query.unwrap_or_default();
        Self { scheme, authority, path, query }
    }
}

/// What comes before an ASCII mark, and what comes after it if it is there. On text as short as a
/// path, this takes a fraction of the time of `split_once`.
#[inline]
pub fn cut(text: &str, mark: u8) -> (&str, Option<&str>) {
    match text.bytes().position(|byte| byte == mark) {
        Some(at) => (text.get(..at).unwrap_or_default(), text.get(at + 1..)),
        None => (text, None),
    }
}

/// The segments of a path, after its first slash.
#[inline]
pub(crate) fn segments_of(path: &str) -> impl Iterator<Item = &str> {
    let (_, mut rest) = cut(path, b'/');
    std::iter::from_fn(move || {
        let segment;
        (segment, rest) = cut(rest?, b'/');
        Some(segment)
    })
}

/// Where the platform places the client.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Geo {
    Country,
    Continent,
    Asn,
}

impl Geo {
    pub fn name(self) -> &'static str {
        match self {
            Self::Country => "country",
            Self::Continent => "continent",
            Self::Asn => "asn",
        }
    }
}

/// Why a rule could not be evaluated.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// The request gets this status and explanation. With a 503, the limiter is at fault and not the client.
    Rejected(u16, String),
    /// The platform gave a value that makes no sense. The rule is skipped.
    Unreadable(Geo),
    /// The rule cannot go on until the caller has fetched this.
    Needs(Fact),
}

/// What can be known of a request only by waiting for it, and so is fetched only when a rule asks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// The claims of its token, which must be verified.
    Claims,
    /// The customer behind its credential, who must be looked up.
    Customer,
    Body,
}
