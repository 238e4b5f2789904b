//! Preflights: a browser asking whether it may send a request.
//!
//! The rules do not charge for one, since the request itself follows. Anyone can claim to send one, but
//! a browser's has no body and no credential.

use crate::file::{Action, File, Rule};
use crate::{Facts, KeyPart, Match};

const CREDENTIALS: [&str; 3] = ["authorization", "cookie", "x-api-key"];
/// The starts of the names of headers that a browser, or a proxy on the way, puts on a preflight.
const NO_CREDENTIALS: [&str; 12] = [
    "accept",
    "cf-",
    "cloudfront-",
    "forwarded",
    "host",
    "origin",
    "referer",
    "sec-",
    "true-client-ip",
    "user-agent",
    "x-forwarded-",
    "x-real-ip",
];

/// The headers in which a client of these rules may say who it is.
pub(crate) fn credential_headers(file: &File) -> Vec<String> {
    let keys = file.list.iter().flat_map(|rule| rule.key.iter());
    let parts = keys.chain(file.customers.iter().flat_map(|it| it.credential.iter()));
    let mut names: Vec<String> = CREDENTIALS.map(String::from).into();
    names.extend(file.jwt.iter().filter_map(|jwt| Some(jwt.header.as_ref()?.to_string())));
    for part in parts {
        if let KeyPart::Header(name) = part
            && !NO_CREDENTIALS.iter().any(|start| name.starts_with(start))
            && !names.iter().any(|known| **known == **name)
        {
            names.push(name.to_string());
        }
    }
    names
}

impl Facts<'_> {
    #[inline]
    pub fn is_preflight(&self) -> bool {
        let header = |name| self.request.header(name);
        self.request.method() == "OPTIONS"
            && header("origin").is_some()
            && header("access-control-request-method").is_some()
            && header("transfer-encoding").is_none()
            && header("content-length").is_none_or(|length| length == "0")
            && self.rules().credential_headers.iter().all(|name| header(name).is_none())
    }
}

impl Rule {
    /// Whether it judges preflights: it asks for them, or it blocks by where the client is, or only by
    /// what a preflight shares with the request that follows.
    pub fn applies_to_preflights(&self) -> bool {
        let differs = |it: &Match| {
            let named = [&it.cookie, &it.cf, &it.claim, &it.customer];
            it.method.is_some()
                || it.names_body()
                || !it.header.0.is_empty()
                || named.iter().any(|fields| !fields.0.is_empty())
        };
        let is_about_client = |it: &Match| it.ip.is_some() || it.names_place();
        let goes_by_client = self.when.mentions(&is_about_client) && !self.needs_credential();
        let blocks =
            self.action == Action::Block && (goes_by_client || !self.when.mentions(&differs));
        self.when.names_options() || blocks
    }

    /// Whether its key is nothing but the client's address.
    pub fn is_by_address(&self) -> bool {
        matches!(*self.key, [KeyPart::Ip { .. }])
    }
}
