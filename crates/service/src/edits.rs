//! Headers to set or remove, on a request or a response.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rltbe_limiter::rules::cut;
use std::fmt::Write;
use std::net::IpAddr;

/// Each has a name and a value, and an empty value removes the header. They are made in order. Only
/// `Set-Cookie` can be given more than once.
///
/// They are kept as one string, with a line for each name and each value, because one string is the
/// cheapest thing to hand from Wasm to JavaScript.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edits(String);

/// The headers of a request or a response.
pub trait Editable {
    fn get(&self, name: &str) -> Option<String>;
    /// `None` removes it.
    fn set(&mut self, name: &str, value: Option<&str>);
    fn append(&mut self, name: &str, value: &str);
}

impl Edits {
    pub(crate) fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    /// Sets headers that are written as in `OTEL_EXPORTER_OTLP_HEADERS`: `name=value,name=value`.
    pub(crate) fn from_pairs(pairs: &str) -> Self {
        let mut headers = Self::default();
        for (name, value) in pairs.split(',').filter_map(|pair| pair.split_once('=')) {
            let value = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            headers.set(name.trim(), value.trim());
        }
        headers
    }

    /// No header can hold a line break, so a name or a value ends at its first.
    pub(crate) fn set(&mut self, name: &str, value: &str) {
        self.set_own(cut(name, b'\n').0, cut(value, b'\n').0);
    }

    /// For text of the limiter's own making, which has no line break.
    pub(crate) fn set_own(&mut self, name: &str, value: &str) {
        for text in [name, value] {
            self.0.push_str(text);
            self.0.push('\n');
        }
    }

    pub(crate) fn set_address(&mut self, name: &str, address: IpAddr) {
        let IpAddr::V4(address) = address else {
            let _ = write!(self.0, "{name}\n{address}\n");
            return;
        };
        // Most addresses are these, and a format string takes several times as long.
        self.0.push_str(name);
        for (before, octet) in ['\n', '.', '.', '.'].into_iter().zip(address.octets()) {
            self.0.push(before);
            self.0.push_str(itoa::Buffer::new().format(octet));
        }
        self.0.push('\n');
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.set(name, "");
    }

    /// Each name and its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        pairs_in(&self.0)
    }

    /// The value that a header is first set to.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|(known, value)| *known == name && !value.is_empty()).map(|it| it.1)
    }

    /// Makes the edits, for a host whose headers Rust can reach.
    pub fn apply(&self, headers: &mut impl Editable) {
        for (name, value) in self.iter() {
            headers.set(name, Some(value).filter(|value| !value.is_empty()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_lines(&self) -> &str {
        &self.0
    }
}

/// Any text, percent-encoded so that it can be a header's value.
pub(crate) fn escaped(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// The names and values in a text that has a line for each.
pub fn pairs_in(mut lines: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (name, rest) = cut(lines, b'\n');
        let (value, rest) = cut(rest?, b'\n');
        lines = rest?;
        Some((name, value))
    })
}
