//! Takes the JSON out of a stream of events.

use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Json(&'a [u8]),
    /// An event has ended. If it was not JSON, the next one must not suffer for that.
    End,
}

#[derive(Debug, Default)]
pub enum Framing {
    /// One document, or several in a row.
    #[default]
    None,
    /// Server-sent events.
    Lines(Line),
    /// Amazon's binary event stream.
    Frames(Frame),
}

/// How far into its line a stream is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    /// This many bytes of `data:` have been seen.
    Start(usize),
    /// The last byte ended a line with a carriage return, which a line feed may complete.
    AfterReturn,
    Data,
    Other,
}

/// A frame is two lengths and a checksum of four bytes each, its headers, its JSON, and a checksum.
#[derive(Debug, Default)]
pub struct Frame {
    /// That of the whole frame, then that of its headers.
    lengths: u64,
    at: usize,
}

/// Whether a response of this type comes as events, while it is being made.
pub fn is_stream(content_type: &str) -> bool {
    !matches!(Framing::of(content_type), Framing::None)
}

impl Framing {
    pub fn of(content_type: &str) -> Self {
        match content_type.to_ascii_lowercase() {
            kind if kind.contains("event-stream") => Self::Lines(Line::Start(0)),
            kind if kind.contains("amazon.eventstream") => Self::Frames(Frame::default()),
            _ => Self::None,
        }
    }

    pub fn read(&mut self, chunk: &[u8], take: &mut dyn FnMut(Piece)) {
        match self {
            Self::None => take(Piece::Json(chunk)),
            Self::Lines(line) => line.read(chunk, take),
            Self::Frames(frame) => frame.read(chunk, take),
        }
    }
}

impl Line {
    fn read(&mut self, mut rest: &[u8], take: &mut dyn FnMut(Piece)) {
        loop {
            if matches!(self, Self::Data | Self::Other) {
                let end = memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len());
                let (line, after) = rest.split_at_checked(end).unwrap_or_default();
                if *self == Self::Data {
                    take(Piece::Json(line));
                }
                rest = after;
            }
            let [byte, after @ ..] = rest else { return };
            if matches!((*self, byte), (Self::Start(0), b'\r' | b'\n') | (Self::AfterReturn, b'\r'))
            {
                take(Piece::End);
            }
            *self = match (*self, *byte) {
                (_, b'\r') => Self::AfterReturn,
                (_, b'\n') => Self::Start(0),
                (Self::AfterReturn, b'd') => Self::Start(1),
                (Self::Start(4), b':') => Self::Data,
                (Self::Start(seen), byte) if b"data".get(seen) == Some(&byte) => {
                    Self::Start(seen + 1)
                }
                _ => Self::Other,
            };
            rest = after;
        }
    }
}

impl Frame {
    const LENGTHS_BYTES: usize = 8;
    const CHECKSUM_BYTES: usize = 4;
    /// All that comes before the headers.
    const PRELUDE_BYTES: usize = Self::LENGTHS_BYTES + Self::CHECKSUM_BYTES;

    fn read(&mut self, mut rest: &[u8], take: &mut dyn FnMut(Piece)) {
        while let [byte, after @ ..] = rest {
            if self.at < Self::LENGTHS_BYTES {
                self.lengths = self.lengths << 8 | u64::from(*byte);
                self.at += 1;
                rest = after;
                continue;
            }
            let (json, end) = self.layout();
            let next_mark = [json.start, json.end].into_iter().find(|mark| *mark > self.at);
            let length = (next_mark.unwrap_or(end) - self.at).min(rest.len());
            let (part, after) = rest.split_at_checked(length).unwrap_or_default();
            if json.contains(&self.at) {
                take(Piece::Json(part));
            }
            self.at += length;
            rest = after;
            if self.at == end {
                *self = Self::default();
                take(Piece::End);
            }
        }
    }

    /// Where its JSON is, and where it ends. Lengths that cannot be true give an empty frame.
    fn layout(&self) -> (Range<usize>, usize) {
        let whole = (self.lengths >> 32) as usize;
        let headers = self.lengths as u32 as usize;
        let end = whole.max(Self::PRELUDE_BYTES + Self::CHECKSUM_BYTES);
        let json_end = end - Self::CHECKSUM_BYTES;
        let json_start = headers.saturating_add(Self::PRELUDE_BYTES).min(json_end);
        (json_start..json_end, end)
    }
}
