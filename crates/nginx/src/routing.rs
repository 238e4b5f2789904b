//! Which requests nginx gives to each `location`.

use crate::Report;
use crate::condition::{Condition, regex};
use crate::shape;
use crate::syntax::Directive;
use regex_lite::escape;

/// The requests that end up in one block, and the blocks from `http` and the server down to that one.
#[derive(Clone)]
pub struct Region<'a> {
    pub when: Condition,
    pub blocks: Vec<&'a Directive>,
    /// nginx adds a slash to this path with a redirect of its own, before any limit.
    pub gains_slash: bool,
    /// An exact or a regex location chose it, so no regex further out is tried.
    is_final: bool,
}

impl<'a> Region<'a> {
    /// One that only an internal redirect reaches.
    pub fn named(blocks: Vec<&'a Directive>) -> Self {
        Self { when: Condition::never(), blocks, gains_slash: false, is_final: true }
    }

    pub fn location(&self) -> Option<&'a Directive> {
        self.blocks.last().copied().filter(|block| block.name == "location")
    }

    /// The server and the location, whose `if`, `set`, `rewrite` and `return` run in that order.
    /// Those of a location further out do not.
    pub fn passed(&self) -> impl Iterator<Item = &'a Directive> + use<'a> {
        self.blocks.get(1).copied().into_iter().chain(self.location())
    }

    /// The directives of this name that the region inherits: all those of the innermost block with any.
    pub fn inherited(&self, name: &str) -> Vec<&'a Directive> {
        let level =
            |block: &&'a Directive| Vec::from_iter(block.block.iter().filter(|it| it.name == name));
        self.blocks.iter().rev().map(level).find(|level| !level.is_empty()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Exact(&'a str),
    Prefix { path: &'a str, stops_regexes: bool },
    Regex { source: &'a str, any_case: bool },
    Named(&'a str),
}

pub fn kind(location: &Directive) -> Kind<'_> {
    let first = location.arg(0);
    let second = location.arg(1);
    let modifier = ["=", "^~", "~*", "~"].into_iter().find(|modifier| first.starts_with(modifier));
    let modifier = modifier.unwrap_or_default();
    let path =
        if second.is_empty() { first.strip_prefix(modifier).unwrap_or(first) } else { second };
    match modifier {
        "=" => Kind::Exact(path),
        "~" | "~*" => Kind::Regex { source: path, any_case: modifier == "~*" },
        _ if path.starts_with('@') => Kind::Named(path),
        _ => Kind::Prefix { path, stops_regexes: modifier == "^~" },
    }
}

/// Whether a location hands its requests to another server.
pub fn passes_on(location: &Directive) -> bool {
    location.block.iter().any(|directive| directive.name.ends_with("_pass"))
}

pub fn exact_path(path: &str) -> Condition {
    let is_plain = path.starts_with('/')
        && !path.contains("//")
        && !path.contains("/.")
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
    Condition::is("path", if is_plain { path.to_owned() } else { format!("~^{}$", escape(path)) })
}

fn prefix(path: &str) -> Condition {
    if path == "/" {
        Condition::always()
    } else {
        Condition::is("path", format!("~^{}", escape(path)))
    }
}

/// A location such as `/api/` that passes requests on redirects `/api`, unless that has a location.
fn without_slashes<'a>(locations: &[(Kind<'a>, &'a Directive)]) -> Vec<&'a str> {
    let literal = |kind: Kind<'a>| match kind {
        Kind::Exact(path) | Kind::Prefix { path, .. } => Some(path),
        _ => None,
    };
    let passing = locations.iter().filter(|(_, location)| passes_on(location));
    let mut paths: Vec<_> =
        passing.filter_map(|(kind, _)| literal(*kind)?.strip_suffix('/')).collect();
    paths.retain(|&path| {
        !path.is_empty() && locations.iter().all(|(it, _)| literal(*it) != Some(path))
    });
    paths.sort_unstable();
    paths.dedup();
    paths
}

/// Divides a block's requests as nginx does: an exact location; else the longest prefix, and what is
/// nested in it; then, unless that settled it or says `^~`, the first regex; else the block itself.
pub fn regions<'a>(
    block: &'a Directive,
    outer: &[&'a Directive],
    report: &mut Report,
) -> Vec<Region<'a>> {
    let blocks = [outer, &[block]].concat();
    let locations: Vec<_> = block.children("location").map(|it| (kind(it), it)).collect();
    let regexes = locations.iter().filter_map(|&(kind, location)| {
        let Kind::Regex { source, any_case } = kind else { return None };
        let left_out = |why: &String| {
            report.lose(location, format!("this location and its limits are left out: {why}"))
        };
        let pattern = regex(source, any_case).inspect_err(left_out).ok()?;
        Some((Condition::is("path", pattern), shape::start(source).to_ascii_lowercase(), location))
    });
    let regexes: Vec<_> = regexes.collect();
    let redirected = without_slashes(&locations);
    // A regex that starts with other letters than a path cannot take any of its requests.
    let rivals = |count: usize, start: &str| {
        let start = start.to_ascii_lowercase();
        let overlaps = |other: &String| other.starts_with(&start) || start.starts_with(other);
        Condition::any(
            regexes.iter().take(count).filter(|it| overlaps(&it.1)).map(|it| it.0.clone()),
        )
    };
    let longer_than = |shorter: Option<&'a str>| {
        let is_under = move |path: &str| path.starts_with(shorter.unwrap_or_default());
        let listed = locations.iter().filter_map(move |(kind, _)| match *kind {
            Kind::Exact(path) if is_under(path) => Some(exact_path(path)),
            Kind::Prefix { path, .. } if is_under(path) && Some(path) != shorter => {
                Some(prefix(path))
            }
            _ => None,
        });
        listed.chain(
            redirected.iter().filter(move |path| is_under(path)).map(|path| exact_path(path)),
        )
    };

    let exact = |path, blocks, gains_slash| Region {
        when: exact_path(path),
        blocks,
        gains_slash,
        is_final: true,
    };
    let mut found: Vec<_> =
        redirected.iter().map(|path| exact(path, blocks.clone(), true)).collect();
    let mut before_regexes: Vec<_> =
        redirected.iter().map(|&path| (path, exact_path(path))).collect();
    for &(kind, location) in &locations {
        match kind {
            Kind::Exact(path) => {
                before_regexes.push((path, exact_path(path)));
                found.push(exact(path, [&blocks[..], &[location]].concat(), false));
            }
            Kind::Prefix { path, stops_regexes } => {
                let own = prefix(path).unless(longer_than(Some(path)));
                before_regexes.extend(stops_regexes.then(|| (path, own.clone())));
                for region in regions(location, &blocks, report) {
                    let when = own.clone().and(region.when);
                    before_regexes
                        .extend((region.is_final && !stops_regexes).then(|| (path, when.clone())));
                    let is_settled = region.is_final || stops_regexes;
                    let when =
                        if is_settled { when } else { when.unless([rivals(usize::MAX, path)]) };
                    found.push(Region { when, ..region });
                }
            }
            Kind::Regex { .. } | Kind::Named(_) => {}
        }
    }
    for (turn, (pattern, start, location)) in regexes.iter().enumerate() {
        let before = before_regexes.iter().filter(|(path, _)| {
            path.bytes().zip(start.bytes()).all(|(ours, theirs)| ours.eq_ignore_ascii_case(&theirs))
        });
        let own = pattern
            .clone()
            .unless(before.map(|(_, when)| when.clone()).chain([rivals(turn, start)]));
        found.extend(regions(location, &blocks, report).into_iter().map(|region| Region {
            when: own.clone().and(region.when),
            is_final: true,
            ..region
        }));
    }
    let rest = Condition::always().unless(longer_than(None).chain([rivals(usize::MAX, "")]));
    found.push(Region { when: rest, blocks, gains_slash: false, is_final: false });
    found.retain(|region| !region.when.is_never());
    found
}

/// The block that one path leads to, and whether no regex further out is tried. `matches` tries a
/// regex location.
pub fn resolve<'a>(
    block: &'a Directive,
    path: &str,
    matches: &mut dyn FnMut(&Directive) -> bool,
) -> (&'a Directive, bool) {
    let locations = || block.children("location");
    if let Some(exact) = locations().find(|location| kind(location) == Kind::Exact(path)) {
        return (exact, true);
    }
    let prefixes = locations().filter_map(|location| match kind(location) {
        Kind::Prefix { path: start, stops_regexes } if path.starts_with(start) => {
            Some((start.len(), stops_regexes, location))
        }
        _ => None,
    });
    let longest = prefixes.max_by_key(|(length, ..)| *length);
    let (found, is_final) = longest.map_or((block, false), |(.., it)| resolve(it, path, matches));
    if is_final || longest.is_some_and(|(_, stops_regexes, _)| stops_regexes) {
        return (found, is_final);
    }
    let regex = locations().find(|it| matches!(kind(it), Kind::Regex { .. }) && matches(it));
    regex.map_or((found, false), |location| (resolve(location, path, matches).0, true))
}
