//! The deployment under examination: where it is, and the calls that are made to it.

use crate::system::{self, Network};
use anyhow::{Context, anyhow, ensure};
use rltbe_limiter::Span;
use rltbe_rules::{OWN_ROUTES, Target};
use rltbe_service::is_safe_for_secrets;
use serde::{Deserialize, Serialize};

pub const TOKEN: &str = "RLTBE_ADMIN_TOKEN";
/// A call fails if it has no answer this long after it was due.
pub const DEADLINE: Span = Span::secs(10.0);
/// A longer body is cut off. The largest that a limiter sends is its rules.
pub const MOST_BYTES: usize = 2 * rltbe_rules::MAX_FILE_BYTES;

/// One HTTP request. It follows no redirect.
#[derive(Clone, Serialize)]
pub struct Call {
    /// Calls with the same number take turns on one connection, which stays open.
    pub connection: usize,
    /// When it is due, from the start of its batch.
    pub after: Span,
    pub method: &'static str,
    pub url: String,
    pub token: Option<String>,
    pub body: Option<String>,
}

#[derive(Deserialize)]
pub struct Answer {
    pub status: u16,
    /// With their names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

pub struct Deployment {
    /// The scheme and the host.
    pub base: String,
    /// The URL as it was given, if that has a path of the origin's.
    pub page: Option<String>,
    token: Option<String>,
    pub network: Network,
}

impl Answer {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// Its status, and the limiter's own words if it has any.
    pub fn in_words(&self) -> String {
        let problem: serde_json::Value = serde_json::from_str(&self.body).unwrap_or_default();
        match problem.get("detail").and_then(serde_json::Value::as_str) {
            Some(detail) => format!("{}: {detail:.300}", self.status),
            None => self.status.to_string(),
        }
    }
}

/// A URL with no scheme is `https`, unless it names this machine.
fn with_scheme(url: &str) -> String {
    let plain = format!("http://{url}");
    if url.contains("://") {
        url.to_owned()
    } else if is_safe_for_secrets(&plain, || None) {
        plain
    } else {
        format!("https://{url}")
    }
}

impl Deployment {
    pub fn at(url: &str) -> anyhow::Result<Self> {
        let url = with_scheme(url.trim());
        let Target { scheme, authority, path, .. } = Target::of(&url);
        let scheme = scheme.to_ascii_lowercase();
        let is_host = |c: char| c.is_alphanumeric() || "-._:[]".contains(c);
        ensure!(
            ["http", "https"].contains(&&*scheme)
                && !authority.is_empty()
                && authority.chars().all(is_host),
            "give a URL such as https://api.example.com, with no user name in it"
        );
        let port = authority.rsplit_once(':').map(|(_, port)| port).filter(|it| !it.ends_with(']'));
        ensure!(port.is_none_or(|port| port.parse::<u16>().is_ok()), "the URL's port is not valid");
        let base = format!("{scheme}://{authority}");
        let has_page = path != "/" && !format!("{path}/").starts_with(OWN_ROUTES);

        let setting = |name| system::setting(name).map(|it| it.trim().to_owned());
        let setting = |name| setting(name).filter(|it| !it.is_empty());
        let token = setting(TOKEN);
        if let Some(token) = &token {
            ensure!(
                token.bytes().all(|byte| byte.is_ascii_graphic()),
                "{TOKEN} has a space, or a character that no header can carry"
            );
            ensure!(
                is_safe_for_secrets(&base, || setting("RLTBE_ALLOW_HTTP")),
                "the token would travel in the clear. Use https://, or on a network that you trust set RLTBE_ALLOW_HTTP=1"
            );
        }
        Ok(Self { base, page: has_page.then_some(url), token, network: Network::new()? })
    }

    /// A call with no token, at once.
    pub fn open_call(method: &'static str, url: String) -> Call {
        Call { connection: 0, after: Span::ZERO, method, url, token: None, body: None }
    }

    pub fn url_of(&self, route: &str) -> String {
        format!("{}{OWN_ROUTES}{route}", self.base)
    }

    pub fn call(&self, method: &'static str, route: &str) -> Call {
        Call { token: self.token.clone(), ..Self::open_call(method, self.url_of(route)) }
    }

    pub async fn send(&self, call: Call) -> anyhow::Result<Answer> {
        let answer = self.network.send_all(&[call]).await?.pop().context("no call was made")?;
        answer.map_err(|why| anyhow!("cannot reach {}: {why}", self.base))
    }

    /// What to do about an answer that says that the token does not open a route, if it does say so.
    pub fn token_trouble(&self, answer: &Answer) -> Option<String> {
        Some(match (answer.status, &self.token) {
            (401, None) => format!("Set {TOKEN} in this shell, to the deployment's admin token."),
            (401 | 429, Some(_)) => format!(
                "{TOKEN} in this shell is not the deployment's admin token. The answer was {}",
                answer.in_words()
            ),
            (404, _) => format!(
                "The deployment has no {TOKEN}. Give it one, on Cloudflare with: npx wrangler secret put {TOKEN}"
            ),
            _ => return None,
        })
    }
}
