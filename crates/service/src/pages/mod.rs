//! The pages that a browser gets in place of a problem document. They name no rule, and load nothing but Turnstile.

use crate::Reply;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::Request;
use rltbe_limiter::rules::file::{Template, Turnstile};
use rltbe_limiter::rules::value::number;

const PAGE: &str = include_str!("page.html");
const CHALLENGE: &str = include_str!("challenge.html");
const CHALLENGE_SCRIPT: &str = include_str!("challenge.js");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";
/// Old versions of Java send this unless they are told otherwise, whatever they want.
const JAVAS_ACCEPT: &str = "text/html, image/gif, image/jpeg";

/// What differs between the pages for one refusal.
#[derive(PartialEq)]
pub struct Visit {
    /// The browser can ask again by a link. A form would have to be sent again.
    is_get: bool,
    /// What [`Decision::challenge`](rltbe_limiter::Decision::challenge) gave.
    pub challenge: Option<String>,
}

impl Visit {
    pub fn new(request: &Request, challenge: Option<String>) -> Self {
        Self { is_get: matches!(request.method(), "GET" | "HEAD"), challenge }
    }
}

/// Whether `Accept` ranks HTML above JSON.
#[inline]
pub fn prefers_html(request: &Request) -> bool {
    request.header("accept").is_some_and(|accept| {
        accept.contains("html")
            && !accept.starts_with(JAVAS_ACCEPT)
            && quality(accept, &["text/html"])
                > quality(accept, &["application/json", "application/problem+json"])
    })
}

/// The highest `q` that `Accept` gives one of these types by name.
fn quality(accept: &str, types: &[&str]) -> f64 {
    let of_range = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next()?;
        let q = parts.find_map(|parameter| number(parameter.strip_prefix("q=")?));
        types.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)).then(|| q.unwrap_or(1.0))
    };
    accept.split(',').filter_map(of_range).fold(0.0, f64::max)
}

/// `wait` is in seconds.
pub fn plain(problem: &Problem, wait: Option<u64>, visit: &Visit) -> Reply {
    page(problem, wait, visit, "").with("Content-Security-Policy", POLICY)
}

/// The plain page, with a widget by which the browser can earn the passes that are `wanted`.
pub fn challenge(
    problem: &Problem,
    wait: Option<u64>,
    visit: &Visit,
    wanted: &str,
    turnstile: &Turnstile,
) -> Reply {
    let url = turnstile.url();
    let widget = CHALLENGE
        .replace("${script}", CHALLENGE_SCRIPT)
        .replace("${method}", if visit.is_get { "GET" } else { "POST" })
        .replace("${wanted}", wanted)
        .replace("${action}", crate::challenge::ACTION)
        .replace("${site_key}", &turnstile.site_key)
        .replace("${url}", url);
    let policy = format!(
        "{POLICY}; script-src 'unsafe-inline' {url}; frame-src {url}; connect-src 'self' {url}"
    );
    page(problem, wait, visit, &widget).with("Content-Security-Policy", &policy)
}

/// Nothing that a client has sent goes into it, so nothing needs escaping.
fn page(problem: &Problem, wait: Option<u64>, visit: &Visit, widget: &str) -> Reply {
    let (title, cause) = match problem.status {
        _ if problem.is_over_limit() => {
            ("Too many requests", "A limit on requests has been reached.")
        }
        500.. => ("Not available just now", "This site cannot take your request at the moment."),
        401 => ("Sign-in needed", "This request needs a valid credential."),
        413 => ("Too large", "What you sent is larger than this page can take."),
        400 | 408 | 415 => {
            ("Request not understood", "Something in the request is missing, or cannot be read.")
        }
        _ => ("Access denied", "This site does not allow this request."),
    };
    let advice = match wait.map(in_words) {
        Some(wait) if visit.is_get => {
            format!(r#"Please wait {wait}, and then <a href="">try again</a>."#)
        }
        Some(wait) => format!("Please wait {wait}, and then go back and try again."),
        None if visit.is_get => String::new(),
        None => "Go back to check what you sent.".to_owned(),
    };
    let html = PAGE
        .replace("${title}", title)
        .replace("${text}", format!("{cause} {advice}").trim_end())
        .replace("${widget}", widget);
    Reply::new(problem.status, Template::HTML, html)
}

/// Rounded up, as in "3 minutes".
fn in_words(secs: u64) -> String {
    let (count, unit) = match secs {
        ..120 => (secs, "second"),
        120..7200 => (secs.div_ceil(60), "minute"),
        7200..172_800 => (secs.div_ceil(3600), "hour"),
        _ => (secs.div_ceil(86_400), "day"),
    };
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}
