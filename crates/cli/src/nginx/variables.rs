//! Works out what a zone's key can be, through `map` and `geo`.

use super::condition::{Condition, regex};
use super::routing::{exact_path, host};
use super::syntax::Directive;
use ipnet::IpNet;
use regex_lite::escape;
use rltbe_rules::value::{Network, Pattern};
use std::cell::Cell;

/// Each pattern of a map has to exclude every entry before it.
const MOST_OVERLAPS: usize = 200;

const MOST_CASES: usize = 64;
/// Bounds the work on maps that refer to each other, in a loop or many times over.
const MOST_LOOKUPS: usize = 200;
const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// A field of the request, as `match` and `key` call it, and its name if it has one.
    Field(&'static str, Option<String>),
}

/// The value of an expression, for each kind of request. Exactly one holds for any request.
pub type Cases = Vec<(Condition, Vec<Piece>)>;

pub struct Variables<'a> {
    pub http: &'a Directive,
    pub server_name: &'a str,
    pub lookups: Cell<usize>,
}

pub fn present(field: &'static str, name: &Option<String>) -> Condition {
    Condition::Is(field, name.clone(), ["~.".to_owned()].into())
}

fn merged(cases: impl IntoIterator<Item = (Condition, Vec<Piece>)>) -> Result<Cases, String> {
    let mut groups: Vec<(Vec<Condition>, Vec<Piece>)> = Vec::new();
    for (when, value) in cases.into_iter().filter(|(when, _)| !when.is_never()) {
        match groups.iter_mut().find(|(_, known)| *known == value) {
            Some((whens, _)) => whens.push(when),
            None => groups.push((vec![when], value)),
        }
        if groups.len() > MOST_CASES {
            return Err(format!("it has more than {MOST_CASES} different values"));
        }
    }
    Ok(groups.into_iter().map(|(whens, value)| (Condition::any(whens), value)).collect())
}

