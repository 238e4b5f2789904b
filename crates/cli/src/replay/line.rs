//! The request that one line of an access log records.

use crate::CLOUDFLARE;
use rltbe_rules::{Geo, Plan, Request, Target};

/// Fields that are not headers have names that no header can have.
pub const HOST: &str = ":host";
pub const HOST_NAME: &str = ":client-name";
pub const ADDRESS: &str = CLOUDFLARE.address;

pub fn geo_field(part: Geo) -> &'static str {
    match part {
        Geo::Country => ":country",
        Geo::Continent => ":continent",
        Geo::Asn => ":asn",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Unrecognised,
    NoTime,
    NoRequest,
    TooLong,
    BareReturn,
    OutOfOrder,
    Subrequest,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub millis: i64,
    pub has_fraction: bool,
    pub has_query: bool,
    pub status: Option<u16>,
    pub bytes: Option<u64>,
}

/// A logged request. `text` is its method, its URL, and then names and values in turn, each ended by
/// a NUL: millions wait to be put in order, and this way they need no allocation each.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    method: &'a str,
    url: &'a str,
    fields: &'a str,
}

fn next_field<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (field, rest) = text.split_at_checked(memchr::memchr(0, text.as_bytes())?)?;
    *text = rest.get(1..)?;
    Some(field)
}

impl<'a> Logged<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let mut next = || next_field(&mut text).unwrap_or_default();
        Self { method: next(), url: next(), fields: text }
    }

    fn fields(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut rest = self.fields;
        std::iter::from_fn(move || next_field(&mut rest).zip(next_field(&mut rest)))
    }

    /// `Some("")` if the format has the field and this request did not.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        self.fields().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// A field that this request had.
    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.field(name).filter(|value| !value.is_empty())
    }

    /// Makes `request` this one, with as much of it as `plan` reads.
    pub fn fill(&self, request: &mut Request, plan: &Plan) {
        request.begin(plan.for_method(self.method));
        let target = Target::of(self.url);
        let authority = self.value(HOST).unwrap_or(target.authority);
        request.set_line(self.method, Target { authority, ..target });
        for (name, value) in self.fields() {
            let is_header = !name.starts_with(':') && request.plan().reads_header(name);
            if is_header && !value.is_empty() && request.header(name).is_none() {
                request.set_header(name, value, false);
            }
        }
        request.peer = CLOUDFLARE.read(|name| self.value(name));
        for part in Geo::ALL.into_iter().filter(|part| plan.reads_geo(*part)) {
            if let Some(place) = self.value(geo_field(part)) {
                request.geo.push((part, Some(place.to_owned())));
            }
        }
    }
}
