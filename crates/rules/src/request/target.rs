//! A URL, split without being decoded.

use std::borrow::Cow;

/// The parts of a URL, as they were sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target<'a> {
    /// Empty if it is not known.
    pub scheme: &'a str,
    pub authority: &'a str,
    pub path: &'a str,
    pub query: &'a str,
}

impl<'a> Target<'a> {
    /// Splits a whole URL, or one that starts at its path.
    pub fn of(url: &'a str) -> Self {
        let (url, _) = cut(url, b'#');
        let (url, query) = cut(url, b'?');
        let mark = url.bytes().position(|byte| matches!(byte, b':' | b'/'));
        let after_scheme =
            |(scheme, rest): (&'a str, &'a str)| Some((scheme, rest.strip_prefix("://")?));
        let (scheme, url) =
            mark.and_then(|at| after_scheme(url.split_at_checked(at)?)).unwrap_or(("", url));
        let start = url.bytes().position(|byte| byte == b'/');
        let (authority, path) = start.and_then(|at| url.split_at_checked(at)).unwrap_or((url, "/"));
        let query = query.unwrap_or_default();
        Self { scheme, authority, path, query }
    }

    /// Every value of a parameter in the query, decoded.
    pub fn parameters(self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.query.as_bytes());
        pairs.filter(move |(known, _)| known == name).map(|(_, value)| value)
    }
}

/// What comes before an ASCII mark, and what comes after it if it is there. On text as short as a
/// path, this takes a fraction of the time of `split_once`.
#[inline]
pub fn cut(text: &str, mark: u8) -> (&str, Option<&str>) {
    match text.bytes().position(|byte| byte == mark) {
        Some(at) => (text.get(..at).unwrap_or_default(), text.get(at + 1..)),
        None => (text, None),
    }
}

/// The segments of a path, after its first slash.
#[inline]
pub(crate) fn segments_of(path: &str) -> impl Iterator<Item = &str> {
    let (_, mut rest) = cut(path, b'/');
    std::iter::from_fn(move || {
        let segment;
        (segment, rest) = cut(rest?, b'/');
        Some(segment)
    })
}
