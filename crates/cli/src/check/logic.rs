//! What can be proved about conditions. Where nothing can, each answer is no.

use rltbe_rules::Match;
use rltbe_rules::value::{List, Method, Named, PathPattern, Pattern};

/// A list in a condition.
trait Items<T>: std::ops::Deref<Target = [T]> {}
impl<T, L: std::ops::Deref<Target = [T]>> Items<T> for L {}

fn is_plain(pattern: &Pattern) -> bool {
    !pattern.as_str().starts_with('~') && !pattern.as_str().contains('*')
}

fn text_covers(wide: &Pattern, narrow: &Pattern) -> bool {
    wide == narrow || wide.as_str() == "*" || is_plain(narrow) && wide.matches(narrow.as_str())
}

fn method_covers(wide: &Method, narrow: &Method) -> bool {
    wide == narrow || (&**wide, &**narrow) == ("GET", "HEAD")
}

fn list_covers<T>(wide: &[T], narrow: &[T], covers: impl Fn(&T, &T) -> bool) -> bool {
    narrow.iter().all(|item| wide.iter().any(|wider| covers(wider, item)))
}

fn field_covers<T>(
    wide: &Option<impl Items<T>>,
    narrow: &Option<impl Items<T>>,
    covers: impl Fn(&T, &T) -> bool,
) -> bool {
    wide.as_ref()
        .is_none_or(|wide| narrow.as_ref().is_some_and(|narrow| list_covers(wide, narrow, covers)))
}

fn named_covers<K: PartialEq>(
    wide: &Named<K, List<Pattern>>,
    narrow: &Named<K, List<Pattern>>,
) -> bool {
    wide.0.iter().all(|(name, wide)| {
        narrow.0.iter().any(|(same, narrow)| name == same && list_covers(wide, narrow, text_covers))
    })
}

/// Every request that matches `narrow` matches `wide`.
pub fn covers(wide: &Match, narrow: &Match) -> bool {
    field_covers(&wide.method, &narrow.method, method_covers)
        && field_covers(&wide.host, &narrow.host, text_covers)
        && (field_covers(&wide.path, &narrow.path, PathPattern::covers)
            || wide.path.iter().any(|paths| paths.iter().any(|path| path.to_string() == "/**")))
        && field_covers(&wide.ip, &narrow.ip, |wide, narrow| wide.0.contains(&narrow.0))
        && field_covers(&wide.country, &narrow.country, PartialEq::eq)
        && field_covers(&wide.continent, &narrow.continent, PartialEq::eq)
        && field_covers(&wide.asn, &narrow.asn, PartialEq::eq)
        && named_covers(&wide.header, &narrow.header)
        && named_covers(&wide.cookie, &narrow.cookie)
        && named_covers(&wide.query, &narrow.query)
        && named_covers(&wide.body, &narrow.body)
        && wide.graphql.as_ref().is_none_or(|wide| {
            narrow.graphql.as_ref().is_some_and(|narrow| {
                list_covers(&wide.field, &narrow.field, text_covers)
                    && field_covers(&wide.operation, &narrow.operation, PartialEq::eq)
            })
        })
        && named_covers(&wide.cf, &narrow.cf)
        && named_covers(&wide.claim, &narrow.claim)
        && named_covers(&wide.customer, &narrow.customer)
        && wide
            .not
            .iter()
            .all(|excluded| narrow.not.contains(excluded) || disjoint(excluded, narrow))
        && (wide.any.is_none()
            || wide.any == narrow.any
            || wide.alternatives().iter().any(|one| covers(one, narrow)))
}

fn field_disjoint<T>(
    a: &Option<impl Items<T>>,
    b: &Option<impl Items<T>>,
    apart: impl Fn(&T, &T) -> bool,
) -> bool {
    a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a.iter().all(|a| b.iter().all(|b| apart(a, b))))
}

/// No request matches both.
pub fn disjoint(a: &Match, b: &Match) -> bool {
    let misses = |plain: &Pattern, other: &Pattern| {
        is_plain(plain) && !other.matches_lowered(&plain.as_str().to_ascii_lowercase())
    };
    field_disjoint(&a.method, &b.method, |a, b| !method_covers(a, b) && !method_covers(b, a))
        || field_disjoint(&a.host, &b.host, |a, b| misses(a, b) || misses(b, a))
        || a.is_on_other_paths_than(b)
        || field_disjoint(&a.ip, &b.ip, |a, b| !a.0.contains(&b.0) && !b.0.contains(&a.0))
        || field_disjoint(&a.country, &b.country, PartialEq::ne)
        || field_disjoint(&a.continent, &b.continent, PartialEq::ne)
        || field_disjoint(&a.asn, &b.asn, PartialEq::ne)
}

/// Why no request can match.
pub fn impossible(condition: &Match) -> Option<&'static str> {
    let without_not = Match { not: List::default(), ..condition.clone() };
    let is_hopeless = |one| impossible(one).is_some() || disjoint(one, condition);
    if disjoint(condition, condition) {
        Some("one of its lists is empty")
    } else if condition.not.iter().any(|excluded| covers(excluded, &without_not)) {
        Some("`not` excludes everything that the rest matches")
    } else if condition.any.as_ref().is_some_and(|any| any.iter().all(is_hopeless)) {
        Some("nothing under `any` can hold")
    } else {
        None
    }
}
