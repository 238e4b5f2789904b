//! The heads of a request and of its response, in Envoy.

use crate::pairs::Pairs;
use proxy_wasm::{hostcalls, types::MapType};
use rltbe_rules::{Platform, Request, Target, parse_address};
use rltbe_service::limiter::Span;
use rltbe_service::{Editable, Incoming, IoError, Pending};
use std::borrow::Cow;
use std::future::ready;

/// A copy of the request's head, since a decision may outlast the callback that began it.
pub struct Head {
    headers: Pairs,
    /// The peer's address and port.
    source: Vec<u8>,
}

/// A [`Head`], as the service reads it.
pub struct Arrived<'a> {
    head: &'a Head,
    method: Cow<'a, str>,
    /// The path and the query.
    url: Cow<'a, str>,
    authority: Cow<'a, str>,
}

impl Head {
    pub fn read() -> Self {
        let source = hostcalls::get_property(vec!["source", "address"]).ok().flatten();
        Self {
            headers: Pairs::read(MapType::HttpRequestHeaders),
            source: source.unwrap_or_default(),
        }
    }

    pub fn arrived(&self) -> Arrived<'_> {
        let text =
            |name| String::from_utf8_lossy(self.headers.values(name).next().unwrap_or_default());
        Arrived {
            head: self,
            method: text(":method"),
            url: text(":path"),
            authority: text(":authority"),
        }
    }
}

impl Incoming for Arrived<'_> {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target { authority: &self.authority, ..Target::of(&self.url) }
    }

    fn read_head(&self, request: &mut Request) {
        let Head { headers, source } = self.head;
        request.sight = Platform::Envoy.sight();
        request.set_header("host", &self.authority, false);
        for (name, _) in headers.iter().filter(|(name, _)| !name.starts_with(b":")) {
            if let Ok(name) = str::from_utf8(name)
                && request.plan().reads_header(name)
                && request.header(name).is_none()
            {
                request.set_values(name, headers.values(name));
            }
        }
        let source = String::from_utf8_lossy(source);
        request.peer = parse_address(&source);
        request.connection.push_str(&source);
    }

    fn id(&self) -> Option<&str> {
        str::from_utf8(self.head.headers.values("x-request-id").next()?).ok()
    }

    fn read_body(&self, _: usize, _: Span) -> Pending<usize> {
        Box::pin(ready(Err(IoError::failed("the Envoy filter reads none"))))
    }

    fn copy_body(&self, _: &mut [u8]) {}
}

/// The headers of the request or response in hand.
pub struct Headers {
    map: MapType,
    /// As they came. Envoy need not be asked for one that is not among these.
    first: Pairs,
}

impl Headers {
    /// These can only be changed.
    pub fn of_request() -> Self {
        Self { map: MapType::HttpRequestHeaders, first: Pairs::default() }
    }

    pub fn of_response() -> Self {
        Self { map: MapType::HttpResponseHeaders, first: Pairs::read(MapType::HttpResponseHeaders) }
    }
}

impl Editable for Headers {
    fn get(&self, name: &str) -> Option<String> {
        self.first.values(name).next()?;
        let value = hostcalls::get_map_value_bytes(self.map, name).ok()??;
        Some(String::from_utf8_lossy(&value).into_owned())
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        let _ = hostcalls::set_map_value(self.map, name, value);
    }

    fn append(&mut self, name: &str, value: &str) {
        let _ = hostcalls::add_map_value(self.map, name, value);
    }
}
