//! Why a condition nearly held: it missed by one field, and perhaps by a slip of spelling.

use rltbe_rules::file::{Paths, Rule};
use rltbe_rules::value::{List, Named, Pattern};
use rltbe_rules::{Described, Facts, Geo, KeyPart, Match, Readings, Request, Rules};

/// The condition with only one of its fields.
fn only(condition: &Match, field: &str) -> Match {
    macro_rules! pick {
        ($($name:ident)*) => { match field {
            $(stringify!($name) => Match { $name: condition.$name.clone(), ..Match::default() },)*
            _ => Match::default(),
        } };
    }
    pick!(method host path ip country continent asn header cookie query body graphql cf claim customer not any)
}

/// Whether two names differ by no more than a slip of the fingers.
fn is_slip(ours: &str, theirs: &str) -> bool {
    let plain = |text: &str| text.to_ascii_lowercase().replace('_', "-");
    ours != theirs && strsim::osa_distance(&plain(ours), &plain(theirs)) <= ours.len().min(12) / 5
}

/// Nothing if the condition holds, or if the request is far from it.
pub fn miss(
    condition: &Match,
    readings: Readings,
    request: &Request,
    rules: &Rules,
) -> Option<String> {
    let facts = Facts::new(request, rules);
    let clauses = condition.clauses();
    let fails = |field| only(condition, field).holds(&facts, readings) != Ok(true);
    let missed: Vec<&str> =
        clauses.iter().map(|(field, _)| *field).filter(|it| fails(it)).collect();
    let [field] = missed[..] else { return None };
    let (found, slip) = match field {
        "not" => {
            let excluded =
                condition.not.iter().find(|it| it.holds(&facts, Readings::Any) == Ok(true));
            return Some(format!("it is left out by `not`, since {}", excluded?));
        }
        "any" => {
            return condition
                .alternatives()
                .iter()
                .find_map(|it| miss(it, readings, request, rules));
        }
        "path" => (
            format!("the path is {}", request.target().path),
            of_path(&only(condition, field), readings, request, rules),
        ),
        "host" => of_host(condition, facts.host()),
        "method" => (format!("the method is {}", request.method()), None),
        "ip" => (format!("the address is {}", facts.address()?), None),
        "country" => (place(request, Geo::Country), None),
        "continent" => (place(request, Geo::Continent), None),
        "asn" => (place(request, Geo::Asn), None),
        "graphql" => (root_fields(&facts), None),
        _ => of_named(condition, field, &facts)?,
    };
    // Most rules are about other paths, and to miss by the path is no news unless it is a slip.
    let is_close = clauses.len() > 1 && field != "path";
    let others = if clauses.len() > 1 { "all else holds, but " } else { "" };
    match slip {
        Some(slip) => Some(format!("{others}{found}, {slip}")),
        None => is_close.then(|| format!("{others}{found}")),
    }
}

fn place(request: &Request, part: Geo) -> String {
    let given = request.geo(part).ok().flatten();
    format!("the {} is {}", part.name(), given.unwrap_or("not given"))
}

fn root_fields(facts: &Facts) -> String {
    match &facts.values("graphql", "")[..] {
        [] => "the request has no GraphQL".to_owned(),
        names => format!("its root fields are {}", names.join(", ")),
    }
}

fn of_host(condition: &Match, host: &str) -> (String, Option<String>) {
    let patterns = condition.host.as_deref().unwrap_or_default();
    let fits = |host: &str| patterns.iter().any(|pattern| pattern.matches_lowered(host));
    let slip = match host.split_once('.') {
        _ if host.is_empty() => Some("so give the request as a whole URL"),
        Some((_, parent)) if fits(parent) => Some("and a name does not cover its subdomains"),
        _ if fits(&format!("www.{host}")) => Some("and the rule is only about a subdomain of it"),
        _ => None,
    };
    let host = if host.is_empty() { "not given" } else { host };
    (format!("the host is {host}"), slip.map(str::to_owned))
}

