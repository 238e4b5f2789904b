//! Paths: one spelling for each, and the patterns that match them.

use super::pattern::glob_matches;
use super::{Pattern, from_text};
use crate::file::Paths;
use crate::request::segments_of;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use std::{borrow::Cow, fmt, str::FromStr};

/// The ASCII that a URL parser escapes in a path.
const ESCAPED: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'{').add(b'}');

/// Decodes once, then resolves dots, backslashes and repeated slashes. Loose paths also lose their
/// letter case, a trailing slash, and whatever follows a `;` in each segment.
pub(crate) fn normalise(raw: &str, paths: Paths) -> Cow<'_, str> {
    let loose = paths == Paths::Loose;
    let mut last = 0;
    let plain = raw.bytes().all(|byte| {
        let doubtful = matches!((last, byte), (_, b'%' | b'\\') | (b'/', b'/' | b'.'));
        last = byte;
        !(doubtful || loose && (byte.is_ascii_uppercase() || byte == b';'))
    });
    if raw == "/" || plain && raw.starts_with('/') && !(loose && last == b'/') {
        return Cow::Borrowed(raw);
    }

    let decoded = percent_decode_str(raw).decode_utf8_lossy();
    let mut path = String::with_capacity(decoded.len());
    let mut in_folder = false;
    for segment in decoded.split(['/', '\\']) {
        let segment = segment.split_once(';').filter(|_| loose).map_or(segment, |(name, _)| name);
        in_folder = matches!(segment, "" | "." | "..");
        if segment == ".." {
            path.truncate(path.rfind('/').unwrap_or(0));
        } else if !in_folder {
            path.extend(["/", segment]);
        }
    }
    if path.is_empty() || in_folder && !loose {
        path.push('/');
    }
    if loose {
        path.make_ascii_lowercase();
    }
    Cow::Owned(path)
}

/// An origin may drop the `;parameters` before it decodes, and not after. That makes another path of
/// `/login;x=%2Fa`, which this returns.
pub(crate) fn normalise_without_parameters(raw: &str, paths: Paths) -> Option<String> {
    (paths == Paths::Loose && raw.contains(';')).then(|| {
        let names: Vec<&str> = raw.split('/').filter_map(|part| part.split(';').next()).collect();
        normalise(&names.join("/"), paths).into_owned()
    })
}

/// Which spelling of a path is being matched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PathForm {
    Raw,
    Normal(Paths),
}

#[derive(Clone, Debug, PartialEq)]
pub struct PathPattern {
    text: String,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Regex(Pattern),
    /// The same pattern, spelled for each form of a path.
    Segments {
        raw: Vec<Segment>,
        strict: Vec<Segment>,
        loose: Vec<Segment>,
    },
}

#[derive(Clone, Debug, PartialEq)]
enum Segment {
    Literal(String),
    Glob(String),
    Param(String),
    Rest,
}

impl Segment {
    fn outline(&self) -> &str {
        match self {
            Self::Literal(text) if text.is_ascii() => text,
            Self::Rest => "**",
            _ => "*",
        }
    }
}

/// The whole segments with which a regex such as `~^/v1/items/\d+` starts.
fn literal_start(regex: &str) -> Vec<&str> {
    let Some(path) = regex.strip_prefix("~^/").filter(|path| !path.contains('|')) else {
        return Vec::new();
    };
    let is_literal = |text: &str| {
        !text.is_empty()
            && text.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
    };
    let segments: Vec<&str> = path.split('/').collect();
    // What follows a slash can make that slash optional.
    let whole = segments.windows(2).map_while(|pair| match pair {
        [segment, next] if is_literal(segment) && !next.starts_with(['?', '*', '{']) => {
            Some(*segment)
        }
        _ => None,
    });
    whole.collect()
}

fn segments(path: &str) -> Vec<Segment> {
    let segment = |text: &str| match text.strip_prefix(':') {
        Some(name) => Segment::Param(name.to_ascii_lowercase()),
        None if text == "**" => Segment::Rest,
        None if text.contains('*') => Segment::Glob(text.to_owned()),
        None => Segment::Literal(text.to_owned()),
    };
    path.split('/').skip(1).map(segment).collect()
}

impl PathPattern {
    fn segments(&self, form: PathForm) -> &[Segment] {
        match (&self.kind, form) {
            (Kind::Regex(_), _) => &[],
            (Kind::Segments { raw, .. }, PathForm::Raw) => raw,
            (Kind::Segments { strict, .. }, PathForm::Normal(Paths::Strict)) => strict,
            (Kind::Segments { loose, .. }, PathForm::Normal(Paths::Loose)) => loose,
        }
    }

