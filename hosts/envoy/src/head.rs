//! The heads of a request and of its response, in Envoy.

use proxy_wasm::{hostcalls, types::MapType};
use rltbe_rules::{Described, PeerHeaders, Request, Target};
use rltbe_service::limiter::Span;
use rltbe_service::{Editable, Incoming, IoError, Pending, Sight};
use std::{future::ready, net::IpAddr};

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_else(|it| String::from_utf8_lossy(it.as_bytes()).into())
}

/// A copy of the request's head, since a decision may outlast the callback that began it.
pub struct Head(Described);

impl Head {
    pub fn read() -> Self {
        let source = hostcalls::get_property(vec!["source", "address"]).ok().flatten();
        let mut request =
            Described { connection: source.map(text).unwrap_or_default(), ..Described::default() };
        request.peer = rltbe_rules::parse_address(&request.connection);
        for (name, value) in
            hostcalls::get_map_bytes(MapType::HttpRequestHeaders).unwrap_or_default()
        {
            match &*name {
                ":method" => request.method = text(value),
                ":path" => request.url = text(value),
                ":authority" => request.headers.push(("host".to_owned(), text(value))),
                _ if request.header(&name).is_some() => request = request.with(&name, &text(value)),
                _ => request.headers.push((name, text(value))),
            }
        }
        Self(request)
    }
}

impl Request for Head {
    fn method(&self) -> &str {
        self.0.method()
    }

    fn target(&self) -> Target<'_> {
        Target { authority: self.header("host").unwrap_or_default(), ..self.0.target() }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.0.header(name)
    }

    fn repeats(&self, name: &str) -> bool {
        self.0.repeats(name)
    }

    fn peer(&self) -> Option<IpAddr> {
        self.0.peer
    }

    fn connection(&self) -> &str {
        &self.0.connection
    }
}

impl Incoming for Head {
    fn id(&self) -> Option<&str> {
        self.header("x-request-id")
    }

    fn header_names(&self, prefix: &str) -> Vec<String> {
        self.0.header_names(prefix)
    }

    fn read_body(&self, _: usize, _: Span) -> Pending<usize> {
        Box::pin(ready(Err(IoError::failed("the Envoy filter reads none"))))
    }

    fn copy_body(&self, _: &mut [u8]) {}

    fn normalise(&self, text: &str) -> String {
        self.nfkc(text)
    }

    fn peer_headers(&self) -> Option<PeerHeaders> {
        None
    }

    fn sight(&self) -> Sight {
        crate::SIGHT
    }
}

/// The headers of the request or response in hand.
pub struct Headers(pub MapType);

impl Editable for Headers {
    fn get(&self, name: &str) -> Option<String> {
        hostcalls::get_map_value_bytes(self.0, name).ok()?.map(text)
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        let _ = hostcalls::set_map_value(self.0, name, value);
    }

    fn append(&mut self, name: &str, value: &str) {
        let _ = hostcalls::add_map_value(self.0, name, value);
    }
}
