//! Picks numbers and the lengths of texts out of JSON as it streams past, in constant memory.
//!
//! It checks no syntax. The input may be any number of documents in a row or in a list, and may
//! stop anywhere.

use wide::u8x16;

/// No name or number of interest is longer.
pub const LONGEST_TOKEN: usize = 256;
/// Deeper values are passed over.
const DEEPEST: usize = 64;
const LONGEST_OPENING: usize = 384;

/// A place in a document: an index into [`Places`].
type Place = usize;
const NOWHERE: Place = 0;
pub const ROOT: Place = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Want {
    #[default]
    Nothing,
    /// The number, which is reported with this tag. It may be in quotes, and `true` counts as 1.
    Number(usize),
    /// The length of the text, which is reported with this tag.
    Text(usize),
}

/// What to look for, as a graph of places that the names of fields lead between.
#[derive(Clone, Debug)]
pub struct Places {
    places: Vec<Fields>,
    /// Whether the items of a list are at the list's own place. Otherwise they are passed over.
    enters_lists: bool,
}

#[derive(Clone, Debug, Default)]
struct Fields {
    want: Want,
    named: Vec<(Box<[u8]>, Place)>,
    /// A bit for each of those names, which rules most other names out at once.
    initials: u64,
    others: Place,
}

impl Places {
    pub fn new(enters_lists: bool) -> Self {
        Self { places: vec![Fields::default(); 2], enters_lists }
    }

    /// Adds the place that `path`, of names and dots, leads to.
    pub fn want(&mut self, path: &str, want: Want) -> usize {
        let place = path.split('.').fold(ROOT, |from, name| {
            let known = self.places.get(from).and_then(|fields| fields.find(name.as_bytes()));
            known.unwrap_or_else(|| {
                self.places.push(Fields::default());
                self.link(from, Some(name), self.places.len() - 1)
            })
        });
        if let Some(fields) = self.places.get_mut(place) {
            fields.want = want;
        }
        place
    }

    /// Makes a field lead to `to`. With no name, that is every field that has no place of its own.
    pub fn link(&mut self, from: Place, name: Option<&str>, to: Place) -> Place {
        match (self.places.get_mut(from), name) {
            (Some(fields), Some(name)) => {
                fields.named.push((name.as_bytes().into(), to));
                fields.initials |= initial(name.as_bytes());
            }
            (Some(fields), None) => fields.others = to,
            (None, _) => {}
        }
        to
    }

    #[inline(always)]
    fn wanted_at(&self, place: Place) -> Want {
        match self.places.get(place) {
            Some(fields) => fields.want,
            None => Want::Nothing,
        }
    }
}

#[inline(always)]
fn initial(name: &[u8]) -> u64 {
    let first = if let [first, ..] = name { *first } else { 0 };
    1 << ((usize::from(first) + 5 * name.len()) % 64)
}

