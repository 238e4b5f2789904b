//! The dashboard's files.

use super::{RouteRequest, Routed, not_found};
use crate::Reply;

/// The page loads nothing but its own files, and runs no script written into it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const PAGE: &str = include_str!("../dashboard/index.html");
const FILES: [(&str, &str); 8] = [
    ("", PAGE),
    // For a framework that takes the last slash off a path, as Next does.
    ("index.html", PAGE),
    ("dashboard.css", include_str!("../dashboard/dashboard.css")),
    ("dashboard.js", include_str!("../dashboard/dashboard.js")),
    ("board.js", include_str!("../dashboard/board.js")),
    ("client.js", include_str!("../dashboard/client.js")),
    ("lists.js", include_str!("../dashboard/lists.js")),
    ("page.js", include_str!("../dashboard/page.js")),
];

pub fn has_file(name: &str) -> bool {
    FILES.iter().any(|(known, _)| *known == name)
}

pub fn file(request: &RouteRequest) -> Routed {
    let (name, text) =
        FILES.iter().find(|(name, _)| *name == request.variable).ok_or_else(not_found)?;
    let kind = match name.rsplit_once('.') {
        Some((_, "js")) => "javascript",
        Some((_, ending)) => ending,
        None => "html",
    };
    Ok(Reply::new(200, &format!("text/{kind}; charset=utf-8"), *text)
        .with("Content-Security-Policy", POLICY)
        .with("Referrer-Policy", "no-referrer"))
}
