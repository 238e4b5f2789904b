//! The directives that take a request from the location of its path to another.
//!
//! nginx counts a request once under `limit_req` and once under `limit_conn`: in the first location
//! where such a limit has a key for it. So a detour matters when it starts where nothing counted.

use crate::condition::regex;
use crate::limits::{Limit, Site};
use crate::routing::{self, Kind, kind, passes_on};
use crate::syntax::Directive;
use crate::{Report, shape};
use rltbe_rules::value::Pattern;
use std::collections::HashMap;

const ELSEWHERE: &str = "this can send a request to another location and its limits; the rules go by the path that the client sent";

/// Finds the site of one server that an internal redirect leads to.
struct Finder<'a, 'b> {
    server: &'a Directive,
    sites: &'b [Site<'a>],
    regexes: HashMap<*const Directive, Option<Pattern>>,
}

impl<'a, 'b> Finder<'a, 'b> {
    /// `None` if the target depends on the request.
    fn find(&mut self, target: &str) -> Option<&'b Site<'a>> {
        let path =
            target.split('?').next()?.split("$is_args").next().filter(|it| !it.contains('$'))?;
        let mut matches = |location: &Directive| {
            let compile = || match kind(location) {
                Kind::Regex { source, any_case } => regex(source, any_case).ok()?.parse().ok(),
                _ => None,
            };
            let pattern = self.regexes.entry(location).or_insert_with(compile);
            pattern.as_ref().is_some_and(|pattern| pattern.matches(path))
        };
        let block = if path.starts_with('@') {
            self.server.children("location").find(|it| kind(it) == Kind::Named(path))?
        } else {
            routing::resolve(self.server, path, &mut matches).0
        };
        let is_it =
            |site: &&Site| site.region.blocks.last().is_some_and(|last| std::ptr::eq(*last, block));
        self.sites.iter().filter(|site| !site.region.gains_slash).find(is_it)
    }

    fn may_gain(&mut self, from: &Site, target: &str) -> bool {
        match self.find(target) {
            Some(to) => gains(from, to),
            None => self.sites.iter().any(|to| gains(from, to)),
        }
    }
}

/// Whether a request that `from` has not counted can be counted on reaching `to`.
fn gains(from: &Site, to: &Site) -> bool {
    to.limits.iter().any(|limit| {
        let is_settled = |ours: &Limit| {
            ours.directive.name == limit.directive.name
                && (ours.key.is_never_empty() || ours.is_same(limit) && ours.key.is_steady)
        };
        !from.limits_at_once().iter().any(is_settled)
    })
}

/// Reports the detours of a server, and returns the limits that each site takes over from the
/// location that its `try_files` falls back on.
pub fn follow<'a>(
    server: &'a Directive,
    sites: &[Site<'a>],
    report: &mut Report,
) -> Vec<Vec<Limit<'a>>> {
    let mut finder = Finder { server, sites, regexes: HashMap::new() };
    let is_uniform = is_uniform(sites);
    let follow = |site: &Site<'a>| {
        if site.region.gains_slash {
            return Vec::new();
        }
        rewrites(site, is_uniform, report);
        error_pages(site, &mut finder, report);
        if site.answer.is_some() {
            return Vec::new();
        }
        for helper in
            ["auth_request", "mirror"].into_iter().flat_map(|it| site.region.inherited(it))
        {
            if helper.arg(0) != "off" && finder.may_gain(site, helper.arg(0)) {
                report.lose(helper, "nginx counts a request under the limits of this other location; the rules do not");
            }
        }
        indexes(site, &mut finder, report);
        fallback(site, &mut finder, report)
    };
    sites.iter().map(follow).collect()
}

/// Whether a request is counted alike wherever its path leads.
fn is_uniform(sites: &[Site]) -> bool {
    sites.iter().zip(sites.iter().skip(1).chain(sites.first())).all(|(one, next)| {
        let pairs = one.limits_at_once().iter().zip(&next.limits);
        one.limits.len() == next.limits.len()
            && pairs.filter(|(a, b)| a.is_same(b) && a.key.is_steady).count() == one.limits.len()
    })
}

/// What runs before any limit, and changes the path or what else runs.
fn rewrites(site: &Site, is_uniform: bool, report: &mut Report) {
    for block in site.region.passed() {
        let steps = || block.block.iter().flat_map(|step| step.and_conditional());
        let has = |names: &[&str]| steps().any(|step| names.contains(&&*step.name));
        let decides = has(&["set", "return"]) || steps().any(Directive::is_redirect);
        for step in steps().filter(|step| !step.is_redirect()) {
            let breaks = step.name == "break" || step.name == "rewrite" && step.arg(2) == "break";
            let why = match &*step.name {
                "rewrite" if !is_uniform && (!breaks || block.name != "location") => ELSEWHERE,
                "rewrite" if site.limits.iter().any(|limit| !limit.key.is_steady) => {
                    "this changes the path or query that a key reads; the rules go by what the client sent"
                }
                _ if breaks && decides => {
                    "this skips a later `set` or `return`, which the rules take to run"
                }
                "limit_except" if decides || has(&["rewrite", "try_files"]) => {
                    "for the other methods, nginx skips this location's `set`, `return`, `rewrite` and `try_files`; the rules do not"
                }
                _ => continue,
            };
            report.lose(step, why);
        }
    }
}

