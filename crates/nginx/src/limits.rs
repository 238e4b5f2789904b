//! Turns `limit_req` and `limit_conn`, as each location inherits them, into rules.

use crate::condition::Condition;
use crate::key::{self, Key};
use crate::routing::{self, Kind, Region, kind};
use crate::syntax::{Directive, Place};
use crate::variables::{Definitions, Piece, Trail, Variables};
use crate::{MOST_PATTERNS, Report, detours, known, servers, terms};
use serde_json::{Map, Value};
use std::{collections::HashMap, rc::Rc};

const KINDS: [&str; 2] = ["limit_req", "limit_conn"];

/// One rule: a zone, used on the same terms and with the same kind of key, wherever that is.
pub struct Use {
    pub zone: String,
    /// Uses of a zone with equal keys share its counts.
    pub key: Vec<Piece>,
    pub terms: Map<String, Value>,
    pub when: Vec<Condition>,
    pub places: Vec<Place>,
}

/// A `limit_req` or `limit_conn`, as it is in one location.
#[derive(Clone)]
pub struct Limit<'a> {
    pub directive: &'a Directive,
    zone: &'a Directive,
    pub terms: Map<String, Value>,
    pub key: Rc<Key>,
}

/// A region, with what nginx does there.
pub struct Site<'a> {
    pub region: Region<'a>,
    /// The status with which nginx answers every client, before any limit.
    pub answer: Option<&'a str>,
    /// Those of an `internal` location hold only after an internal redirect.
    pub limits: Vec<Limit<'a>>,
}

impl Limit<'_> {
    pub fn is_same(&self, other: &Self) -> bool {
        std::ptr::eq(self.zone, other.zone)
            && Rc::ptr_eq(&self.key, &other.key)
            && self.terms == other.terms
    }

    fn zone_name(&self) -> &str {
        zone_name(self.directive)
    }
}

impl<'a> Site<'a> {
    /// The limits that a client's request meets here.
    pub fn limits_at_once(&self) -> &[Limit<'a>] {
        if self.answer.is_some() { &[] } else { &self.limits }
    }

    /// Of its location, and of those around it.
    pub fn kinds(&self) -> impl Iterator<Item = Kind<'a>> {
        self.region.blocks.iter().skip(2).map(|location| kind(location))
    }
}

fn zone_name(limit: &Directive) -> &str {
    if limit.name == "limit_conn" {
        limit.arg(0)
    } else {
        limit.setting("zone").unwrap_or_default()
    }
}

/// Works out the sites of one server.
struct Survey<'a, 'b> {
    http: &'a Directive,
    server: &'a Directive,
    definitions: &'b Definitions<'a>,
    /// By the zone, and the steps that ran before it. Equal keys are one `Rc`.
    keys: HashMap<Vec<*const Directive>, Rc<Key>>,
    distinct: Vec<Rc<Key>>,
}

impl<'a> Survey<'a, '_> {
    fn key(&mut self, zone: &Directive, region: &Region) -> Rc<Key> {
        let is_step = |it: &&Directive| matches!(&*it.name, "if" | "set") || it.is_redirect();
        let steps: Vec<_> =
            region.passed().flat_map(|block| &block.block).filter(is_step).collect();
        let id = steps.iter().chain([&zone]).map(|step| std::ptr::from_ref(*step)).collect();
        let server_name = self.server.children("server_name").next().map_or("", |it| it.arg(0));
        let key = self.keys.entry(id).or_insert_with(|| {
            let definitions = self.definitions;
            let trail = &Trail::default();
            let key = Rc::new(Key::of(
                zone,
                Variables { definitions, server_name, steps: &steps, trail },
            ));
            self.distinct.iter().find(|known| **known == key).cloned().unwrap_or_else(|| {
                self.distinct.push(key.clone());
                key
            })
        });
        key.clone()
    }

    fn limit(
        &mut self,
        directive: &'a Directive,
        region: &Region,
        report: &mut Report,
    ) -> Result<Limit<'a>, String> {
        let name = zone_name(directive);
        let kind = format!("{}_zone", directive.name);
        let zone = self.http.block.iter().find(|zone| {
            zone.name == kind
                && zone.setting("zone").and_then(|zone| zone.split(':').next()) == Some(name)
        });
        let zone = zone.ok_or(format!(
            "the zone `{name}` is not defined here; import the file that holds its {kind} too"
        ))?;
        let terms = terms::of(directive, zone, region, report)?;
        Ok(Limit { directive, zone, terms, key: self.key(zone, region) })
    }

    fn site(&mut self, region: Region<'a>, report: &mut Report) -> Site<'a> {
        // The way to a named location does not go through the server's own `return`.
        let is_named = matches!(region.location().map(kind), Some(Kind::Named(_)));
        let returns =
            region.passed().skip(is_named.into()).find_map(|it| it.children("return").next());
        let returns = returns.map(|it| if it.arg(0).contains(':') { "302" } else { it.arg(0) });
        let returns = returns.or(region.gains_slash.then_some("301"));
        let in_force =
            KINDS.into_iter().flat_map(|kind| region.inherited(kind)).filter(|_| returns.is_none());
        let limits = in_force.filter_map(|directive| {
            self.limit(directive, &region, report)
                .inspect_err(|why| report.lose(directive, why))
                .ok()
        });
        let limits = limits.collect();
        let is_internal = !region.inherited("internal").is_empty() && !is_named;
        Site { answer: is_internal.then_some("404").or(returns), region, limits }
    }

    /// Each region of the server, with the limits that its requests meet.
    fn run(mut self, report: &mut Report) -> Vec<(Condition, Vec<Limit<'a>>)> {
        let http = self.http;
        let server = self.server;
        let named = server.children("location").filter(|it| matches!(kind(it), Kind::Named(_)));
        let named = named.map(|location| Region::named(vec![http, server, location]));
        let regions = routing::regions(server, &[http], report).into_iter().chain(named);
        let sites: Vec<Site> = regions.map(|region| self.site(region, report)).collect();
        let carried = detours::follow(server, &sites, report);
        let reached = sites.iter().zip(carried).filter(|(site, _)| !site.region.when.is_never());
        reached
            .map(|(site, carried)| {
                (site.region.when.clone(), [site.limits_at_once(), &carried].concat())
            })
            .collect()
    }
}