/// Tries the request with other spellings of its path.
fn of_path(paths: &Match, readings: Readings, request: &Request, rules: &Rules) -> Option<String> {
    let facts = Facts::new(request, rules);
    let path = facts.path();
    let fits = |other: &str| {
        let respelt = Described::new("GET", other).to_request();
        paths.holds(&Facts::new(&respelt, rules), Readings::Any) == Ok(true)
    };
    let patterns = || paths.path.iter().flat_map(|list| list.iter()).map(ToString::to_string);
    let is_strict = rules.paths == Paths::Strict;
    let toggled = path.strip_suffix('/').map_or(format!("{path}/"), str::to_owned);
    let stem = path.rsplit_once('.').filter(|(stem, ending)| !ending.contains('/') && fits(stem));
    let parents = path.rmatch_indices('/').filter_map(|(at, _)| path.get(..at));
    let parent = parents.filter(|parent| !parent.is_empty()).find(|parent| fits(parent));
    let is_respelt =
        |pattern: String| pattern.eq_ignore_ascii_case(path) || fits(&path.to_ascii_lowercase());
    Some(if readings == Readings::All && fits(request.target().path) {
        "and a tier or an exemption must match it both as sent and as normalised".to_owned()
    } else if is_strict && fits(&toggled) {
        "and under `paths: strict` a slash at the end counts".to_owned()
    } else if is_strict && patterns().any(is_respelt) {
        "and under `paths: strict` letter case counts".to_owned()
    } else if let Some((_, ending)) = stem {
        format!("and `.{ending}` counts unless `path_suffixes` lists it")
    } else if let Some(parent) = parent {
        format!("which lies under {parent}; only a path that ends in /** covers what is under it")
    } else {
        format!("which is spelt nearly as {}", patterns().find(|pattern| is_slip(pattern, path))?)
    })
}

/// The first name under `field` whose value does not fit.
fn of_named(condition: &Match, field: &str, facts: &Facts) -> Option<(String, Option<String>)> {
    let owned = |Named(entries): &Named<String, List<Pattern>>| entries.clone();
    let wanted = match field {
        "header" => {
            condition.header.0.iter().map(|(name, list)| (name.to_string(), list.clone())).collect()
        }
        "cookie" => owned(&condition.cookie),
        "query" => owned(&condition.query),
        "body" => owned(&condition.body),
        "cf" => owned(&condition.cf),
        "claim" => owned(&condition.claim),
        _ => owned(&condition.customer),
    };
    wanted.into_iter().find_map(|(name, patterns)| {
        let values = facts.values(field, &name);
        let Some(value) = values.iter().find(|it| !patterns.iter().any(|one| one.matches(it)))
        else {
            let found = format!("{field} {name} is not given");
            return values.is_empty().then(|| (found, like_header(field, &name, facts.request)));
        };
        let slip = if values.iter().any(|it| patterns.iter().any(|one| one.matches(it))) {
            Some("beside a value that fits".to_owned())
        } else if patterns.iter().any(|one| one.matches_lowered(&value.to_ascii_lowercase())) {
            Some("which differs only in letter case".to_owned())
        } else {
            let close = patterns.iter().find(|one| is_slip(one.as_str(), value));
            close.map(|pattern| format!("which is spelt nearly as {pattern}"))
        };
        Some((format!("{field} {name} is {value}"), slip))
    })
}

fn like_header(field: &str, name: &str, request: &Request) -> Option<String> {
    let sent = request.header_names().find(|sent| field == "header" && is_slip(name, sent))?;
    Some(format!("though {sent} is"))
}

/// A header of the rule's key that the request sent under nearly that name.
pub fn key(rule: &Rule, request: &Request) -> Option<String> {
    rule.key.iter().find_map(|part| match part {
        KeyPart::Header(name) if request.header(name).is_none() => {
            Some(format!("header {name} is not given, {}", like_header("header", name, request)?))
        }
        _ => None,
    })
}
