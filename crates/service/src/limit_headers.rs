//! The limit headers of an allowed request, and how they join those of the origin's response.
//!
//! An origin may have limits of its own: its policies stay beside ours, and its `X-RateLimit-*` stay in
//! place of ours if it has less left. What a cached response says is left is out of date, and is dropped.
//! A response that a shared cache may keep gets none of ours, since they are about one client. One that
//! sets a pass is kept from every cache.
//!
//! `addLimits` in src/js/headers.js does the same for JavaScript, which spares each response a call into
//! the Wasm. tests/support/limit-headers.json holds both to the same cases.

use crate::{Editable, Edits};
use rltbe_limiter::answer::{EXPOSE, HeaderValues, Layout, Wording};
use rltbe_limiter::rules::value::number;
use rltbe_limiter::{Decision, Time};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

const REMAINING: &str = "X-RateLimit-Remaining";
const SET_COOKIE: &str = "Set-Cookie";
/// Each tells some cache to keep a response, whatever `Cache-Control` says.
const CACHES_OWN: [&str; 6] = [
    "CDN-Cache-Control",
    "Cloudflare-CDN-Cache-Control",
    "Edge-Control",
    "Surrogate-Control",
    "Vercel-CDN-Cache-Control",
    "X-Accel-Expires",
];
/// When this many wordings are known, all are forgotten.
const MOST_WORDINGS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LimitHeaders {
    known: Option<Rc<KnownWording>>,
    values: HeaderValues,
    pub reader: Reader,
    /// The `Set-Cookie` of each pass that the response has earned.
    pub passes: Vec<String>,
}

/// The wordings that have been used lately, in the order of their layouts.
pub(crate) struct Wordings {
    known: RefCell<Vec<Rc<KnownWording>>>,
    made: Cell<u32>,
}

#[derive(Debug, PartialEq)]
struct KnownWording {
    layout: Layout,
    wording: Wording,
    serial: u32,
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

impl Wordings {
    /// A host may still have the wordings of an earlier service, so `first_serial` is random.
    pub fn new(first_serial: u32) -> Self {
        Self { known: RefCell::default(), made: first_serial.into() }
    }

    fn of(&self, layout: &Layout) -> Option<Rc<KnownWording>> {
        let mut known = self.known.borrow_mut();
        let at = match known.binary_search_by(|known| known.layout.cmp(layout)) {
            Ok(at) => return known.get(at).cloned(),
            Err(at) if known.len() < MOST_WORDINGS => at,
            Err(_) => {
                known.clear();
                0
            }
        };
        let serial = self.made.replace(self.made.get().wrapping_add(1));
        let new = KnownWording { layout: layout.clone(), wording: Wording::new(layout), serial };
        known.insert(at, new.into());
        known.get(at).cloned()
    }
}

impl LimitHeaders {
    /// Takes those of this decision, for the reader that it has.
    pub(crate) fn read(&mut self, decision: &Decision, wordings: &Wordings, now: Time) {
        self.passes.clear();
        self.values.read(decision, now);
        self.values.layout.is_for_page = self.reader.is_page;
        self.known =
            if self.values.numbers.is_empty() { None } else { wordings.of(&self.values.layout) };
    }

    /// Their text with blanks, unless there are no headers. With it comes a serial number, under which a
    /// host can keep what it makes of that text.
    pub fn wording(&self) -> Option<(u32, &Wording)> {
        self.known.as_ref().map(|known| (known.serial, &known.wording))
    }

    /// What fills the blanks.
    pub fn numbers(&self) -> &[u64] {
        &self.values.numbers
    }

    /// Calls `emit` with the name and value of each.
    fn write(&self, emit: &mut dyn FnMut(&'static str, &str)) {
        if let Some((_, wording)) = self.wording() {
            wording.fill(self.numbers(), emit);
        }
    }

    /// The passes come first.
    pub fn to_edits(&self) -> Edits {
        let mut edits = Edits::default();
        for pass in &self.passes {
            edits.set_own(SET_COOKIE, pass);
        }
        self.write(&mut |name, value| edits.set_own(name, value));
        edits
    }

    /// For a gateway, which cannot add to the origin's CORS headers.
    pub(crate) fn set_without_cors(&self, edits: &mut Edits) {
        self.write(&mut |name, value| {
            if name != EXPOSE {
                edits.set_own(name, value);
            }
        });
    }

    /// For a host whose headers Rust can reach.
    pub fn add_to(&self, response: &mut impl Editable) {
        if !self.passes.is_empty() {
            response.set("Cache-Control", Some("private, no-store"));
            for name in CACHES_OWN {
                response.set(name, None);
            }
            for pass in &self.passes {
                response.append(SET_COOKIE, pass);
            }
        }
        if self.known.is_none() {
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
        let mut origin_has_less = false;
        self.write(&mut |name, value| {
            origin_has_less |= name == REMAINING
                && figure(response, name).is_some_and(|it| Some(it) < number(value));
            if origin_has_less {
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
        });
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
