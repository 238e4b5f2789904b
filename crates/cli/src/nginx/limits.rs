//! Turns `limit_req` and `limit_conn`, as each location inherits them, into rules.

use super::Report;
use super::condition::{Condition, one_or_list};
use super::routing::{self, Region};
use super::syntax::{Directive, Place};
use super::variables::{Piece, Variables, present};
use serde_json::{Map, Value, json};

const KINDS: [&str; 2] = ["limit_req", "limit_conn"];
const LONGEST_DELAY_MILLIS: u64 = 600_000;

/// One rule: a zone, used on the same terms and with the same kind of key, wherever that is.
pub struct Use {
    pub zone: String,
    /// Uses of a zone with equal keys share its counts.
    pub key: Vec<Piece>,
    pub terms: Map<String, Value>,
    pub when: Vec<Condition>,
    pub places: Vec<Place>,
}

fn innermost<'a>(blocks: &[&'a Directive], name: &'a str) -> Vec<&'a Directive> {
    let mut levels = blocks.iter().rev().map(|block| block.children(name).collect::<Vec<_>>());
    levels.find(|level| !level.is_empty()).unwrap_or_default()
}

fn number(text: &str) -> Result<u64, String> {
    text.parse::<u32>().map(u64::from).map_err(|_| format!("`{text}` is not a whole number"))
}

/// nginx keeps a rate in whole thousandths a second, so `1r/m` is really one in 62.5 seconds.
fn rate(zone: &Directive) -> Result<(u64, String), String> {
    let text = zone.setting("rate").unwrap_or("1r/s");
    let (count, secs) =
        text.strip_suffix("r/m").map_or((text.trim_end_matches("r/s"), 1), |count| (count, 60));
    let count =
        number(count).ok().filter(|&count| count > 0).ok_or(format!("`{text}` is not a rate"))?;
    let thousandths = count * 1000 / secs;
    let written = if secs == 60 && thousandths * 60 == count * 1000 {
        format!("{count}/min")
    } else {
        format!("{}/s", thousandths as f64 / 1000.0)
    };
    Ok((thousandths, written))
}

/// `burst=B delay=D` passes D + 1 at once, and holds B − D more in a queue.
fn terms(
    limit: &Directive,
    zone: &Directive,
    blocks: &[&Directive],
    report: &mut Report,
) -> Result<Map<String, Value>, String> {
    let mut terms = Vec::new();
    if limit.name == "limit_conn" {
        terms.push(("concurrency", json!(number(limit.arg(1))?.max(1))));
    } else {
        let is_known = |arg: &&String| {
            *arg == "nodelay"
                || ["zone=", "burst=", "delay="].iter().any(|name| arg.starts_with(name))
        };
        limit
            .args
            .iter()
            .find(|arg| !is_known(arg))
            .map_or(Ok(()), |arg| Err(format!("`{arg}` is not a parameter of limit_req")))?;
        let (thousandths, written) = rate(zone)?;
        let burst = number(limit.setting("burst").unwrap_or("0"))?;
        let at_once = if limit.args.iter().any(|arg| arg == "nodelay") {
            burst
        } else {
            number(limit.setting("delay").unwrap_or("0"))?.min(burst)
        };
        terms.extend([("rate", json!(written)), ("burst", json!(at_once + 1))]);
        let millis = ((burst - at_once) * 1_000_000).div_ceil(thousandths);
        if millis > LONGEST_DELAY_MILLIS {
            report.lose(
                limit,
                format!(
                    "requests could wait {} s here; the rule lets them wait 10 minutes",
                    millis / 1000
                ),
            );
        }
        terms.extend((millis > 0).then(|| {
            ("delay", json!({ "max": format!("{}ms", millis.min(LONGEST_DELAY_MILLIS)) }))
        }));
    }
    let setting = |ending| {
        innermost(blocks, &format!("{}_{ending}", limit.name))
            .last()
            .map(|setting| setting.arg(0).to_owned())
    };
    terms.push(("status", json!(number(setting("status").as_deref().unwrap_or("503"))?)));
    terms
        .extend((setting("dry_run").as_deref() == Some("on")).then(|| ("action", json!("shadow"))));
    Ok(terms.into_iter().map(|(field, value)| (field.to_owned(), value)).collect())
}

