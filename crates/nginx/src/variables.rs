//! Works out what a variable can be, through `set`, `map` and `geo`.

use crate::condition::Condition;
use crate::geo;
use crate::patterns::test;
use crate::syntax::{Directive, Place};
use regex_lite::escape;
use rltbe_rules::value::Pattern;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;

/// Each pattern of a map has to exclude every entry before it.
const MOST_OVERLAPS: usize = 200;

const MOST_CASES: usize = 64;
/// Bounds the work on maps that refer to each other, in a loop or many times over.
const MOST_LOOKUPS: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Text(String),
    /// A field of the request, as `match` and `key` call it, and its name if it has one.
    Field(&'static str, Option<String>),
}

/// The value of an expression, for each kind of request. Exactly one holds for any request.
pub type Cases = Vec<(Condition, Vec<Piece>)>;

/// What a configuration says of variables, wherever in it that is.
pub struct Definitions<'a> {
    http: &'a Directive,
    /// The names that some `set` assigns, and those of groups in regexes.
    assigned: HashSet<String>,
    captured: HashSet<String>,
    /// The directive that lets a header's name have underscores.
    underscores: Option<&'a Directive>,
}

/// What an evaluation has come across.
#[derive(Default)]
pub struct Trail {
    lookups: Cell<usize>,
    /// The value may be another after an internal redirect.
    pub is_changeable: Cell<bool>,
    /// Where the rules will differ from nginx, and how.
    pub caveats: RefCell<Vec<(Place, String)>>,
}

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub definitions: &'a Definitions<'a>,
    pub server_name: &'a str,
    /// The `if`, `set` and `rewrite` directives that have run, in order.
    pub steps: &'a [&'a Directive],
    pub trail: &'a Trail,
}

impl Piece {
    pub fn text(text: &str) -> Vec<Self> {
        Vec::from_iter((!text.is_empty()).then(|| Self::Text(text.to_owned())))
    }
}

fn is_named(variable: &str, name: &str) -> bool {
    variable.strip_prefix('$').is_some_and(|variable| variable.eq_ignore_ascii_case(name))
}

impl<'a> Definitions<'a> {
    pub fn of(http: &'a Directive) -> Self {
        let sets = http.walk().filter(|directive| directive.name == "set");
        let words =
            http.walk().flat_map(|directive| directive.args.iter().chain([&directive.name]));
        let groups = words.flat_map(|word| word.split("(?").skip(1));
        let group_name = |group: &str| {
            let name = group.trim_start_matches('P').strip_prefix(['<', '\''])?;
            name.split(['>', '\'']).next().map(str::to_ascii_lowercase)
        };
        let allows_underscores = |it: &&Directive| {
            matches!(
                (&*it.name, it.arg(0)),
                ("underscores_in_headers", "on") | ("ignore_invalid_headers", "off")
            )
        };
        Self {
            http,
            assigned: sets
                .map(|set| set.arg(0).trim_start_matches('$').to_ascii_lowercase())
                .collect(),
            captured: groups.filter_map(group_name).collect(),
            underscores: http.walk().find(allows_underscores),
        }
    }
}

pub fn present(field: &'static str, name: &Option<String>) -> Condition {
    Condition::Is(field, name.clone(), ["~.".to_owned()].into())
}