impl Variables<'_> {
    pub fn evaluate(&self, expression: &str) -> Result<Cases, String> {
        let mut parts = expression.split('$');
        let text =
            |text: &str| Vec::from_iter((!text.is_empty()).then(|| Piece::Text(text.to_owned())));
        let mut cases = vec![(Condition::always(), text(parts.next().unwrap_or_default()))];
        for part in parts {
            let end =
                part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
            let (name, after) = part
                .strip_prefix('{')
                .and_then(|braced| braced.split_once('}'))
                .unwrap_or(part.split_at(end));
            let values = self.variable(&name.to_ascii_lowercase(), name)?;
            let pairs =
                cases.iter().flat_map(|before| values.iter().map(move |value| (before, value)));
            cases = merged(pairs.map(|(before, value)| {
                (
                    before.0.clone().and(value.0.clone()),
                    [&before.1[..], &value.1, &text(after)].concat(),
                )
            }))?;
        }
        Ok(cases)
    }

    fn variable(&self, name: &str, as_written: &str) -> Result<Cases, String> {
        if self.lookups.replace(self.lookups.get() + 1) > MOST_LOOKUPS {
            return Err(format!(
                "${name} is defined in a loop, or through more than {MOST_LOOKUPS} variables"
            ));
        }
        let defines = |block: &&Directive| {
            block
                .args
                .last()
                .and_then(|last| last.strip_prefix('$'))
                .is_some_and(|last| last.eq_ignore_ascii_case(name))
        };
        if let Some(map) = self.http.children("map").rfind(defines) {
            return self.map(map).map_err(|why| {
                if why.contains(" (at ") { why } else { format!("{why} (at {})", map.place()) }
            });
        }
        if let Some(geo) = self.http.children("geo").rfind(defines) {
            return self::geo(geo).map_err(|why| format!("{why} (at {})", geo.place()));
        }
        let own_name = || as_written.split_once('_').map(|(_, name)| name.to_owned());
        let piece = match (name, name.split_once('_')) {
            // A proxy in front of nginx puts the client's address in these headers.
            ("binary_remote_addr" | "remote_addr", _)
            | (
                _,
                Some((
                    "http",
                    "cf_connecting_ip" | "x_forwarded_for" | "x_real_ip" | "true_client_ip",
                )),
            ) => Piece::Field("ip", None),
            ("host" | "http_host", _) => Piece::Field("host", None),
            ("uri" | "document_uri", _) => Piece::Field("path", None),
            ("request_uri", _) => Piece::Field("request_uri", None),
            ("request_method", _) => Piece::Field("method", None),
            ("http_cf_ipcountry", _) => Piece::Field("country", None),
            ("server_name", _) => {
                return Ok(vec![(
                    Condition::always(),
                    Vec::from_iter(
                        (!self.server_name.is_empty())
                            .then(|| Piece::Text(self.server_name.to_owned())),
                    ),
                )]);
            }
            (_, Some(("http", header))) => Piece::Field("header", Some(header.replace('_', "-"))),
            (_, Some(("arg", _))) => Piece::Field("query", own_name()),
            (_, Some(("cookie", _))) => Piece::Field("cookie", own_name()),
            _ => return Err(format!("a rule has nothing like ${name}")),
        };
        Ok(vec![(Condition::always(), vec![piece])])
    }

    /// Whole strings come first, in any case; then regexes, in order; then the default.
    fn map(&self, map: &Directive) -> Result<Cases, String> {
        let entries =
            || map.block.iter().filter(|entry| entry.name != "default" && !entry.args.is_empty());
        let by_host = map.children("hostnames").next().is_some();
        let mut cases = Vec::new();
        for (when, source) in self.evaluate(map.arg(0))? {
            let mut tests = entries()
                .map(|entry| Ok((test(&entry.name, &source, by_host)?, entry.arg(0))))
                .collect::<Result<Vec<_>, String>>()?;
            tests.sort_by_key(|((rank, _), _)| *rank);
            // Whole strings cannot overlap, and neighbours with one value need not exclude each other.
            let mut taken = Vec::new();
            for run in tests.chunk_by(|a, b| a.1 == b.1 && (a.0.0.0 == 0) == (b.0.0.0 == 0)) {
                let Some(((rank, _), value)) = run.first() else { continue };
                let matches = Condition::any(run.iter().map(|((_, matches), _)| matches.clone()));
                let earlier = if rank.0 == 0 { &[][..] } else { &taken };
                if earlier.len() > MOST_OVERLAPS {
                    return Err(format!(
                        "a pattern comes after more than {MOST_OVERLAPS} changes of value"
                    ));
                }
                cases.push((
                    when.clone().and(matches.clone()).unless(earlier.iter().cloned()),
                    *value,
                ));
                taken.push(matches);
            }
            cases.push((
                when.unless(taken),
                map.children("default").next().map_or("", |default| default.arg(0)),
            ));
        }
        let by_text = merged(
            cases.into_iter().map(|(when, value)| (when, vec![Piece::Text(value.to_owned())])),
        )?;
        let mut values = Vec::new();
        for (when, text) in by_text {
            values.extend(
                self.evaluate(&constant(&text).unwrap_or_default())?
                    .into_iter()
                    .map(|(inner, value)| (when.clone().and(inner), value)),
            );
        }
        merged(values)
    }
}

pub fn constant(pieces: &[Piece]) -> Option<String> {
    pieces
        .iter()
        .map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
        .collect()
}