/// The uses of one limit, in all the regions of a server that have it.
fn uses_of(
    limit: &Limit,
    host: &Condition,
    regions: &[(Condition, Vec<Limit>)],
    report: &mut Report,
) -> Vec<Use> {
    let same = regions.iter().flat_map(|(_, limits)| limits).filter(|other| other.is_same(limit));
    let places: Vec<Place> = same.map(|other| other.directive.place()).collect();
    for (place, why) in limit.key.caveats.iter() {
        report.lose_at(place.clone(), why.clone());
    }
    let cases = match &limit.key.cases {
        Ok(cases) => cases.iter().cloned(),
        Err(why) => {
            let why = format!("the key `{}` cannot be carried over: {why}", limit.zone.arg(0));
            for place in places {
                report.lose_at(place, why.clone());
            }
            return Vec::new();
        }
    };
    // The regions cover every path once, so "where it holds" is also "not where it does not".
    let side = |holds| {
        let chosen =
            regions.iter().filter(|(_, here)| here.iter().any(|it| it.is_same(limit)) == holds);
        Condition::any(chosen.map(|(when, _)| when.clone()))
    };
    let direct = side(true);
    let reversed = side(false).negated();
    let paths =
        if reversed.size(MOST_PATTERNS) < direct.size(MOST_PATTERNS) { reversed } else { direct };

    let cases = cases.flat_map(|(when, key)| key::with_and_without(when, key));
    let to_use = |(when, key): (Condition, Vec<Piece>)| {
        if key.contains(&Piece::Field("request_uri", None)) {
            report.lose(limit.zone, "$request_uri includes the query; the rule's key has only the path, so it is tighter");
        }
        let when = vec![Condition::all([host.clone(), paths.clone(), when])];
        Use {
            zone: limit.zone_name().to_owned(),
            key,
            terms: limit.terms.clone(),
            when,
            places: places.clone(),
        }
    };
    cases.filter(|(_, key)| !key.is_empty()).map(to_use).collect()
}

pub fn uses(http: &Directive, report: &mut Report) -> Vec<Use> {
    let is_limit = |directive: &Directive| KINDS.contains(&&*directive.name);
    if !http.walk().any(is_limit) {
        return Vec::new();
    }
    known::check(http, report);
    let listed: Vec<&Directive> = http.children("server").collect();
    let is_bare = listed.is_empty() || http.children("location").next().is_some();
    let hosts =
        if is_bare { vec![(http, Condition::always())] } else { servers::hosts(&listed, report) };
    let definitions = &Definitions::of(http);
    let mut uses = Vec::<Use>::new();
    for (server, host) in hosts {
        if host.is_never() || !server.walk().chain(&http.block).any(is_limit) {
            continue;
        }
        known::check(server, report);
        let survey =
            Survey { http, server, definitions, keys: HashMap::new(), distinct: Vec::new() };
        let regions = survey.run(report);
        let mut done = Vec::<&Limit>::new();
        for limit in regions.iter().flat_map(|(_, limits)| limits) {
            if done.iter().any(|earlier| earlier.is_same(limit)) {
                continue;
            }
            done.push(limit);
            for new in uses_of(limit, &host, &regions, report) {
                let is_same = |known: &&mut Use| {
                    (&known.zone, &known.key, &known.terms) == (&new.zone, &new.key, &new.terms)
                };
                match uses.iter_mut().find(is_same) {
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