    pub(crate) fn matches(&self, path: &str, form: PathForm) -> bool {
        match &self.kind {
            Kind::Regex(regex) if form == PathForm::Normal(Paths::Loose) => {
                regex.matches_lowered(path)
            }
            Kind::Regex(regex) => regex.matches(path),
            Kind::Segments { .. } => {
                let mut given = segments_of(path);
                for wanted in self.segments(form) {
                    let fits = match (wanted, given.next()) {
                        (Segment::Rest, _) => return true,
                        (Segment::Literal(literal), Some(text)) => literal == text,
                        (_, None | Some("")) => false,
                        (Segment::Glob(glob), Some(text)) => glob_matches(glob, text),
                        (Segment::Param(_), _) => true,
                    };
                    if !fits {
                        return false;
                    }
                }
                given.next().is_none()
            }
        }
    }

    /// Whether the pattern ends in a literal segment, and the path is the same with an ending such as `.json`.
    pub(crate) fn matches_with_ending(&self, path: &str, form: PathForm) -> bool {
        let Some(Segment::Literal(name)) = self.segments(form).last() else { return false };
        let last = path.rsplit('/').next().unwrap_or_default();
        let ending = last.strip_prefix(name.as_str()).filter(|ending| ending.starts_with('.'));
        let stem = ending.and_then(|ending| path.strip_suffix(ending));
        !name.is_empty() && stem.is_some_and(|stem| self.matches(stem, form))
    }

    /// Segments that every matching path has once it is loosely normalised. `*` stands for any one,
    /// and `**` for the rest.
    pub(crate) fn outline(&self) -> Vec<&str> {
        if let Kind::Regex(_) = self.kind {
            return literal_start(&self.text).into_iter().chain(["**"]).collect();
        }
        let segments = self.segments(PathForm::Normal(Paths::Loose));
        segments.iter().map(Segment::outline).filter(|text| !text.is_empty()).collect()
    }

    /// The same for a path as it is sent, unless that would match more than the pattern does.
    pub(crate) fn exact_outline(&self) -> Option<Vec<&str>> {
        let segments = self.segments(PathForm::Raw);
        let is_exact = |segment: &Segment| !matches!(segment, Segment::Glob(glob) if glob != "*");
        let is_exact = !segments.is_empty() && segments.iter().all(is_exact);
        is_exact.then(|| segments.iter().map(Segment::outline).collect())
    }

    /// Which segment `:name` stands for.
    pub(crate) fn position_of(&self, name: &str, form: PathForm) -> Option<usize> {
        let is_it = |segment: &Segment| matches!(segment, Segment::Param(param) if param.eq_ignore_ascii_case(name));
        self.segments(form).iter().position(is_it)
    }

    /// The segments with which every matching path starts.
    pub(crate) fn prefix(&self, form: PathForm) -> impl Iterator<Item = &str> {
        self.segments(form).iter().map_while(|segment| match segment {
            Segment::Literal(literal) => Some(literal.as_str()),
            _ => None,
        })
    }

    /// Whether no plain path can match both patterns.
    pub fn excludes(&self, other: &Self) -> bool {
        let form = PathForm::Normal(Paths::Loose);
        self.prefix(form).zip(other.prefix(form)).any(|(ours, theirs)| ours != theirs)
    }

    /// Whether every path that `other` matches is certain to match this too.
    pub fn covers(&self, other: &Self) -> bool {
        let mut theirs = other.segments(PathForm::Raw).iter();
        for ours in self.segments(PathForm::Raw) {
            match (ours, theirs.next()) {
                (Segment::Rest, _) => return true,
                (_, None | Some(Segment::Rest)) => return false,
                (Segment::Param(_), _) => {}
                (Segment::Glob(glob), _) if glob == "*" => {}
                (Segment::Glob(glob), Some(Segment::Literal(text))) if glob_matches(glob, text) => {
                }
                (_, same) if same == Some(ours) => {}
                _ => return false,
            }
        }
        self == other || matches!(self.kind, Kind::Segments { .. }) && theirs.next().is_none()
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let fault = |why| Err(format!("the path `{text}` {why}"));
        let kind = if text.starts_with('~') {
            Kind::Regex(text.parse()?)
        } else if !text.starts_with('/') {
            return fault("must start with `/`, or with `~` for a regex");
        } else if text.contains(['?', '#']) {
            return fault("has a query or a fragment; match a query with `query`");
        } else if text.strip_suffix("/**").unwrap_or(text).contains("**") {
            return fault("may have `**` only as its last segment; `*` stands for one segment");
        } else if text.contains("/{") {
            return fault("has braces; write a parameter as `/:name`");
        } else {
            Kind::Segments {
                raw: segments(&utf8_percent_encode(text, ESCAPED).to_string()),
                strict: segments(&normalise(text, Paths::Strict)),
                loose: segments(&normalise(text, Paths::Loose)),
            }
        };
        Ok(Self { text: text.to_owned(), kind })
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(f)
    }
}

from_text!(PathPattern, "a path, such as /users/:id, /files/*/raw or /v1/**, or ~regex",
    "type": "string", "pattern": "^[/~]");
