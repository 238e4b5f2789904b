//! A request as the service sees it. Each fact is fetched from JavaScript when first asked for.

use crate::flags::{ELSEWHERE, Flags, OWN_LOOKUP};
use crate::platform::{self, Headers, NativeRequest};
use rltbe_service::limiter::Span;
use rltbe_service::rules::{Fault, Geo, PeerHeaders, Request, Target, parse_address};
use rltbe_service::{Incoming, Pending, Sight};
use std::cell::OnceCell;
use std::net::IpAddr;
use wasm_bindgen::JsValue;
use worker::js_sys::{JsString, Reflect};

/// The second is sent when a zone has Pseudo IPv4 turned on.
const PEER: PeerHeaders =
    PeerHeaders { address: "cf-connecting-ip", real_ipv6: "cf-connecting-ipv6" };

const LOOKUP_DEADLINE: Span = Span::secs(5.0);

pub struct Fetched {
    flags: Flags,
    native: NativeRequest,
    native_headers: Headers,
    method: String,
    url: String,
    headers: Memo,
    geo: [OnceCell<Result<Option<String>, Fault>>; 3],
    peer: OnceCell<Option<IpAddr>>,
    connection: OnceCell<String>,
}

/// The headers read so far: a list that can grow while its values are borrowed.
#[derive(Default)]
struct Memo(OnceCell<Box<(String, Option<String>, Memo)>>);

impl Fetched {
    pub fn new(native: NativeRequest, method: String, url: String, flags: u8) -> Self {
        let (headers, geo, peer, connection) = Default::default();
        Self {
            flags: Flags(flags),
            native_headers: native.headers(),
            native,
            method,
            url,
            headers,
            geo,
            peer,
            connection,
        }
    }

    fn read_geo(&self, part: Geo) -> Result<Option<String>, Fault> {
        let Some(cf) = self.native.cf() else { return Ok(None) };
        let value = Reflect::get(&cf, &part.name().into()).unwrap_or(JsValue::UNDEFINED);
        let text = match part {
            Geo::Asn => value.as_f64().map(|asn| (asn as u32).to_string()),
            _ => value.as_string(),
        };
        let is_readable = text.is_some() || value.is_null_or_undefined();
        is_readable.then_some(text).ok_or(Fault::Unreadable(part))
    }
}

impl Request for Fetched {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    fn header(&self, name: &str) -> Option<&str> {
        let read = || Box::new((name.to_owned(), self.native_headers.read(name), Memo::default()));
        let mut memo = &self.headers;
        loop {
            let (known, value, rest) = &**memo.0.get_or_init(read);
            if known == name {
                return value.as_deref();
            }
            memo = rest;
        }
    }

    fn repeats(&self, name: &str) -> bool {
        platform::is_repeated(&self.native, name)
    }

    fn peer(&self) -> Option<IpAddr> {
        *self.peer.get_or_init(|| match self.flags.has(ELSEWHERE) {
            true => parse_address(&self.native.address()?),
            false => PEER.read(self),
        })
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        let Some(cell) = self.geo.get(part as usize) else { return Ok(None) };
        let read = cell.get_or_init(|| self.read_geo(part));
        read.as_ref().map(Option::as_deref).map_err(Fault::clone)
    }

    fn connection(&self) -> &str {
        let read = || match self.flags.has(ELSEWHERE) {
            true => self.native.connection(),
            false => self.native.cf()?.tls_client_random().as_string(),
        };
        self.connection.get_or_init(|| read().unwrap_or_default())
    }
}

impl Incoming for Fetched {
    fn id(&self) -> Option<&str> {
        self.header("cf-ray")
    }

    fn header_names(&self, prefix: &str) -> Vec<String> {
        let names = platform::with_name(prefix, &|prefix| {
            platform::names_starting(&self.native_headers, prefix)
        });
        names.iter().flat_map(|names| names.lines()).map(str::to_owned).collect()
    }

    fn read_body(&self, most: usize, deadline: Span) -> Pending<usize> {
        let read = platform::settled(platform::read_body(deadline.as_millis(), &self.native, most));
        Box::pin(async { Ok(read.await?.as_f64().unwrap_or(0.0) as usize) })
    }

    fn copy_body(&self, start: &mut [u8]) {
        platform::copy_body(&self.native, start);
    }

    fn normalise(&self, text: &str) -> String {
        JsString::from(text).normalize("NFKC").into()
    }

    fn peer_headers(&self) -> Option<PeerHeaders> {
        (!self.flags.has(ELSEWHERE)).then_some(PEER)
    }

    fn sight(&self) -> Sight {
        self.flags.sight()
    }

    fn has_own_lookup(&self) -> bool {
        self.flags.has(OWN_LOOKUP)
    }

    fn own_lookup(&self) -> Pending {
        let found = platform::settled(self.native.customer(LOOKUP_DEADLINE.as_millis()));
        Box::pin(async { Ok(found.await?.as_string()) })
    }
}
