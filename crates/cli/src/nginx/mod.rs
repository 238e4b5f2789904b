//! `rltbe import nginx`: rules that answer as an nginx configuration does.

mod condition;
mod limits;
mod routing;
pub mod syntax;
mod variables;

use crate::output::{Output, printable};
use anyhow::{anyhow, ensure};
use condition::Condition;
use limits::Use;
use rltbe_limiter::Span;
use rltbe_rules::Rules;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::{collections::BTreeSet, path::PathBuf};
use syntax::{Directive, Loader, Place};

/// The work grows with the square of each, as does what a location must exclude.
const MOST_LOCATIONS: usize = 2000;
const MOST_SERVERS: usize = 2000;
const MOST_PATTERNS: usize = 100_000;

#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if something cannot be carried over; the report gives its file and line.

Example:
  rltbe import nginx /etc/nginx/nginx.conf > rules.json")]
pub struct Args {
    /// A whole nginx.conf, or a fragment with zones and servers or locations
    #[arg(value_name = "CONF")]
    file: PathBuf,
    /// The folder that relative includes start from [default: the file's]
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
    /// Write the modes that keep each limit as tight as it was. They need the ledger
    #[arg(long)]
    tight: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    imported: Vec<Imported>,
    not_carried_over: BTreeSet<Remark>,
    notes: BTreeSet<Remark>,
}

#[derive(Serialize)]
struct Imported {
    rule: String,
    limit: String,
    from: BTreeSet<Place>,
    /// `None` for `limit_conn`, which no mode shares between isolates.
    as_tight_in_mode: Option<&'static str>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Remark {
    #[serde(flatten)]
    place: Place,
    message: String,
}

impl Report {
    fn lose(&mut self, directive: &Directive, message: impl ToString) {
        self.lose_at(directive.place(), message.to_string());
    }

    fn lose_at(&mut self, place: Place, message: String) {
        self.not_carried_over.insert(Remark { place, message });
    }

    /// Accounts for every directive about limits that did not become part of a rule.
    fn account(&mut self, root: &Directive, used: &BTreeSet<Place>) {
        let mentioned: BTreeSet<Place> =
            self.not_carried_over.iter().map(|remark| remark.place.clone()).collect();
        for (block, directive) in root
            .walk()
            .flat_map(|block| block.block.iter().map(move |directive| (block, directive)))
        {
            let mut note = |message: &str| {
                self.notes
                    .extend([Remark { place: directive.place(), message: message.to_owned() }])
            };
            let is_unused =
                || !used.contains(&directive.place()) && !mentioned.contains(&directive.place());
            match &*directive.name {
                _ if matches!(&*block.name, "map" | "geo") => {}
                "limit_req" | "limit_conn" if is_unused() && block.children("return").next().is_some() => note("this has no effect in nginx either: `return` answers before any limit"),
                "limit_req" | "limit_conn" if is_unused() => self.lose(directive, "no request reaches this by its host and path alone, or its key is always empty"),
                "limit_rate" | "limit_rate_after" => self.lose(directive, "a Worker does not slow a download; a cost settled by `bytes` caps the volume instead"),
                "limit_req_log_level" | "limit_conn_log_level" => note("refusals go to the audit trail, which has no levels"),
                "real_ip_header" if !directive.arg(0).eq_ignore_ascii_case("cf-connecting-ip") => note("the rules use the address that Cloudflare sees; list any proxy in front of Cloudflare in `trusted_proxies`"),
                "error_page" if directive.args.iter().any(|status| status == "429" || status == "503") => note("a refusal is a problem document with the rule's status, and never this page"),
                lua if lua.starts_with("access_by_lua") => self.lose(directive, "Lua is not read; carry over by hand any limit that it sets"),
                _ => {}
            }
        }
    }
}

fn name_for(wanted: &str, taken: &mut Vec<String>) -> String {
    let base: String = wanted
        .chars()
        .take(56)
        .map(|c| if c.is_ascii_alphanumeric() || "-_.".contains(c) { c } else { '_' })
        .collect();
    let numbered = (2..).map(|number| format!("{base}-{number}"));
    let name = [base.clone()]
        .into_iter()
        .chain(numbered)
        .find(|name| !name.is_empty() && !taken.contains(name))
        .unwrap_or_default();
    taken.push(name.clone());
    name
}

