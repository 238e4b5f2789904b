//! Which requests nginx gives to each `server`. A Worker sees no port, so they go by the host alone,
//! and where a host has a TLS server and a plain one, the TLS server counts.

use crate::Report;
use crate::condition::{Condition, regex};
use crate::syntax::Directive;
use std::collections::{BTreeSet, HashMap};

fn names(server: &Directive) -> impl Iterator<Item = &String> {
    let given = server.children("server_name").flat_map(|names| &names.args);
    given.filter(|name| !matches!(name.as_str(), "" | "_"))
}

fn is_nameless(server: &Directive) -> bool {
    names(server).next().is_none()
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

fn listens_with(server: &Directive, wanted: impl Fn(&str) -> bool) -> bool {
    server.children("listen").flat_map(|listen| &listen.args).any(|arg| wanted(arg))
}

fn is_tls(server: &Directive) -> bool {
    listens_with(server, |arg| matches!(arg, "ssl" | "quic" | "443") || arg.ends_with(":443"))
}

fn is_marked(server: &Directive) -> bool {
    listens_with(server, |arg| matches!(arg, "default_server" | "default"))
}

/// Whether the server only sends clients elsewhere, apart from paths such as those for certificates.
fn redirects(server: &Directive) -> bool {
    let answers = |step: &Directive| step.name == "return" || step.is_redirect();
    let returns = |block: &Directive| block.block.iter().any(answers);
    let root = server.children("location").filter(|location| location.args == ["/"]);
    let is_limited = server.walk().any(|inner| matches!(&*inner.name, "limit_req" | "limit_conn"));
    server.children("return").next().is_some()
        || !is_limited && (returns(server) || root.chain(server.children("if")).any(returns))
}

/// The servers that requests reach, those with TLS first.
fn in_front<'a>(servers: &[&'a Directive]) -> Vec<&'a Directive> {
    let serving = || servers.iter().filter(|server| !redirects(server));
    let served: BTreeSet<&String> = serving().flat_map(|server| names(server)).collect();
    let has_tls = serving().any(|server| is_tls(server));
    let is_stand_in = |server: &Directive| {
        redirects(server)
            && (has_tls && !is_tls(server)
                || !is_tls(server) && names(server).any(|name| served.contains(name)))
    };
    let mut servers: Vec<_> = servers.iter().copied().filter(|it| !is_stand_in(it)).collect();
    servers.sort_by_key(|server| !is_tls(server));
    servers
}

/// The server that gets the hosts which no name fits.
fn default(servers: &[&Directive]) -> usize {
    let ports = |server: &Directive| {
        Vec::from_iter(server.children("listen").map(|listen| listen.arg(0).to_owned()))
    };
    let is_first_on_its_port = |at: usize, server: &Directive| {
        servers.iter().take(at).all(|earlier| ports(earlier) != ports(server))
    };
    let fitness = |&(at, server): &(usize, &&Directive)| {
        let takes_strangers =
            is_marked(server) || is_nameless(server) && is_first_on_its_port(at, server);
        let is_only_kind = servers.iter().all(|other| is_nameless(other));
        (
            takes_strangers && is_tls(server),
            !redirects(server) && (is_marked(server) || takes_strangers && is_only_kind),
            is_marked(server),
            std::cmp::Reverse(at),
        )
    };
    servers.iter().enumerate().max_by_key(fitness).map_or(0, |(at, _)| at)
}

struct Claim {
    /// Plain after TLS, and then as nginx tries names.
    rank: (bool, (u8, usize)),
    when: Condition,
    server: usize,
}

fn claims(servers: &[&Directive], report: &mut Report) -> Vec<Claim> {
    let mut claims = Vec::new();
    let mut owners = HashMap::new();
    for (at, server) in servers.iter().enumerate() {
        for name in names(server) {
            let (owner, first) = *owners.entry(name.to_ascii_lowercase()).or_insert((at, server));
            match host(name) {
                _ if name.eq_ignore_ascii_case("$hostname") => report.lose(server, "`server_name $hostname` is the name of the machine, which is not known here; write it out"),
                _ if owner != at && is_tls(first) && !is_tls(server) => report.note(server, format!("a Worker cannot tell ports apart, so {name} has the limits of its TLS server")),
                _ if owner != at => report.lose(server, format!("an earlier server is also named {name}, and a Worker cannot tell ports apart, so the earlier one's limits hold")),
                Ok((rank, when)) => claims.push(Claim { rank: (!is_tls(server), rank), when, server: at }),
                Err(why) => report.lose(server, why),
            }
        }
    }
    claims.sort_by_key(|claim| claim.rank);
    claims
}

/// The hosts of each server.
pub fn hosts<'a>(
    servers: &[&'a Directive],
    report: &mut Report,
) -> Vec<(&'a Directive, Condition)> {
    let servers = in_front(servers);
    let claims = claims(&servers, report);
    let default = default(&servers);
    let claimed = |server: usize| {
        let own = claims.iter().enumerate().filter(|(_, claim)| claim.server == server);
        Condition::any(own.map(|(turn, claim)| {
            // Two whole names cannot overlap.
            let overlaps = |other: &&Claim| claim.rank.1.0 > 0 || other.rank.1.0 > 0;
            let earlier = claims.iter().take(turn).filter(|other| other.server != server);
            claim.when.clone().unless(earlier.filter(overlaps).map(|other| other.when.clone()))
        }))
    };
    let of = |at| {
        if at == default {
            Condition::always().unless((0..servers.len()).filter(|&other| other != at).map(claimed))
        } else {
            claimed(at)
        }
    };
    servers.iter().enumerate().map(|(at, server)| (*server, of(at))).collect()
}
