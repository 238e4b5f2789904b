//! Reads figures from a response body as it streams past, in constant memory.

use crate::Decision;
use rltbe_engine::Tokens;
use rltbe_rules::value::{CostSource, number};

/// No name or number of interest is longer.
const LONGEST_TOKEN: usize = 256;

/// What a response body turned out to hold.
#[derive(Debug, Default)]
pub struct Usage {
    pub bytes: Tokens,
    finders: Vec<Finder>,
    /// For server-sent events: how far into its line the stream is.
    line: Option<Line>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Line {
    /// This many bytes of `data:` have been seen.
    Start(usize),
    /// The last byte ended a line with a carriage return, which a line feed may complete.
    AfterReturn,
    Data,
    Other,
}

impl Usage {
    /// Looks for the JSON fields that `decision` still needs, in a body of this type.
    pub fn new(decision: &Decision, content_type: &str) -> Self {
        let paths = decision.sources().filter_map(|source| match source {
            CostSource::Json(path) => Some(path.clone()),
            _ => None,
        });
        Self::for_paths(paths, content_type.to_ascii_lowercase().contains("event-stream"))
    }

    pub fn for_paths(paths: impl IntoIterator<Item = Vec<String>>, events: bool) -> Self {
        let finders = paths.into_iter().map(|path| Finder { path, ..Finder::default() }).collect();
        Self { bytes: 0.0, finders, line: events.then_some(Line::Start(0)) }
    }

    pub fn of_length(bytes: Tokens) -> Self {
        Self { bytes, ..Self::default() }
    }

    /// Whether the content matters, and not only its length.
    pub fn reads_content(&self) -> bool {
        !self.finders.is_empty()
    }

    /// The last number seen at `path`.
    pub fn figure(&self, path: &[String]) -> Option<Tokens> {
        self.finders.iter().find(|finder| finder.path == path)?.figure
    }

    /// Takes the next piece of the decoded body.
    pub fn read(&mut self, chunk: &[u8]) {
        const FIELD: &[u8] = b"data:";
        for &byte in chunk {
            if matches!(self.line, None | Some(Line::Data)) {
                self.finders.iter_mut().for_each(|finder| finder.step(byte));
            }
            let Some(line) = &mut self.line else { continue };
            let ends_line = matches!(byte, b'\r' | b'\n');
            if ends_line && (*line == Line::Start(0) || *line == Line::AfterReturn && byte == b'\r')
            {
                // An event has ended. If it was not JSON, the next one must not suffer for it.
                self.finders.iter_mut().for_each(|finder| finder.state = State::default());
            }
            *line = match (*line, byte) {
                (_, b'\r') => Line::AfterReturn,
                (_, b'\n') => Line::Start(0),
                (Line::AfterReturn, b'd') => Line::Start(1),
                (Line::Start(4), b':') | (Line::Data, _) => Line::Data,
                (Line::Start(seen), _) if FIELD.get(seen) == Some(&byte) => Line::Start(seen + 1),
                _ => Line::Other,
            };
        }
    }
}

/// Follows one path through any number of JSON objects in a row, or in a list.
#[derive(Debug, Default)]
struct Finder {
    path: Vec<String>,
    figure: Option<Tokens>,
    state: State,
}

#[derive(Debug, Default)]
struct State {
    depth: usize,
    /// How many of the open objects lie on the path.
    on_path: usize,
    /// The value being read belongs to the next name on the path.
    wanted: bool,
    in_string: bool,
    escaped: bool,
    token: Vec<u8>,
}

impl Finder {
    fn step(&mut self, byte: u8) {
        let state = &mut self.state;
        let at_path = state.depth == state.on_path;
        match byte {
            _ if state.escaped => state.escaped = false,
            b'\\' if state.in_string => state.escaped = true,
            b'"' => state.in_string = !state.in_string,
            b':' | b',' | b'{' | b'}' | b'[' | b']' if !state.in_string => {
                self.punctuation(byte, at_path)
            }
            _ if at_path
                && state.token.len() < LONGEST_TOKEN
                && (state.in_string || !byte.is_ascii_whitespace()) =>
            {
                state.token.push(byte)
            }
            _ => {}
        }
    }

    fn punctuation(&mut self, byte: u8, at_path: bool) {
        let state = &mut self.state;
        let wanted = std::mem::take(&mut state.wanted);
        if wanted && state.depth == self.path.len() {
            // A number that was cut short would be read as another.
            let whole = str::from_utf8(&state.token).ok().filter(|text| text.len() < LONGEST_TOKEN);
            self.figure = whole.and_then(number).or(self.figure);
        }
        match byte {
            b':' => {
                state.wanted = at_path
                    && self
                        .path
                        .get(state.depth.wrapping_sub(1))
                        .is_some_and(|name| name.as_bytes() == state.token)
            }
            b'[' | b']' | b'}' if state.depth == 0 => {}
            b'{' | b'[' => {
                state.on_path += usize::from(byte == b'{' && (wanted || state.depth == 0));
                state.depth = state.depth.saturating_add(1);
            }
            b'}' | b']' => {
                state.depth -= 1;
                state.on_path = state.on_path.min(state.depth);
            }
            _ => {}
        }
        state.token.clear();
    }
}
