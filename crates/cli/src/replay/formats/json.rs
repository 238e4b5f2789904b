//! Logs of JSON objects: flat ones, and those of Caddy and `wrangler tail`, which nest the request.
//!
//! A line is walked once, from quote to quote. serde_json reads such lines at half this speed.

use super::Parser;
use super::named::Row;
use crate::replay::line::{Skip, Stamp};
use std::borrow::Cow;

const DEEPEST: usize = 32;

/// What is left of a line.
struct Cursor<'a>(&'a str);

/// What the fields of an object are.
#[derive(Clone, Copy, PartialEq)]
enum Holds {
    Line,
    Request,
    Headers,
    Nothing,
}

impl<'a> Cursor<'a> {
    /// Steps over `mark`, if that comes next.
    fn take(&mut self, mark: char) -> bool {
        self.0 = self.0.trim_ascii_start();
        let Some(rest) = self.0.strip_prefix(mark) else { return false };
        self.0 = rest;
        true
    }

    fn advance(&mut self, length: usize) -> Option<&'a str> {
        let (passed, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        Some(passed)
    }

    /// A string, or a number or word as it is written.
    fn text(&mut self) -> Option<Cow<'a, str>> {
        let whole = self.0.trim_ascii_start();
        if !self.take('"') {
            let length = whole.bytes().position(|byte| matches!(byte, b',' | b'}' | b']'))?;
            let word = self.advance(length)?.trim_ascii_end();
            return (!word.is_empty()).then(|| if word == "null" { "" } else { word }.into());
        }
        let end = memchr::memchr2(b'"', b'\\', self.0.as_bytes())?;
        if let Some(plain) = self.advance(end + 1)?.strip_suffix('"') {
            return Some(plain.into());
        }
        let mut escaped = serde_json::Deserializer::from_str(whole).into_iter::<String>();
        let text = escaped.next()?.ok()?;
        self.0 = whole.get(escaped.byte_offset()..)?;
        Some(text.into())
    }

    /// Calls `item` for each item of the list or object that has just been opened.
    fn items(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.take(close) {
            item(self)?;
            if !self.take(',') {
                return self.take(close).then_some(());
            }
        }
        Some(())
    }
}

impl Parser {
    pub(super) fn json(&mut self, line: &str) -> Result<Stamp, Skip> {
        let mut row = Row::default();
        let mut cursor = Cursor(line);
        let read = self.value(&mut cursor, &mut row, Holds::Line, 0);
        read.filter(|_| cursor.0.is_empty()).ok_or(Skip::Unrecognised)?;
        self.finish_row(row)
    }

    /// Reads one value, and gives it as text: a list as its items with commas between, an object as nothing.
    fn value<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        row: &mut Row<'a>,
        holds: Holds,
        depth: usize,
    ) -> Option<Cow<'a, str>> {
        let mut text = Cow::Borrowed("");
        if cursor.take('{') && depth < DEEPEST {
            cursor.items('}', |cursor| self.field(cursor, row, holds, depth + 1))?;
        } else if cursor.take('[') && depth < DEEPEST {
            cursor.items(']', |cursor| {
                let item = self.value(cursor, row, Holds::Nothing, depth + 1)?;
                if text.is_empty() {
                    text = item
                } else {
                    text.to_mut().extend([", ", &item])
                }
                Some(())
            })?;
        } else {
            text = cursor.text().filter(|_| depth < DEEPEST)?;
        }
        Some(text)
    }

    fn field<'a>(
        &mut self,
        cursor: &mut Cursor<'a>,
        row: &mut Row<'a>,
        holds: Holds,
        depth: usize,
    ) -> Option<()> {
        let name = cursor.text().filter(|_| cursor.take(':'))?;
        let inner = match (holds, &*name) {
            (Holds::Headers | Holds::Nothing, _) => Holds::Nothing,
            (_, "event" | "request" | "response" | "cf") => Holds::Request,
            (_, "headers" | "RequestHeaders") => Holds::Headers,
            _ => Holds::Nothing,
        };
        let value = self.value(cursor, row, inner, depth)?;
        match (holds, &*name) {
            (Holds::Nothing, _) => {}
            (Holds::Headers, _) => self.header(&name.to_ascii_lowercase(), &value),
            // A nested request has its whole URL, query and all.
            (Holds::Request, "uri" | "url") => self.take(row, "request_uri", value),
            _ => self.take(row, &name, value),
        }
        Some(())
    }
}