/// nginx counts a key unless all of it is empty, so each part that may be absent makes two cases.
/// Where the key holds the address, or is that one part, `missing` says the same in one rule.
fn with_and_without(when: Condition, key: Vec<Piece>) -> Vec<(Condition, Vec<Piece>)> {
    if key.len() == 1 || key.contains(&Piece::Field("ip", None)) {
        return vec![(when, key)];
    }
    let mut cases = vec![(when, Vec::new())];
    for piece in key {
        let is_there = if let Piece::Field(field, name @ Some(_)) = &piece {
            present(field, name)
        } else {
            Condition::always()
        };
        let both = |(when, key): (Condition, Vec<Piece>)| {
            [
                (when.clone().and(is_there.clone()), [key.clone(), vec![piece.clone()]].concat()),
                (when.unless([is_there.clone()]), key),
            ]
        };
        cases = cases.into_iter().flat_map(both).filter(|(when, _)| !when.is_never()).collect();
    }
    cases
}

/// The `key` and `missing` of a rule.
pub fn key_fields(key: &[Piece]) -> Map<String, Value> {
    let parts = key.iter().filter_map(|piece| match piece {
        Piece::Text(_) => None,
        Piece::Field("ip", _) => Some("ip:32,128".to_owned()),
        Piece::Field("request_uri", _) => Some("path".to_owned()),
        Piece::Field(field, name) => {
            Some(name.as_ref().map_or(field.to_string(), |name| format!("{field}:{name}")))
        }
    });
    let skips =
        matches!(key, [Piece::Field(_, Some(_))]).then(|| ("missing".to_owned(), json!("skip")));
    [("key".to_owned(), one_or_list(parts.collect()))].into_iter().chain(skips).collect()
}

/// What keeps a request from meeting the limits of the location that its path leads to.
fn note_detours(region: &Region, limits: &[&Directive], report: &mut Report) {
    let lacks = |kind| limits.iter().all(|limit| limit.name != kind);
    let is_elsewhere =
        |kind| region.passed().flat_map(Directive::walk).any(|other| other.name == kind);
    let may_gain_limits =
        || limits.is_empty() || KINDS.into_iter().any(|kind| lacks(kind) && is_elsewhere(kind));
    for directive in region.passed().flat_map(|block| &block.block) {
        let redirects = |rewrite: &Directive| {
            matches!(rewrite.arg(2), "redirect" | "permanent") || rewrite.arg(1).starts_with("http")
        };
        let answers = |inner: &Directive| {
            inner.name == "return" || inner.name == "rewrite" && redirects(inner)
        };
        let reroutes = |inner: &Directive| {
            inner.name == "rewrite" && inner.arg(2) != "break" && !redirects(inner)
        };
        let steps = || {
            [directive].into_iter().chain(directive.block.iter().filter(|_| directive.name == "if"))
        };
        let falls_through = directive.name == "try_files"
            && directive.args.last().is_some_and(|last| !last.starts_with('='));
        if steps().any(reroutes) || falls_through && may_gain_limits() {
            report.lose(directive, "this can send a request to another location and its limits; the rules go by the path that the client sent");
        } else if !limits.is_empty() && steps().any(answers) {
            report.lose(
                directive,
                "nginx answers these requests before it counts them; the rules count them",
            );
        }
    }
}

fn zone_name(limit: &Directive) -> &str {
    if limit.name == "limit_conn" {
        limit.arg(0)
    } else {
        limit.setting("zone").unwrap_or_default()
    }
}

