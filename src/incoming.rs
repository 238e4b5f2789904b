//! A request that JavaScript holds, as the service reads it.

use crate::flags::{ELSEWHERE, Flags, OWN_LOOKUP};
use crate::platform::{self, NativeRequest};
use rltbe_service::limiter::Span;
use rltbe_service::rules::{Geo, PeerHeaders, Plan, Request, Target, parse_address};
use rltbe_service::{Incoming, Pending, pairs_in};
use std::cell::{LazyCell, OnceCell, RefCell};
use std::rc::{Rc, Weak};
use wasm_bindgen::JsValue;
use worker::js_sys::{Reflect, Set};

/// The second is sent when a zone has Pseudo IPv4 turned on.
const PEER: PeerHeaders =
    PeerHeaders { address: "cf-connecting-ip", real_ipv6: "cf-connecting-ipv6" };

const LOOKUP_DEADLINE: Span = Span::secs(5.0);

thread_local! {
    /// The headers of each plan that is in use, as JavaScript looks them up.
    static WANTED: RefCell<Vec<(Weak<[String]>, Set)>> = const { RefCell::new(Vec::new()) };
}

pub struct Fetched {
    flags: Flags,
    native: NativeRequest,
    method: String,
    url: String,
    id: OnceCell<Option<String>>,
}

impl Fetched {
    pub fn new(native: NativeRequest, method: String, url: String, flags: u8) -> Self {
        Self { flags: Flags(flags), native, method, url, id: OnceCell::new() }
    }

    /// The names and values of the headers that `plan` reads, and of those that name the peer.
    fn header_lines(&self, plan: &Plan) -> String {
        let Some(names) = plan.headers() else {
            return platform::header_lines(&self.native, None);
        };
        WANTED.with_borrow_mut(|sets| {
            let is_it = |(known, _): &&(Weak<_>, Set)| std::ptr::eq(known.as_ptr(), &**names);
            if let Some((_, wanted)) = sets.iter().find(is_it) {
                return platform::header_lines(&self.native, Some(wanted));
            }
            let wanted = Set::default();
            for name in names.iter().map(String::as_str).chain([PEER.address, PEER.real_ipv6]) {
                wanted.add(&name.into());
            }
            let lines = platform::header_lines(&self.native, Some(&wanted));
            sets.retain(|(known, _)| known.strong_count() > 0);
            sets.push((Rc::downgrade(names), wanted));
            lines
        })
    }

    /// What Cloudflare adds to a request: the place and the connection.
    fn read_cf(&self, request: &mut Request) {
        let plan = request.plan().clone();
        let cf = LazyCell::new(|| self.native.cf());
        if plan.reads_connection
            && let Some(cf) = &*cf
        {
            request.connection = cf.tls_client_random().as_string().unwrap_or_default();
        }
        for part in Geo::ALL.into_iter().filter(|part| plan.reads_geo(*part)) {
            let Some(cf) = &*cf else { return };
            let value = Reflect::get(cf, &part.name().into()).unwrap_or(JsValue::UNDEFINED);
            let text = match part {
                _ if value.is_null_or_undefined() => continue,
                Geo::Asn => value.as_f64().map(|asn| (asn as u32).to_string()),
                Geo::Country | Geo::Continent => value.as_string(),
            };
            request.geo.push((part, text));
        }
    }
}

impl Incoming for Fetched {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    fn read_head(&self, request: &mut Request) {
        request.sight = self.flags.sight();
        let lines = self.header_lines(request.plan());
        if !self.flags.has(ELSEWHERE) {
            // Cloudflare joins a header that came twice, so nothing tells that it did.
            for (name, value) in pairs_in(&lines) {
                request.set_header(name, value, false);
            }
            let header = |wanted: &str| pairs_in(&lines).find(|(name, _)| *name == wanted);
            request.peer = PEER.read(|name| header(name).map(|(_, value)| value));
            return self.read_cf(request);
        }
        let repeated = LazyCell::new(|| platform::repeated_names(&self.native));
        for (name, value) in pairs_in(&lines) {
            request.set_header(name, value, value.contains(',') && repeated.has(&name.into()));
        }
        request.peer = self.native.address().and_then(|address| parse_address(&address));
        if request.plan().reads_connection {
            request.connection = self.native.connection().unwrap_or_default();
        }
    }

    fn id(&self) -> Option<&str> {
        self.id.get_or_init(|| self.native.headers().read("cf-ray")).as_deref()
    }

    fn read_body(&self, most: usize, deadline: Span) -> Pending<usize> {
        let read = platform::settled(platform::read_body(deadline.as_millis(), &self.native, most));
        Box::pin(async { Ok(read.await?.as_f64().unwrap_or(0.0) as usize) })
    }

    fn copy_body(&self, start: &mut [u8]) {
        platform::copy_body(&self.native, start);
    }

    fn peer_headers(&self) -> Option<PeerHeaders> {
        (!self.flags.has(ELSEWHERE)).then_some(PEER)
    }

    fn has_own_lookup(&self) -> bool {
        self.flags.has(OWN_LOOKUP)
    }

    fn own_lookup(&self) -> Pending {
        let found = platform::settled(self.native.customer(LOOKUP_DEADLINE.as_millis()));
        Box::pin(async { Ok(found.await?.as_string()) })
    }
}