pub fn merged(cases: impl IntoIterator<Item = (Condition, Vec<Piece>)>) -> Result<Cases, String> {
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
        let text = Piece::text;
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

    /// The variables as they were before the step at this place.
    pub fn before(&self, at: usize) -> Self {
        Self { steps: self.steps.get(..at).unwrap_or_default(), ..*self }
    }

    /// When the condition of an `if` holds.
    pub fn holds(&self, condition: &Directive) -> Result<Condition, String> {
        let whole = condition.args.join("\0");
        let inside = whole.strip_prefix('(').and_then(|it| it.strip_suffix(')')).unwrap_or(&whole);
        let words: Vec<&str> = inside.trim_start_matches('\0').split('\0').collect();
        let (variable, operator, operand) = match words[..] {
            [variable] | [variable, ""] => (variable, "!~", "^0?$".to_owned()),
            [variable, operator @ ("=" | "!="), text]
            | [variable, operator @ ("=" | "!="), text, ""]
                if !text.contains('$') =>
            {
                (variable, operator, format!("^{}$", escape(text)))
            }
            [variable, operator, regex, ..] if operator.contains('~') => {
                (variable, operator, regex.to_owned())
            }
            _ => return Err("no rule can test what this `if` does".to_owned()),
        };
        let fits = self.fits(variable, &operand, operator.ends_with('*'))?;
        Ok(if operator.starts_with('!') { fits.negated() } else { fits })
    }

    /// When an expression matches a regex. Unlike in a map, an empty one can.
    pub fn fits(&self, expression: &str, regex: &str, any_case: bool) -> Result<Condition, String> {
        let entry = format!("~{}{regex}", if any_case { "(?i)" } else { "" });
        let fits_empty = entry.parse::<Pattern>()?.matches("");
        let mut fitting = Vec::new();
        for (when, value) in self.evaluate(expression)? {
            let is_empty = match &value[..] {
                [] if fits_empty => Condition::always(),
                [Piece::Field(field, name @ Some(_))] if fits_empty => {
                    present(field, name).negated()
                }
                _ => Condition::never(),
            };
            fitting.push(when.and(Condition::any([test(&entry, &value, false)?.1, is_empty])));
        }
        Ok(Condition::any(fitting))
    }

    /// The value that the last step to assign the variable gives it, if one does.
    fn assigned(&self, name: &str, as_written: &str) -> Option<Result<Cases, String>> {
        let assigns = |set: &&Directive| set.name == "set" && is_named(set.arg(0), name);
        let (at, step, set) = self.steps.iter().enumerate().rev().find_map(|(at, step)| {
            Some((at, step, step.and_conditional().filter(assigns).last()?))
        })?;
        self.trail.is_changeable.set(true);
        let earlier = self.before(at);
        let value = || {
            if step.name != "if" {
                return earlier.evaluate(set.arg(1));
            }
            if set.arg(1).contains('$') && step.children("set").count() > 1 {
                return Err(
                    "this `if` sets several variables, which may depend on each other".to_owned()
                );
            }
            let holds = earlier.holds(step)?;
            let within = |cases: Cases, when: Condition| {
                cases.into_iter().map(move |(inner, value)| (when.clone().and(inner), value))
            };
            let otherwise = within(earlier.variable(name, as_written)?, holds.clone().negated());
            merged(within(earlier.evaluate(set.arg(1))?, holds).chain(otherwise))
        };
        Some(value().map_err(|why| located(why, step)))
    }

    fn variable(&self, name: &str, as_written: &str) -> Result<Cases, String> {
        let Definitions { http, assigned, captured, .. } = self.definitions;
        if self.trail.lookups.replace(self.trail.lookups.get() + 1) > MOST_LOOKUPS {
            return Err(format!(
                "${name} is defined in a loop, or through more than {MOST_LOOKUPS} variables"
            ));
        }
        if captured.contains(name) {
            return Err(format!("${name} is a group of a regex, which no rule can read"));
        }
        if let Some(value) = self.assigned(name, as_written) {
            return value;
        }
        let defines =
            |block: &&Directive| block.args.last().is_some_and(|last| is_named(last, name));
        if let Some(map) = http.children("map").rfind(defines) {
            // nginx works a map out when it is first read, and keeps the result.
            let reads = |step: &&Directive| {
                step.args.iter().any(|arg| arg.contains(&format!("${as_written}")))
            };
            let first_read = self.steps.iter().position(reads).unwrap_or(self.steps.len());
            return self.before(first_read).map(map).map_err(|why| located(why, map));
        }
        if let Some(geo) = http.children("geo").rfind(defines) {
            return geo::cases(geo).map_err(|why| located(why, geo));
        }
        match self.built_in(name, as_written) {
            Some(value) => value,
            None if assigned.contains(name) => Ok(vec![(Condition::always(), Vec::new())]),
            None => Err(format!("a rule has nothing like ${name}")),
        }
    }

    fn built_in(&self, name: &str, as_written: &str) -> Option<Result<Cases, String>> {
        let own_name = || as_written.split_once('_').map(|(_, name)| name.to_owned());
        let piece = match (name, name.split_once('_')) {
            ("binary_remote_addr", _) => Piece::Field("binary_ip", None),
            // A proxy in front of nginx puts the client's address in these headers.
            ("remote_addr", _)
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
                return Some(Ok(vec![(Condition::always(), Piece::text(self.server_name))]));
            }
            (_, Some(("http", header))) => return Some(Ok(self.header(header))),
            (_, Some(("arg", _))) if self.definitions.assigned.contains("args") => {
                return Some(Err("`set $args` changes the query that this reads".to_owned()));
            }
            (_, Some(("arg", _))) => Piece::Field("query", own_name()),
            (_, Some(("cookie", _))) => Piece::Field("cookie", own_name()),
            _ => return None,
        };
        if matches!(piece, Piece::Field("path" | "query" | "method", _)) {
            self.trail.is_changeable.set(true);
        }
        Some(Ok(vec![(Condition::always(), vec![piece])]))
    }

    /// `$http_api_key` is the header api-key, and also api_key where nginx lets that in.
    fn header(&self, name: &str) -> Cases {
        let usual = Some(name.replace('_', "-"));
        let other = Some(name.to_owned());
        let Some(directive) = self.definitions.underscores.filter(|_| usual != other) else {
            return vec![(Condition::always(), vec![Piece::Field("header", usual)])];
        };
        let why = format!(
            "nginx takes {name} and {} for one header; the rules count each apart, and read no mixed spelling",
            name.replace('_', "-")
        );
        self.trail.caveats.borrow_mut().push((directive.place(), why));
        let is_usual = present("header", &usual);
        vec![
            (is_usual.clone(), vec![Piece::Field("header", usual)]),
            (is_usual.negated(), vec![Piece::Field("header", other)]),
        ]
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

fn located(why: String, directive: &Directive) -> String {
    if why.contains(" (at ") { why } else { format!("{why} (at {})", directive.place()) }
}

pub fn constant(pieces: &[Piece]) -> Option<String> {
    pieces
        .iter()
        .map(|piece| if let Piece::Text(text) = piece { Some(text.as_str()) } else { None })
        .collect()
}
