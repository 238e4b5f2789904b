//! Which requests nginx gives to each `server` and each `location`.

use super::Report;
use super::condition::{Condition, regex};
use super::syntax::Directive;
use regex_lite::escape;

/// The requests that end up in one block, and the blocks from the outermost to that one.
#[derive(Clone)]
pub struct Region<'a> {
    pub when: Condition,
    pub blocks: Vec<&'a Directive>,
    /// An exact or a regex location chose it, so no regex further out is tried.
    is_final: bool,
}

impl<'a> Region<'a> {
    /// The blocks whose `return`, `rewrite` and `try_files` act on the region's requests.
    pub fn passed(&self) -> impl Iterator<Item = &'a Directive> {
        let servers = self.blocks.iter().filter(|block| block.name == "server");
        servers.chain(self.blocks.last()).copied()
    }
}

enum Kind<'a> {
    Exact(&'a str),
    Prefix { path: &'a str, stops_regexes: bool },
    Regex(Condition),
}

fn kind<'a>(location: &'a Directive, report: &mut Report) -> Option<Kind<'a>> {
    let (first, second) = (location.arg(0), location.arg(1));
    let modifier = ["=", "^~", "~*", "~"]
        .into_iter()
        .find(|modifier| first.starts_with(modifier))
        .unwrap_or_default();
    let path = if second.is_empty() { first.strip_prefix(modifier)? } else { second };
    match modifier {
        "=" => Some(Kind::Exact(path)),
        "~" | "~*" => {
            let pattern = regex(path, modifier == "~*").inspect_err(|why| {
                report.lose(location, format!("this location and its limits are left out: {why}"))
            });
            pattern.ok().map(|pattern| Kind::Regex(Condition::is("path", pattern)))
        }
        _ if path.starts_with('@') => None,
        _ => Some(Kind::Prefix { path, stops_regexes: modifier == "^~" }),
    }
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

/// Divides a block's requests as nginx does: an exact location; else the longest prefix, and what is
/// nested in it; then, unless that settled it or says `^~`, the first regex; else the block itself.
pub fn regions<'a>(
    block: &'a Directive,
    outer: &[&'a Directive],
    report: &mut Report,
) -> Vec<Region<'a>> {
    let blocks = [outer, &[block]].concat();
    let locations: Vec<_> = block
        .children("location")
        .filter_map(|location| Some((kind(location, report)?, location)))
        .collect();
    let regexes = || {
        locations.iter().filter_map(|(kind, location)| {
            if let Kind::Regex(when) = kind { Some((when.clone(), *location)) } else { None }
        })
    };
    let any_regex = Condition::any(regexes().map(|(when, _)| when));
    let longer_than = |shorter: Option<&'a str>| {
        locations.iter().filter_map(move |(kind, _)| match *kind {
            Kind::Exact(path) if path.starts_with(shorter.unwrap_or_default()) => {
                Some(exact_path(path))
            }
            Kind::Prefix { path, .. }
                if shorter.is_none_or(|shorter| path != shorter && path.starts_with(shorter)) =>
            {
                Some(prefix(path))
            }
            _ => None,
        })
    };

    let (mut found, mut before_regexes) = (Vec::new(), Vec::new());
    for (kind, location) in &locations {
        match *kind {
            Kind::Exact(path) => {
                before_regexes.push(exact_path(path));
                found.push(Region {
                    when: exact_path(path),
                    blocks: [&blocks[..], &[location]].concat(),
                    is_final: true,
                });
            }
            Kind::Prefix { path, stops_regexes } => {
                let own = prefix(path).unless(longer_than(Some(path)));
                before_regexes.extend(stops_regexes.then(|| own.clone()));
                for region in regions(location, &blocks, report) {
                    let when = own.clone().and(region.when);
                    before_regexes
                        .extend((region.is_final && !stops_regexes).then(|| when.clone()));
                    let when = if region.is_final || stops_regexes {
                        when
                    } else {
                        when.unless([any_regex.clone()])
                    };
                    found.push(Region { when, ..region });
                }
            }
            Kind::Regex(_) => {}
        }
    }
    let mut taken = Condition::any(before_regexes);
    for (pattern, location) in regexes() {
        let own = pattern.clone().unless([taken.clone()]);
        found.extend(regions(location, &blocks, report).into_iter().map(|region| Region {
            when: own.clone().and(region.when),
            is_final: true,
            ..region
        }));
        taken = Condition::any([taken, pattern]);
    }
    found.push(Region {
        when: Condition::always().unless(longer_than(None).chain([any_regex])),
        blocks,
        is_final: false,
    });
    found.retain(|region| !region.when.is_never());
    found
}