fn error_pages(site: &Site, finder: &mut Finder, report: &mut Report) {
    let steps = || site.region.passed().flat_map(|block| &block.block);
    let in_ifs = steps().filter(|step| step.name == "if").flat_map(|it| it.children("error_page"));
    // A server's `return` comes before any location, and so has the server's pages.
    let of_server =
        crate::routing::Region::named(site.region.blocks.iter().take(2).copied().collect());
    let answers_early = site.region.blocks.get(1).is_some_and(|server| {
        server.block.iter().flat_map(Directive::and_conditional).any(|step| step.name == "return")
    });
    let early = if answers_early { of_server.inherited("error_page") } else { Vec::new() };
    for page in site.region.inherited("error_page").into_iter().chain(early).chain(in_ifs) {
        let Some((target, codes)) = page.args.split_last() else { continue };
        let is_external = target.contains("://");
        let is_refusal = |limit: &Limit| {
            limit.terms.get("status").is_some_and(|status| codes.contains(&status.to_string()))
        };
        let is_certain = steps().all(|step| step.name != "if");
        let is_used =
            site.answer.is_none_or(|code| !is_certain || codes.iter().any(|it| it == code));
        if (is_external || codes.iter().any(|code| code.starts_with('=')))
            && site.limits.iter().any(is_refusal)
        {
            report.lose(page, "this changes the status of a refusal; write the one that you want in the rule's `status`");
        } else if is_used && !is_external && finder.may_gain(site, target) {
            report.lose(page, ELSEWHERE);
        }
    }
}

/// A request for a folder goes on to the folder's index file, which is index.html unless it is set.
fn indexes(site: &Site, finder: &mut Finder, report: &mut Report) {
    let location = site.region.location();
    let directives = site.region.inherited("index");
    let own = location.map(kind);
    let serves_folders = match own {
        _ if location.is_some_and(passes_on) => false,
        Some(Kind::Exact(path)) => path.ends_with('/'),
        Some(Kind::Regex { source, .. }) => shape::has_extension(source, "/").is_none(),
        _ => true,
    };
    if !serves_folders {
        return;
    }
    let stays_under_prefix = site.kinds().all(|kind| matches!(kind, Kind::Prefix { .. }));
    let listed =
        directives.iter().flat_map(|index| index.args.iter().map(|name| (*index, name.as_str())));
    let roots = [site.region.inherited("alias"), site.region.inherited("root")].concat();
    let unsaid = match roots.first() {
        Some(root) => Some((*root, "index.html")),
        // nginx's own root has one folder.
        None if finder.find("/").is_some_and(|it| std::ptr::eq(it, site)) => finder
            .find("/index.html")
            .and_then(|to| to.limits.first())
            .map(|it| (it.directive, "/index.html")),
        None => None,
    };
    for (place, name) in listed.chain(unsaid.filter(|_| directives.is_empty())) {
        let may_take_it = |to: &Site| {
            to.kinds().any(|kind| match kind {
                Kind::Exact(path) => path.ends_with(&format!("/{name}")),
                Kind::Prefix { path, .. } => !stays_under_prefix || shape::starts_name(path, name),
                Kind::Regex { source, .. } => !stays_under_prefix || shape::may_need(source, name),
                Kind::Named(_) => false,
            }) || !stays_under_prefix && to.region.location().is_none()
        };
        let is_gained = match own {
            _ if name.contains(['/', '$']) => {
                finder.may_gain(site, if name.starts_with('/') { name } else { "$" })
            }
            Some(Kind::Exact(folder)) => finder.may_gain(site, &format!("{folder}{name}")),
            _ => finder.sites.iter().any(|to| gains(site, to) && may_take_it(to)),
        };
        if is_gained {
            report.lose(place, format!("a request for a folder goes on to its {name}, and to the limits of that location; the rules go by the path that the client sent"));
        }
    }
}

/// The limits of the usual front controller, `try_files $uri @app`.
fn fallback<'a>(
    site: &Site<'a>,
    finder: &mut Finder<'a, '_>,
    report: &mut Report,
) -> Vec<Limit<'a>> {
    let directive = site.region.blocks.last().and_then(|block| block.children("try_files").next());
    let target = directive.and_then(|it| it.args.last()).filter(|target| !target.starts_with('='));
    let Some((directive, target)) =
        directive.zip(target).filter(|(_, it)| finder.may_gain(site, it))
    else {
        return Vec::new();
    };
    let is_new =
        |limit: &&Limit| site.limits.iter().all(|ours| ours.directive.name != limit.directive.name);
    let theirs = finder.find(target).map_or(&[][..], |to| &to.limits);
    let carried: Vec<Limit> = theirs.iter().filter(is_new).cloned().collect();
    report.lose(directive, if carried.is_empty() { ELSEWHERE.to_owned() } else { format!("requests fall back on another location, {target}, whose limits are carried over to here; static files now count too") });
    carried
}