impl Fields {
    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<Place> {
        if self.initials & initial(name) == 0 {
            return None;
        }
        let mut named = self.named.as_slice();
        while let [(known, place), others @ ..] = named {
            if known.len() == name.len() && **known == *name {
                return Some(*place);
            }
            named = others;
        }
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sighting {
    Number(usize, f64),
    /// A tag, and about how many more bytes of its text there are, once escapes are read.
    Text(usize, usize),
    /// A document has ended.
    End,
}

#[derive(Clone, Debug)]
pub struct Scanner {
    /// The objects and lists that are open and are at some place, each with whether it is a list.
    open: Vec<(Place, bool)>,
    /// How many more are open within those.
    ignored: usize,
    /// The place of the value that is being read, or comes next.
    at: Place,
    is_name: bool,
    in_string: bool,
    is_escaped: bool,
    token: Vec<u8>,
    opening: Opening,
}

/// The events of a stream mostly begin alike, up to their text. These are the last such bytes, in
/// which nothing was seen, and where they left the scanner.
#[derive(Clone, Debug, Default)]
struct Opening {
    bytes: Vec<u8>,
    open: Vec<(Place, bool)>,
    at: Place,
}

impl Default for Scanner {
    fn default() -> Self {
        Self {
            open: Vec::new(),
            ignored: 0,
            at: ROOT,
            is_name: false,
            in_string: false,
            is_escaped: false,
            token: Vec::new(),
            opening: Opening::default(),
        }
    }
}

impl Scanner {
    /// How many objects and lists are open.
    fn depth(&self) -> usize {
        self.open.len() + self.ignored
    }

    /// Forgets a document that did not end.
    pub fn restart(&mut self) {
        self.open.clear();
        self.token.clear();
        self.ignored = 0;
        self.at = ROOT;
        self.is_name = false;
        self.in_string = false;
        self.is_escaped = false;
    }

    pub fn read(&mut self, places: &Places, json: &[u8], see: &mut dyn FnMut(Sighting)) {
        let mut rest = json;
        let mut is_opening = self.depth() == 0 && !self.in_string;
        if is_opening && let Some(after) = after_prefix(json, &self.opening.bytes) {
            self.open.extend_from_slice(&self.opening.open);
            self.at = self.opening.at;
            self.in_string = true;
            rest = after;
            is_opening = false;
        }
        if self.in_string {
            rest = self.read_string(places, rest, see);
        }
        while let [byte, after @ ..] = rest {
            rest = after;
            match *byte {
                b'"' => {
                    if is_opening && matches!(places.wanted_at(self.at), Want::Text(_)) {
                        self.remember(json.get(..json.len() - rest.len()).unwrap_or_default());
                        is_opening = false;
                    }
                    rest = self.read_string(places, rest, see);
                    is_opening =
                        is_opening && !matches!(places.wanted_at(self.at), Want::Number(_));
                }
                b',' if self.ignored == 0 => self.end_value(places, see),
                b'{' | b'[' => self.enter(places, *byte == b'['),
                b'}' | b']' => {
                    self.leave(places, see);
                    is_opening = false;
                }
                _ if self.at == NOWHERE => {}
                b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
                _ => self.keep(&[*byte]),
            }
        }
    }

    fn remember(&mut self, bytes: &[u8]) {
        if bytes.len() <= LONGEST_OPENING {
            bytes.clone_into(&mut self.opening.bytes);
            self.opening.open.clone_from(&self.open);
            self.opening.at = self.at;
        }
    }

    /// Returns what follows the string.
    #[inline(always)]
    fn read_string<'a>(
        &mut self,
        places: &Places,
        bytes: &'a [u8],
        see: &mut dyn FnMut(Sighting),
    ) -> &'a [u8] {
        let mut rest = bytes;
        let mut surplus = 0;
        let after = loop {
            if self.is_escaped
                && let [escape, after @ ..] = rest
            {
                // `\n` stands for one byte, and `\u4e2d` for up to three.
                surplus += if *escape == b'u' { 3 } else { 1 };
                rest = after;
                self.is_escaped = false;
            }
            rest = from_quote_or_backslash(rest);
            match rest {
                [b'"', after @ ..] => break Some(after),
                [_, after @ ..] => (rest, self.is_escaped) = (after, true),
                [] => break None,
            }
        };
        self.in_string = after.is_none();
        let text = bytes.get(..bytes.len() - rest.len()).unwrap_or_default();
        if self.is_name {
            self.read_name(places, text);
        } else {
            match places.wanted_at(self.at) {
                Want::Text(tag) => see(Sighting::Text(tag, text.len().saturating_sub(surplus))),
                Want::Number(_) => self.keep(text),
                Want::Nothing => {}
            }
        }
        after.unwrap_or_default()
    }

    /// A name is copied only if it comes in pieces.
    #[inline(always)]
    fn read_name(&mut self, places: &Places, piece: &[u8]) {
        let is_whole = !self.in_string && self.token.is_empty();
        if !is_whole {
            self.keep(piece);
        }
        if let (false, Some((object, _))) = (self.in_string, self.open.last())
            && let Some(fields) = places.places.get(*object)
        {
            let place = fields.find(if is_whole { piece } else { &self.token });
            self.at = place.unwrap_or(fields.others);
            self.is_name = false;
            self.token.clear();
        }
    }

