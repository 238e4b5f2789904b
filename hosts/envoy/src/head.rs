//! The heads of a request and of its response, in Envoy.

use proxy_wasm::{hostcalls, types::MapType};
use rltbe_rules::{Request, Target, parse_address};
use rltbe_service::limiter::Span;
use rltbe_service::{Editable, Incoming, IoError, Pending};
use std::future::ready;

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A copy of the request's head, since a decision may outlast the callback that began it.
#[derive(Default)]
pub struct Head {
    method: String,
    /// The path and the query.
    url: String,
    authority: String,
    /// In the order of their names.
    headers: Vec<(String, Vec<u8>)>,
    /// The peer's address and port.
    source: String,
}

impl Head {
    pub fn read() -> Self {
        let source = hostcalls::get_property(vec!["source", "address"]).ok().flatten();
        let mut head = Self { source: source.map(text).unwrap_or_default(), ..Self::default() };
        let headers = hostcalls::get_map_bytes(MapType::HttpRequestHeaders).unwrap_or_default();
        for (name, value) in headers {
            match &*name {
                ":method" => head.method = text(value),
                ":path" => head.url = text(value),
                ":authority" => head.authority = text(value),
                _ => head.headers.push((name, value)),
            }
        }
        head.headers.sort_by(|(one, _), (other, _)| one.cmp(other));
        head
    }
}

impl Incoming for Head {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target { authority: &self.authority, ..Target::of(&self.url) }
    }

    fn read_head(&self, request: &mut Request) {
        request.sight = crate::SIGHT;
        request.set_header("host", &self.authority, false);
        for fields in self.headers.chunk_by(|(one, _), (other, _)| one == other) {
            let Some((name, _)) = fields.first() else { continue };
            request.set_values(name, fields.iter().map(|(_, value)| value.as_slice()));
        }
        request.peer = parse_address(&self.source);
        request.connection.push_str(&self.source);
    }

    fn id(&self) -> Option<&str> {
        let (_, id) = self.headers.iter().find(|(name, _)| name == "x-request-id")?;
        str::from_utf8(id).ok()
    }

    fn read_body(&self, _: usize, _: Span) -> Pending<usize> {
        Box::pin(ready(Err(IoError::failed("the Envoy filter reads none"))))
    }

    fn copy_body(&self, _: &mut [u8]) {}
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