/// The rules for a parsed configuration.
pub fn convert(root: &Directive, tight: bool, report: &mut Report) -> anyhow::Result<Value> {
    let http = root.children("http").next().unwrap_or(root);
    let locations =
        |server: &Directive| server.walk().filter(|directive| directive.name == "location").count();
    let largest = http
        .children("server")
        .map(locations)
        .max()
        .unwrap_or(0)
        .max(http.children("location").map(locations).sum());
    ensure!(
        largest <= MOST_LOCATIONS && http.children("server").count() <= MOST_SERVERS,
        "at most {MOST_SERVERS} servers of {MOST_LOCATIONS} locations each can be imported"
    );

    let uses = limits::uses(http, report);
    let mut taken = vec![rltbe_rules::PREFLIGHT.to_owned()];
    let names: Vec<String> = uses.iter().map(|one| name_for(&one.zone, &mut taken)).collect();
    let (mut list, mut patterns) = (Vec::new(), 0);
    for (Use { zone, key, terms, when, places }, name) in uses.iter().zip(&names) {
        let when = Condition::any(when.iter().cloned());
        patterns += when.size(MOST_PATTERNS);
        ensure!(
            patterns <= MOST_PATTERNS,
            "the rules would need more than {MOST_PATTERNS} patterns"
        );
        let mut rule = Map::from_iter([("name".to_owned(), json!(name))]);
        rule.extend(
            Some(when.written())
                .filter(|when| !when.is_empty())
                .map(|when| ("match".to_owned(), when.into())),
        );
        rule.extend(limits::key_fields(key).into_iter().chain(terms.clone()));
        let sharers: Vec<(&Use, &String)> = uses
            .iter()
            .zip(&names)
            .filter(|(other, _)| (&other.zone, &other.key) == (zone, key))
            .collect();
        let mut lose = |message: String| {
            places.iter().for_each(|place| report.lose_at(place.clone(), message.clone()))
        };
        match (&sharers[..], terms.contains_key("rate")) {
            ([(_, first), _, ..], true) => drop(rule.insert("bucket".to_owned(), json!(first))),
            ([_, _, ..], false) => lose(format!(
                "the uses of the zone `{zone}` differ, and their rules count slots apart"
            )),
            _ => {}
        }
        let is_dry = |terms: &Map<String, Value>| terms.contains_key("action");
        if is_dry(terms) && sharers.iter().any(|(other, _)| !is_dry(&other.terms)) {
            lose(format!(
                "in nginx this dry run uses up the zone `{zone}` for its other locations; a shadow rule counts apart"
            ));
        }

        match Rules::from_json(&json!({ "rules": rule }).to_string()) {
            Err(error) => lose(format!("this is left out: {}", error.message)),
            Ok(rules) => {
                // Synced rules let each isolate run a little ahead, which only a fast limit does not notice.
                let mode = rules.rule(0).rate.map(|rate| {
                    if rate.rate().over(Span::SECOND) >= 10.0 { "synced" } else { "exact" }
                });
                rule.extend(mode.filter(|_| tight).map(|mode| ("mode".to_owned(), json!(mode))));
                report.imported.push(Imported {
                    rule: name.clone(),
                    limit: rules.rule(0).to_string(),
                    from: places.iter().cloned().collect(),
                    as_tight_in_mode: mode,
                });
                list.push(rule);
            }
        }
    }
    report.account(root, &uses.into_iter().flat_map(|one| one.places).collect());
    let file = json!({ "version": 1, "paths": "strict", "rules": list });
    Rules::from_json(&format!("{file:#}"))
        .map_err(|error| anyhow!("the imported rules would be invalid: {}", error.message))?;
    Ok(file)
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let (mut loader, mut report) = (Loader::default(), Report::default());
    let root = loader.load(&args.file, args.prefix.as_deref())?;
    for (place, why) in loader.unread {
        report.lose_at(place, format!("{why}, so any limit in it is missing"));
    }
    let rules = convert(&root, args.tight, &mut report)?;
    let remarks = if as_json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        in_words(&report, args.tight)
    };
    Ok(Output { remarks, finding: !report.not_carried_over.is_empty(), ..Output::json(&rules)? })
}

fn in_words(report: &Report, tight: bool) -> String {
    let mut lines = Vec::new();
    for Imported { rule, limit, from, as_tight_in_mode } in &report.imported {
        lines.push(format!("{rule}: {limit}"));
        lines.push(format!(
            "    from {}",
            from.iter().map(Place::to_string).collect::<Vec<_>>().join(", ")
        ));
        lines.push(match as_tight_in_mode {
            Some("synced") => "    as tight as nginx over time with \"mode\": \"synced\"; to the request with \"exact\"".to_owned(),
            Some(mode) => format!("    as tight as nginx with \"mode\": \"{mode}\""),
            None => "    slots are counted in each isolate, so no mode is as tight as nginx".to_owned(),
        });
    }
    match (report.imported.is_empty(), tight) {
        (true, _) => lines.push("No limit_req or limit_conn was imported.".to_owned()),
        (_, false) => lines.extend(["", "nginx counts on one host. These rules are in estimated mode, where a client with several", "connections can get the limit on each isolate that it reaches. --tight writes the modes above."].map(str::to_owned)),
        _ => {}
    }
    for (title, remarks) in
        [("Not carried over:", &report.not_carried_over), ("Notes:", &report.notes)]
            .into_iter()
            .filter(|(_, remarks)| !remarks.is_empty())
    {
        lines.extend([String::new(), title.to_owned()]);
        lines.extend(
            remarks.iter().map(|Remark { place, message }| format!("    {place}: {message}")),
        );
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