/// The limits in force in a region, each with its zone and terms.
fn in_force<'a>(
    region: &Region<'a>,
    http: &'a Directive,
    report: &mut Report,
) -> Vec<(&'a Directive, &'a Directive, Map<String, Value>)> {
    let has = |block: &Directive, name| block.children(name).next().is_some();
    let limits =
        KINDS.into_iter().flat_map(|kind| innermost(&region.blocks, kind)).collect::<Vec<_>>();
    if region.passed().any(|block| has(block, "return") || has(block, "internal")) {
        return Vec::new();
    }
    note_detours(region, &limits, report);
    let resolved = limits.into_iter().filter_map(|limit| {
        let (name, kind) = (zone_name(limit), format!("{}_zone", limit.name));
        let zone = http.block.iter().find(|zone| {
            zone.name == kind
                && zone.setting("zone").and_then(|zone| zone.split(':').next()) == Some(name)
        });
        let zone = zone.ok_or(format!(
            "the zone `{name}` is not defined here; import the file that holds its {kind} too"
        ));
        let found =
            zone.and_then(|zone| Ok((limit, zone, terms(limit, zone, &region.blocks, report)?)));
        found.inspect_err(|why| report.lose(limit, why)).ok()
    });
    resolved.collect()
}

pub fn uses(http: &Directive, report: &mut Report) -> Vec<Use> {
    let servers: Vec<&Directive> = http.children("server").collect();
    let is_bare = servers.is_empty() || http.children("location").next().is_some();
    let hosts =
        if is_bare { vec![(http, Condition::always())] } else { routing::hosts(&servers, report) };
    let mut uses: Vec<Use> = Vec::new();
    for (server, host) in hosts.into_iter().filter(|(_, host)| !host.is_never()) {
        if !server.walk().chain(&http.block).any(|directive| KINDS.contains(&&*directive.name)) {
            continue;
        }
        let regions = routing::regions(server, &[http], report);
        let limits: Vec<_> = regions.iter().map(|region| in_force(region, http, report)).collect();
        let mut done = Vec::new();
        for (limit, zone, terms) in limits.iter().flatten() {
            let is_same = |(_, other_zone, other_terms): &(_, &Directive, _)| {
                std::ptr::eq(*zone, *other_zone) && terms == other_terms
            };
            if done.iter().any(is_same) {
                continue;
            }
            done.push((*limit, *zone, terms.clone()));
            // The regions cover every path once, so "where it holds" is also "not where it does not".
            let side = |holds| {
                Condition::any(
                    regions
                        .iter()
                        .zip(&limits)
                        .filter(|(_, here)| here.iter().any(is_same) == holds)
                        .map(|(region, _)| region.when.clone()),
                )
            };
            let paths = [side(true), side(false).negated()]
                .into_iter()
                .min_by_key(|paths| paths.size(100_000))
                .unwrap_or_else(Condition::never);
            let places: Vec<Place> = limits
                .iter()
                .flatten()
                .filter(|one| is_same(one))
                .map(|(limit, ..)| limit.place())
                .collect();

            let server_name =
                server.children("server_name").next().map_or("", |names| names.arg(0));
            let cases = Variables { http, server_name, lookups: 0.into() }.evaluate(zone.arg(0));
            let cases = cases.and_then(|cases| {
                if cases.iter().any(|(_, key)| key.len() > 12) {
                    Err("it has more than 12 parts".to_owned())
                } else {
                    Ok(cases)
                }
            });
            let cases = cases.inspect_err(|why| {
                places.iter().for_each(|place| {
                    report.lose_at(
                        place.clone(),
                        format!("the key `{}` cannot be carried over: {why}", zone.arg(0)),
                    )
                })
            });
            for (when, key) in cases
                .into_iter()
                .flatten()
                .flat_map(|(when, key)| with_and_without(when, key))
                .filter(|(_, key)| !key.is_empty())
            {
                if key.contains(&Piece::Field("request_uri", None)) {
                    report.lose(zone, "$request_uri includes the query; the rule's key has only the path, so it is tighter");
                }
                let new = Use {
                    zone: zone_name(limit).to_owned(),
                    key,
                    terms: terms.clone(),
                    when: vec![Condition::all([host.clone(), paths.clone(), when])],
                    places: places.clone(),
                };
                match uses.iter_mut().find(|known| {
                    (&known.zone, &known.key, &known.terms) == (&new.zone, &new.key, &new.terms)
                }) {
                    Some(known) => {
                        known.when.extend(new.when);
                        known.places.extend(new.places);
                    }
                    None => uses.push(new),
                }
            }
        }
    }
    uses
}
