//! Facts derived from a request, each worked out at most once.

use super::{Fault, Request, Target, address, body};
use crate::file::File;
use crate::value::{PathForm, normalise};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use std::{borrow::Cow, cell::OnceCell, net::IpAddr};

pub struct Facts<'a, R> {
    pub request: &'a R,
    file: &'a File,
    target: OnceCell<Target<'a>>,
    path: OnceCell<Cow<'a, str>>,
    host: OnceCell<String>,
    address: OnceCell<Option<IpAddr>>,
}

impl<'a, R: Request> Facts<'a, R> {
    #[inline]
    pub fn new(request: &'a R, file: &'a File) -> Self {
        let (target, path, host, address) = Default::default();
        Self { request, file, target, path, host, address }
    }

    pub fn address(&self) -> Option<IpAddr> {
        *self.address.get_or_init(|| address::client(self.request, &self.file.trusted_proxies))
    }

    /// A browser asking whether it may send a request. Anyone can claim so, but not with a body.
    #[inline]
    pub fn is_preflight(&self) -> bool {
        let header = |name| self.request.header(name);
        self.request.method() == "OPTIONS"
            && header("origin").is_some()
            && header("access-control-request-method").is_some()
            && header("transfer-encoding").is_none()
            && header("content-length").is_none_or(|length| length == "0")
    }

    fn target(&self) -> &Target<'a> {
        self.target.get_or_init(|| self.request.target())
    }

    pub fn path(&self) -> &str {
        self.path.get_or_init(|| normalise(self.target().path, self.file.paths))
    }

    /// The normalised path without an ending that `path_suffixes` lists.
    pub(crate) fn bare_path(&self) -> &str {
        let (path, listed) = (self.path(), &self.file.path_suffixes);
        let is_ignored = |(stem, ending): &(&str, &str)| {
            let is_it = |known: &String| known == "*" || known.eq_ignore_ascii_case(ending);
            listed.iter().any(is_it) && !stem.ends_with('/') && !ending.contains('/')
        };
        let split = if listed.is_empty() { None } else { path.rsplit_once('.') };
        split.filter(is_ignored).map_or(path, |(stem, _)| stem)
    }

    /// Each way to read the path: bare, normalised, and as it was sent.
    pub(crate) fn paths(&self) -> [(&str, PathForm); 3] {
        let normal = PathForm::Normal(self.file.paths);
        [(self.bare_path(), normal), (self.path(), normal), (self.target().path, PathForm::Raw)]
    }

    /// A segment of the raw path, spelled as it would be in the normalised one.
    pub(crate) fn respell(&self, segment: &str) -> String {
        normalise(segment, self.file.paths).trim_start_matches('/').to_owned()
    }

    /// In lower case, with no port and no final dot.
    pub fn host(&self) -> &str {
        self.host.get_or_init(|| {
            let authority = self.target().authority;
            let host = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
            host.map_or(authority, |(host, _)| host).trim_end_matches('.').to_ascii_lowercase()
        })
    }

    /// Every value of a cookie, without the quotes and escapes that origins remove.
    pub fn cookies(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = self.request.header("cookie").unwrap_or_default().split(';');
        pairs
            .filter_map(|pair| pair.split_once('='))
            .filter(move |(known, _)| known.trim() == name)
            .map(|(_, value)| {
                percent_decode_str(value.trim().trim_matches('"')).decode_utf8_lossy()
            })
    }

    /// Every value of a query parameter, decoded.
    pub fn query(&self, name: &str) -> impl Iterator<Item = Cow<'a, str>> {
        let pairs = form_urlencoded::parse(self.target().query.as_bytes());
        pairs.filter(move |(known, _)| known == name).map(|(_, value)| value)
    }

    /// A claim as text, or each item of a list. Dots in `name` lead into nested claims.
    pub(crate) fn claim(&self, name: &str) -> Result<impl Iterator<Item = Cow<'a, str>>, Fault> {
        let claim = self.request.claims()?.and_then(|claims| {
            let mut steps = name.split('.');
            let nested = || {
                steps
                    .next()
                    .and_then(|first| steps.try_fold(claims.get(first)?, |at, step| at.get(step)))
            };
            claims.get(name).or_else(nested)
        });
        let items = match claim {
            Some(Value::Array(items)) => items.as_slice(),
            Some(one) => std::slice::from_ref(one),
            None => &[],
        };
        Ok(items.iter().filter_map(|item| match item {
            Value::String(text) => Some(Cow::from(text)),
            Value::Number(_) | Value::Bool(_) => Some(item.to_string().into()),
            _ => None,
        }))
    }

    pub(crate) fn body(&self, name: &str) -> Result<impl Iterator<Item = Cow<'a, str>>, Fault> {
        Ok(body::values(self.request, name)?.into_iter().map(Cow::from))
    }
}
