//! Which numbers of a JSON body make up a cost.

use crate::scan::LONGEST_TOKEN;
use std::fmt;

/// Numbers in a JSON body or event, as in `a+b|c`: the first sum of which any path is present.
#[derive(Clone, Debug, PartialEq)]
pub struct Figure(Vec<Vec<String>>);

impl Figure {
    /// `None` if any name is empty.
    pub fn parse(text: &str) -> Option<Self> {
        if text.split(['.', '+', '|']).any(|name| name.trim().is_empty()) {
            return None;
        }
        let paths_in = |sum: &str| sum.split('+').map(|path| path.trim().to_owned()).collect();
        Some(Self(text.split('|').map(paths_in).collect()))
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flatten().map(String::as_str)
    }

    pub(crate) fn value(&self, number_at: impl Fn(&str) -> Option<f64>) -> Option<f64> {
        self.0
            .iter()
            .find_map(|sum| sum.iter().filter_map(|path| number_at(path)).reduce(|a, b| a + b))
    }

    /// Why one of its paths will never be found.
    pub fn flaw(&self) -> Option<String> {
        self.paths().find_map(|path| {
            let is_position = |name: &str| name.bytes().all(|byte| byte.is_ascii_digit());
            let why = if path.contains('[') || path.split('.').any(is_position) {
                "a path cannot lead into a list"
            } else if ["$.", "json:", "header:"].iter().any(|start| path.starts_with(start)) {
                "each path starts with the name of a field of the JSON"
            } else if path.contains(|c: char| c.is_whitespace() || "*/(),\"\\".contains(c)) {
                "join names with dots, and paths with + or |; there are no other operators"
            } else if path.split('.').any(|name| name.len() >= LONGEST_TOKEN) {
                "a name may be at most 255 bytes"
            } else {
                return None;
            };
            Some(format!("`{path}` can never match: {why}"))
        })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().map(|sum| sum.join(" + ")).collect::<Vec<_>>().join(", or else ").fmt(f)
    }
}
