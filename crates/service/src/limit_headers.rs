//! The limit headers of an allowed request, and how they join those of the origin's response.
//!
//! An origin may have limits of its own: its policies stay beside ours, and its `X-RateLimit-*` stay in
//! place of ours if it has less left. What a cached response says is left is out of date, and is dropped.
//! A response that a shared cache may keep gets none of ours, since they are about one client.
//!
//! `addLimits` in src/js/headers.js does the same for JavaScript, which spares each response a call into
//! the Wasm. tests/support/limit-headers.json holds both to the same cases.

use crate::{Editable, Edits};
use rltbe_limiter::answer::{HEADER_NAMES, write_headers};
use rltbe_limiter::rules::value::number;
use rltbe_limiter::{Decision, Time};

const EXPOSE: &str = "Access-Control-Expose-Headers";
const REMAINING: &str = "X-RateLimit-Remaining";
/// Enough for the headers of three limits.
const USUAL_BYTES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitHeaders {
    /// `X-RateLimit-Remaining` and the two that go with it are last.
    pub headers: Edits,
    pub reader: Reader,
}

/// Who will read the limit headers of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reader {
    /// A page that may read them.
    pub is_page: bool,
    /// The request has `Authorization`, so a shared cache keeps its response only if told to.
    pub is_authorized: bool,
    /// `headers.cacheable` says that others may see them too.
    pub may_be_anyone: bool,
}

impl LimitHeaders {
    pub(crate) fn new(decision: &Decision, reader: Reader, now: Time) -> Self {
        let mut headers = Edits::with_capacity(USUAL_BYTES);
        write_headers(decision, now, &mut |name, value| {
            if headers.is_empty() && reader.is_page {
                headers.set_own(EXPOSE, &HEADER_NAMES.join(", "));
            }
            headers.set_own(name, value);
        });
        Self { headers, reader }
    }

    /// For a gateway, which cannot add to the origin's CORS headers.
    pub(crate) fn without_cors(&self) -> impl Iterator<Item = (&str, &str)> {
        self.headers.iter().filter(|(name, _)| *name != EXPOSE)
    }

    /// For a host whose headers Rust can reach.
    pub fn add_to(&self, response: &mut impl Editable) {
        if self.headers.is_empty() {
            return;
        }
        if figure(response, "age").is_some_and(|age| age > 0.0) {
            response.set("RateLimit", None);
            response.set(REMAINING, None);
        }
        if !self.reader.may_be_anyone
            && let Some(control) = response.get("cache-control")
            && is_shared(&control, self.reader.is_authorized)
        {
            return;
        }
        for (name, value) in self.headers.iter() {
            if name == REMAINING
                && figure(response, name).is_some_and(|it| Some(it) < number(value))
            {
                return;
            }
            // A value that is no list of quoted names could not be parsed together with ours.
            let joins_list = name.starts_with("RateLimit")
                && response.get(name).is_some_and(|list| list.starts_with('"'));
            if joins_list || name == EXPOSE {
                response.append(name, value);
            } else {
                response.set(name, Some(value));
            }
        }
    }
}

fn figure(response: &impl Editable, name: &str) -> Option<f64> {
    number(&response.get(name)?)
}

/// Whether this `Cache-Control` lets a shared cache give a response to another client without asking.
fn is_shared(control: &str, is_authorized: bool) -> bool {
    let control = control.to_ascii_lowercase();
    let directives = || control.split(',').map(str::trim);
    let has = |wanted: &str| directives().any(|directive| directive == wanted);
    let secs = |start: &str| directives().find_map(|it| number(it.strip_prefix(start)?));
    let is_fresh = secs("s-maxage=").or(secs("max-age=")).map_or(has("public"), |secs| secs > 0.0);
    // As RFC 9111 has it, in section 3.5.
    let is_for_anyone =
        !is_authorized || has("public") || has("must-revalidate") || secs("s-maxage=").is_some();
    is_fresh && is_for_anyone && !["private", "no-store", "no-cache"].into_iter().any(has)
}