/// When a map's entry matches `source`, and how early it is tried.
fn test(entry: &str, source: &[Piece], by_host: bool) -> Result<((u8, usize), Condition), String> {
    let literal = entry.strip_prefix('\\').unwrap_or(entry);
    let (rank, pattern) = match (entry.strip_prefix("~*"), entry.strip_prefix('~')) {
        (Some(body), _) => (3, regex(body, true)?),
        (_, Some(body)) => (3, regex(body, false)?),
        _ => (0, regex(&format!("^{}$", escape(literal)), true)?),
    };
    let compiled: Pattern = pattern.parse()?;
    let is_plain_prefix = rank == 3
        && entry.trim_start_matches(['~', '*']).starts_with('^')
        && !entry.contains(['$', '?', '.', '[']);
    let when = match (constant(source), source) {
        (Some(text), _) if compiled.matches(&text) && (rank == 0 || !text.is_empty()) => {
            Condition::always()
        }
        (Some(_), _) => Condition::never(),
        (_, [Piece::Field("host", _)]) if by_host && rank == 0 => return host(literal),
        (_, [Piece::Field("host", _)]) => Condition::is("host", pattern),
        (_, [Piece::Field(field, name @ Some(_))]) if entry.is_empty() => {
            present(field, name).negated()
        }
        (_, [Piece::Field(field, name @ Some(_))]) => {
            Condition::Is(field, name.clone(), [pattern].into())
        }
        (_, [Piece::Field("method", _)]) => {
            // In a rule, GET covers HEAD.
            let head = (!compiled.matches("HEAD"))
                .then(|| Condition::is("method", "HEAD"))
                .filter(|_| compiled.matches("GET"));
            let methods = METHODS
                .into_iter()
                .chain((rank == 0 && !METHODS.contains(&literal)).then_some(literal));
            Condition::any(
                methods
                    .filter(|method| compiled.matches(method))
                    .map(|method| Condition::is("method", method)),
            )
            .unless(head)
        }
        (_, [Piece::Field("path", _)])
            if rank == 0 && !literal.contains(|c: char| c.is_ascii_alphabetic()) =>
        {
            exact_path(literal)
        }
        (_, [Piece::Field("path", _)]) => Condition::is("path", pattern),
        (_, [Piece::Field("request_uri", _)]) if is_plain_prefix => Condition::is("path", pattern),
        (_, [Piece::Field("ip", _)])
            if rank == 0 && literal.parse::<std::net::IpAddr>().is_ok() =>
        {
            Condition::is("ip", literal)
        }
        (_, [Piece::Field("country", _)]) if rank == 0 && literal.len() == 2 => {
            Condition::is("country", literal)
        }
        _ => return Err(format!("no rule can test `{entry}` against what this map reads")),
    };
    Ok(((rank, 0), when))
}

/// The most specific block that holds the address gives the value.
fn geo(geo: &Directive) -> Result<Cases, String> {
    if geo.args.len() > 1 && !matches!(geo.arg(0), "$remote_addr" | "$http_cf_connecting_ip") {
        return Err(format!("this geo reads {}, and a rule only the client's address", geo.arg(0)));
    }
    let mut blocks: Vec<(IpNet, &str)> = Vec::new();
    for entry in geo.block.iter().rev().filter(|entry| entry.name != "default") {
        let Network(block) = entry
            .name
            .parse()
            .map_err(|_| format!("`{}` in a geo is not supported", entry.name))?;
        blocks.push((block, entry.arg(0)));
    }
    blocks.sort_by_key(|(block, _)| (block.addr(), block.prefix_len()));
    blocks.dedup_by_key(|(block, _)| *block);
    let is = |block: &IpNet| Condition::is("ip", block.to_string());
    let value =
        |text: &str| Vec::from_iter((!text.is_empty()).then(|| Piece::Text(text.to_owned())));
    let default = geo.children("default").next_back().map_or("", |default| default.arg(0));
    let listed = blocks.iter().enumerate().filter(|(_, (_, text))| *text != default).map(
        |(at, (block, text))| {
            let inside = blocks.iter().skip(at + 1).take_while(|(inner, _)| block.contains(inner));
            (
                is(block)
                    .unless(inside.filter(|(_, other)| other != text).map(|(inner, _)| is(inner))),
                value(text),
            )
        },
    );
    let listed = merged(listed)?;
    let rest = Condition::always().unless(listed.iter().map(|(when, _)| when.clone()));
    merged(listed.into_iter().chain([(rest, value(default))]))
}
