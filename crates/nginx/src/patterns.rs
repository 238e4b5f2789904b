//! When a value fits an entry of a `map`, as a condition of a rule.

use crate::condition::{Condition, regex};
use crate::routing::exact_path;
use crate::servers::host;
use crate::variables::{Piece, constant, present};
use regex_lite::escape;
use rltbe_rules::value::Pattern;

const METHODS: [&str; 9] =
    ["GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS", "CONNECT", "TRACE"];

/// When a map's entry matches `source`, and how early it is tried.
pub fn test(
    entry: &str,
    source: &[Piece],
    by_host: bool,
) -> Result<((u8, usize), Condition), String> {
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
        // nginx tries no regex on an empty value.
        (_, [Piece::Field(field, name @ Some(_))]) if compiled.matches("") => {
            Condition::Is(field, name.clone(), [pattern].into()).and(present(field, name))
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
