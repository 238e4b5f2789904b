//! Entries that are well formed, and that no real request or response will match.

use rltbe_rules::value::List;
use rltbe_rules::{Match, OWN_ROUTES};
use std::fmt::Display;

const CONTINENTS: [&str; 7] = ["AF", "AN", "AS", "EU", "NA", "OC", "SA"];
/// Those of HTTP, of WebDAV, of caches and of Kubernetes.
const METHODS: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS QUERY TRACE CONNECT COPY LOCK MKCOL \
    MKCALENDAR MOVE PROPFIND PROPPATCH REPORT SEARCH UNLOCK LINK UNLINK BAN PURGE CREATE UPDATE";

fn among<T: Display>(
    field: &Option<List<T>>,
    is_slip: impl Fn(&str) -> bool,
    why: &str,
) -> Option<String> {
    let entry = field.as_ref()?.iter().map(T::to_string).find(|entry| is_slip(entry))?;
    Some(format!("`{entry}` {why}"))
}

/// The first such entry, at any depth, and what is wrong with it.
pub fn first(condition: &Match) -> Option<String> {
    let Match { method, host, path, country, continent, .. } = condition;
    let found = [
        among(method, |name| METHODS.split(' ').all(|known| known != name), "is no known method"),
        among(
            host,
            |host| !host.starts_with(['~', '[']) && host.contains([':', '/']),
            "never matches: a host is written without its scheme, port or path",
        ),
        among(
            path,
            |path| path.starts_with(OWN_ROUTES),
            "never matches: that path belongs to the limiter itself",
        ),
        among(
            path,
            |path| path.starts_with('/') && ["/.*", "/.+"].iter().any(|end| path.ends_with(end)),
            "is not read as a regex: write `**` for the rest of a path, or start with `~`",
        ),
        among(
            country,
            |code| ["UK", "EU"].contains(&code),
            "is no country's code: the United Kingdom is GB, and EU is a continent",
        ),
        among(
            continent,
            |code| !CONTINENTS.contains(&code),
            "is not one of the continents: AF, AN, AS, EU, NA, OC and SA",
        ),
    ];
    let nested = || condition.not.iter().chain(condition.alternatives()).find_map(first);
    found.into_iter().flatten().next().or_else(nested)
}