    fn keep(&mut self, bytes: &[u8]) {
        let room = LONGEST_TOKEN - self.token.len();
        self.token.extend_from_slice(bytes.get(..room).unwrap_or(bytes));
    }

    fn enter(&mut self, places: &Places, is_list: bool) {
        let is_opaque = is_list && !places.enters_lists && !self.open.is_empty();
        if self.at == NOWHERE || is_opaque || self.open.len() == DEEPEST {
            self.ignored += 1;
            self.at = NOWHERE;
            self.is_name = false;
        } else {
            self.open.push((self.at, is_list));
            self.await_next();
        }
    }

    fn leave(&mut self, places: &Places, see: &mut dyn FnMut(Sighting)) {
        if self.ignored > 0 {
            self.ignored -= 1;
        } else {
            self.end_value(places, see);
            if self.open.pop() == Some((ROOT, false)) {
                see(Sighting::End);
            }
        }
        if self.ignored == 0 {
            self.await_next();
        }
    }

    #[inline(always)]
    fn end_value(&mut self, places: &Places, see: &mut dyn FnMut(Sighting)) {
        if let Want::Number(tag) = places.wanted_at(self.at)
            && let Some(value) = number_in(&self.token)
        {
            see(Sighting::Number(tag, value));
        }
        self.await_next();
    }

    /// Gets ready for the next field or item of what is open, or for the next document.
    #[inline(always)]
    fn await_next(&mut self) {
        self.token.clear();
        (self.at, self.is_name) = match self.open.last() {
            Some(&(list, true)) => (list, false),
            Some(_) => (NOWHERE, true),
            None => (ROOT, false),
        };
    }
}

fn number_in(token: &[u8]) -> Option<f64> {
    match str::from_utf8(token).ok()? {
        // It has been cut short, and would be read as another number.
        text if text.len() >= LONGEST_TOKEN => None,
        "true" => Some(1.0),
        text => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
    }
}

/// Whether objects and lists are nested more than `most` deep. It looks once in every `most` bytes, so it
/// may miss a depth of up to twice that.
pub fn is_nested_over(json: &[u8], most: usize) -> bool {
    let has_enough_brackets = memchr::memchr2_iter(b'[', b'{', json).nth(most).is_some();
    let nothing = Places::new(false);
    let mut scanner = Scanner::default();
    has_enough_brackets
        && json.chunks(most).any(|chunk| {
            scanner.read(&nothing, chunk, &mut |_| {});
            scanner.depth() > most
        })
}

/// Most strings are too short for a library's search to pay, so this looks at 16 bytes in place.
#[inline(always)]
fn from_quote_or_backslash(mut bytes: &[u8]) -> &[u8] {
    const QUOTES: u8x16 = u8x16::from_array([b'"'; 16]);
    const BACKSLASHES: u8x16 = u8x16::from_array([b'\\'; 16]);
    while let Some((block, after)) = bytes.split_first_chunk() {
        let block = u8x16::from_array(*block);
        if let found @ 1.. = (block.simd_eq(QUOTES) | block.simd_eq(BACKSLASHES)).to_bitmask() {
            return bytes.get(found.trailing_zeros() as usize..).unwrap_or_default();
        }
        bytes = after;
    }
    while let [byte, after @ ..] = bytes
        && !matches!(byte, b'"' | b'\\')
    {
        bytes = after;
    }
    bytes
}

/// As `strip_prefix`, which in Wasm compares byte by byte. An empty prefix is none.
#[inline(always)]
fn after_prefix<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (mut start, after) = bytes.split_at_checked(prefix.len()).filter(|_| !prefix.is_empty())?;
    let mut prefix = prefix;
    while let (Some((ours, more)), Some((theirs, rest))) =
        (start.split_first_chunk(), prefix.split_first_chunk())
    {
        if u8x16::from_array(*ours) != u8x16::from_array(*theirs) {
            return None;
        }
        start = more;
        prefix = rest;
    }
    (start == prefix).then_some(after)
}