pub fn names(server: &Directive) -> impl Iterator<Item = &String> {
    server
        .children("server_name")
        .flat_map(|names| &names.args)
        .filter(|name| !matches!(name.as_str(), "" | "_"))
}

/// A host name of `server_name` or of a `hostnames` map, with its rank: the lowest is tried first.
pub fn host(name: &str) -> Result<((u8, usize), Condition), String> {
    let is = |pattern: String| Condition::is("host", pattern);
    Ok(match (name.strip_prefix('~'), name.strip_prefix('.')) {
        (Some(source), _) => ((3, 0), is(regex(source, false)?)),
        (_, Some(domain)) => (
            (1, usize::MAX - name.len() - 1),
            Condition::any([is(domain.to_owned()), is(format!("*{name}"))]),
        ),
        _ if name.starts_with('*') => ((1, usize::MAX - name.len()), is(name.to_owned())),
        _ if name.ends_with('*') => ((2, usize::MAX - name.len()), is(name.to_owned())),
        _ => ((0, 0), is(name.to_owned())),
    })
}

/// Whether the server answers with `return`, apart from paths such as those for certificates.
fn redirects(server: &Directive) -> bool {
    let mut root = server.children("location").filter(|location| location.args == ["/"]);
    let is_limited = server.walk().any(|inner| inner.name.starts_with("limit_"));
    let returns = |block: &Directive| block.children("return").next().is_some();
    returns(server) || !is_limited && root.any(returns)
}

/// The hosts of each server. A Worker sees no port, so servers that differ only in theirs are one.
pub fn hosts<'a>(
    servers: &[&'a Directive],
    report: &mut Report,
) -> Vec<(&'a Directive, Condition)> {
    let has_twin = |server: &Directive| {
        servers.iter().any(|other| {
            !redirects(other) && names(other).any(|name| names(server).any(|same| same == name))
        })
    };
    let servers: Vec<&Directive> =
        servers.iter().copied().filter(|server| !(redirects(server) && has_twin(server))).collect();

    let mut claims: Vec<(_, Condition, usize, &String)> = Vec::new();
    for (at, server) in servers.iter().enumerate() {
        for name in names(server) {
            match (claims.iter().find(|claim| claim.3 == name), host(name)) {
                (Some(claim), _) if claim.2 == at => {}
                (Some(_), _) => report.lose(server, format!("an earlier server is also named {name}, and a Worker cannot tell ports apart, so the earlier one's limits hold")),
                (None, Ok((rank, when))) => claims.push((rank, when, at, name)),
                (None, Err(why)) => report.lose(server, why),
            }
        }
    }
    claims.sort_by_key(|claim| claim.0);
    let claimed = |server: usize| {
        Condition::any(claims.iter().enumerate().filter(|(_, claim)| claim.2 == server).map(
            |(turn, (rank, when, ..))| {
                let earlier = claims
                    .iter()
                    .take(if rank.0 == 0 { 0 } else { turn })
                    .filter(|claim| claim.2 != server);
                when.clone().unless(earlier.map(|claim| claim.1.clone()))
            },
        ))
    };
    let is_marked = |server: &&Directive| {
        server
            .children("listen")
            .flat_map(|listen| &listen.args)
            .any(|arg| arg == "default_server" || arg == "default")
    };
    let serves = |server: &&Directive| is_marked(server) && !redirects(server);
    let nameless = |server: &&Directive| {
        names(server).next().is_none()
            && !redirects(server)
            && servers.iter().all(|other| names(other).next().is_none())
    };
    let default = servers
        .iter()
        .position(serves)
        .or(servers.iter().position(nameless))
        .or(servers.iter().position(is_marked))
        .unwrap_or(0);
    let of = |at| {
        if at == default {
            Condition::always().unless((0..servers.len()).filter(|&other| other != at).map(claimed))
        } else {
            claimed(at)
        }
    };
    servers.iter().enumerate().map(|(at, server)| (*server, of(at))).collect()
}
