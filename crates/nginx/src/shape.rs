//! What can be told of the paths that a regex matches, from how it starts and ends. When in doubt,
//! each answer is the one that rules nothing out.

use regex_lite::RegexBuilder;

/// Whether a `|` outside all groups divides the regex, or its groups do not pair up.
fn is_divided(source: &str) -> bool {
    let mut depth = 0;
    let mut chars = source.chars();
    while let Some(c) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '[' => drop(chars.by_ref().skip(1).find(|&c| c == ']')),
            '(' => depth += 1,
            ')' | '|' if depth == 0 => return true,
            ')' => depth -= 1,
            _ => {}
        }
    }
    depth != 0
}

/// The text with which every match starts.
pub fn start(source: &str) -> &str {
    let Some(rest) = source.strip_prefix('^').filter(|_| !is_divided(source)) else { return "" };
    let plain = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"/-_".contains(c));
    let (start, after) = rest.split_at(plain.unwrap_or(rest.len()));
    // The last letter may be the one that a `?` makes optional.
    let is_counted = after.starts_with(['?', '*', '{']);
    start.get(..start.len().saturating_sub(is_counted.into())).unwrap_or_default()
}

/// For a regex that ends as `\.(css|js)$` does: whether a file of this name has such an ending.
pub fn has_extension(source: &str, name: &str) -> Option<bool> {
    let (_, ending) = source.rsplit_once("\\.").filter(|_| !is_divided(source))?;
    let letters = ending.strip_suffix('$').filter(|letters| !letters.starts_with('?'))?;
    if is_divided(letters)
        || !letters.chars().all(|c| c.is_ascii_alphanumeric() || "(?:|)".contains(c))
    {
        return None;
    }
    let regex = RegexBuilder::new(&format!("\\.{ending}")).case_insensitive(true).build().ok()?;
    Some(regex.is_match(name))
}

/// Whether the regex may match a folder's path with `name` after it, though not the folder's own.
pub fn may_need(source: &str, name: &str) -> bool {
    if let Some(fits) = has_extension(source, name) {
        return fits;
    }
    if source.strip_prefix('^') == Some(start(source)) {
        return starts_name(&source.to_ascii_lowercase(), &name.to_ascii_lowercase());
    }
    is_divided(source) || !source.ends_with('/')
}

/// Whether what follows the last slash of a prefix is the start of `name`.
pub fn starts_name(prefix: &str, name: &str) -> bool {
    prefix.rsplit('/').next().is_some_and(|tail| !tail.is_empty() && name.starts_with(tail))
}
