//! Facts derived from a request, each worked out at most once.

use super::address::OTHER_ZONES;
use super::graphql::RootField;
use super::{Absent, Body, Fault, Found, Request, Spelling, Target, Via, address};
use crate::file::Paths;
use crate::value::{PathForm, normalise, normalise_without_parameters};
use crate::{Customer, Rules};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use std::cell::{Cell, OnceCell};
use std::{borrow::Cow, iter::FilterMap, net::IpAddr, slice};

/// The headers with which a POST can ask many frameworks to take it for another method.
pub(crate) const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

pub struct Facts<'a> {
    pub request: &'a Request,
    rules: &'a Rules,
    /// Normalised, and the second way to normalise it if there is one.
    paths: OnceCell<(Cow<'a, str>, Option<Cow<'a, str>>)>,
    host: OnceCell<String>,
    address: OnceCell<Option<IpAddr>>,
    insists: Cell<bool>,
    root_field: Cell<Option<u16>>,
}

impl<'a> Facts<'a> {
    #[inline]
    pub fn new(request: &'a Request, rules: &'a Rules) -> Self {
        Self {
            request,
            rules,
            paths: OnceCell::new(),
            host: OnceCell::new(),
            address: OnceCell::new(),
            insists: Cell::new(false),
            root_field: Cell::new(None),
        }
    }

    pub fn rules(&self) -> &'a Rules {
        self.rules
    }

    #[inline]
    pub fn address(&self) -> Option<IpAddr> {
        *self.address.get_or_init(|| address::client(self.request, &self.rules.trusted_proxies))
    }

    /// Whether this is a question that does not say where its client is.
    #[inline]
    pub(crate) fn lacks_address(&self) -> bool {
        self.request.via == Via::Question && self.address().is_none()
    }

    #[inline]
    pub fn is_by_name(&self) -> bool {
        self.request.via == Via::Name
    }

    /// Says whether what is read from here on must be known. If so, a customer or a token that cannot be
    /// checked is a fault, where it would otherwise count as absent.
    #[inline]
    pub fn insist(&self, insists: bool) {
        self.insists.set(insists);
    }

    fn known<T>(&self, found: Found<'a, T>) -> Result<Option<&'a T>, Fault> {
        match found? {
            Err(why @ Absent::Unavailable) if self.insists.get() => {
                Err(Fault::Rejected(503, why.sentence().to_owned()))
            }
            found => Ok(found.ok()),
        }
    }

    pub(crate) fn customer(&self) -> Result<Option<&'a Customer>, Fault> {
        self.known(self.request.customer())
    }

    /// A header that says who the client is. Origins differ on which of two they read.
    #[inline]
    pub(crate) fn single_header(&self, name: &str) -> Result<Option<&'a str>, Fault> {
        let value = self.request.header(name);
        if value.is_some_and(|value| value.contains(',')) && self.request.repeats(name) {
            return Err(Fault::Rejected(400, format!("The header {name} is sent more than once.")));
        }
        Ok(value)
    }

    /// The zone of the Worker that sent the request, if another zone's Worker did.
    #[inline]
    pub(crate) fn zone(&self) -> Option<&'a str> {
        self.address().filter(|address| *address == OTHER_ZONES)?;
        self.request.header("cf-worker")
    }

    fn target(&self) -> Target<'a> {
        self.request.target()
    }

    /// Each way to read the method: as it was sent, and then each that a POST asks to be taken for.
    pub(crate) fn methods(&self) -> impl Iterator<Item = Cow<'a, str>> {
        let request = self.request;
        let overrides = (request.method() == "POST").then(|| {
            let headers = METHOD_OVERRIDES.into_iter().filter_map(|name| request.header(name));
            let listed = headers.flat_map(|value| value.split(',')).map(|it| Cow::from(it.trim()));
            listed.chain(self.query("_method")).filter(|method| !method.is_empty())
        });
        [Cow::from(request.method())].into_iter().chain(overrides.into_iter().flatten())
    }

    pub fn path(&self) -> &str {
        self.normal_paths().0
    }

    /// [`Self::path`], and what an origin sees instead if it decodes before it drops parameters.
    pub(crate) fn normal_paths(&self) -> (&str, Option<&str>) {
        let (path, other) = self.paths.get_or_init(|| {
            let raw = self.target().path;
            let paths = self.rules.paths;
            let decoded = normalise(raw, paths);
            let is_plain = matches!(decoded, Cow::Borrowed(_));
            match if is_plain { None } else { normalise_without_parameters(raw, paths) } {
                Some(path) if path != decoded => (path.into(), Some(decoded)),
                _ => (decoded, None),
            }
        });
        (path, other.as_deref())
    }

    /// A normalised path without an ending that `path_suffixes` lists, if it has one.
    pub(crate) fn stem<'p>(&self, path: &'p str) -> Option<&'p str> {
        let listed = &self.rules.path_suffixes;
        let is_ignored = |(stem, ending): &(&str, &str)| {
            let is_it = |known: &String| known == "*" || known.eq_ignore_ascii_case(ending);
            listed.iter().any(is_it) && !stem.ends_with('/') && !ending.contains('/')
        };
        let split = if listed.is_empty() { None } else { path.rsplit_once('.') };
        split.filter(is_ignored).map(|(stem, _)| stem)
    }

    /// The path, if every way to read it gives the same.
    #[inline]
    pub(crate) fn only_path(&self) -> Option<&str> {
        let is_plain =
            std::ptr::eq(self.path(), self.raw_path()) && self.rules.path_suffixes.is_empty();
        is_plain.then(|| self.raw_path())
    }

    /// Each way to read the path: normalised, then its stem if asked, and last as it was sent.
    pub(crate) fn paths(&self, with_stems: bool) -> impl Iterator<Item = (&str, PathForm)> {
        let (path, other) = self.normal_paths();
        let stem = |path| if with_stems { self.stem(path) } else { None };
        let normal = [Some(path), other, stem(path), other.and_then(stem)].into_iter().flatten();
        normal.map(|path| (path, self.form())).chain([(self.raw_path(), PathForm::Raw)])
    }

    pub(crate) fn form(&self) -> PathForm {
        PathForm::Normal(self.rules.paths)
    }

    /// Whether a path such as `/login.json` may stand for `/login`, though `path_suffixes` does not say
    /// so. What is only fetched may well be a file of that name.
    #[inline]
    pub(crate) fn ignores_endings(&self) -> bool {
        self.rules.paths == Paths::Loose && !matches!(self.request.method(), "GET" | "HEAD")
    }

    pub(crate) fn raw_path(&self) -> &str {
        self.target().path
    }

    /// A segment of the raw path, spelled as it would be in the normalised one.
    pub(crate) fn respell(&self, segment: &str) -> String {
        let path = normalise_without_parameters(segment, self.rules.paths);
        let path = path.map_or_else(|| normalise(segment, self.rules.paths), Cow::from);
        path.trim_start_matches('/').to_owned()
    }

    /// In lower case, with no port and no final dot.
    pub fn host(&self) -> &str {
        self.host.get_or_init(|| host_in(self.target().authority))
    }

    /// The host by which the client knows the site. A trusted proxy may say so.
    pub fn public_host(&self) -> String {
        let is_proxied = self.request.peer.is_some_and(|it| self.rules.trusted_proxies.holds(it));
        let forwarded = is_proxied.then(|| self.request.header("x-forwarded-host")).flatten();
        host_in(forwarded.unwrap_or(self.target().authority))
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
        self.target().parameters(name)
    }

    pub(crate) fn claim(&self, name: &str) -> Result<Texts<'a>, Fault> {
        let header = self.rules.jwt.as_ref().and_then(|jwt| jwt.header.as_deref());
        self.single_header(header.unwrap_or("authorization"))?;
        Ok(field(self.known(self.request.claims())?, name))
    }

    pub(crate) fn customer_field(&self, name: &str) -> Result<Texts<'a>, Fault> {
        Ok(field(self.customer()?.map(|customer| &customer.fields), name))
    }

    /// Cloudflare leaves a field empty where it has nothing to say, so that counts as absent.
    pub(crate) fn cf_field(
        &self,
        name: &str,
    ) -> Result<impl Iterator<Item = Cow<'a, str>> + use<'a>, Fault> {
        Ok(field(self.request.cf()?, name).filter(|text| !text.is_empty()))
    }

    /// From here on, a GraphQL request is read as if it had only the root field in this place. `None` ends that.
    pub fn focus_on(&self, root_field: Option<u16>) {
        self.root_field.set(root_field);
    }

    /// How many root fields the request has, whatever the focus.
    pub fn count_root_fields(&self) -> Result<usize, Fault> {
        Ok(self.body()?.root_fields()?.list.len())
    }

    pub(crate) fn root_fields(&self) -> Result<&[RootField], Fault> {
        let all = &self.body()?.root_fields()?.list;
        let focused = self.root_field.get().and_then(|at| all.get(usize::from(at)));
        Ok(focused.map_or(all, slice::from_ref))
    }

    /// That of the one root field, if there is just one.
    pub(crate) fn argument(&self, path: &str) -> Result<Option<&str>, Fault> {
        let [field] = self.root_fields()? else { return Ok(None) };
        self.body()?.root_fields()?.argument(field, path)
    }

    /// What the request has under a name, for a field of `match` that takes names.
    pub fn values(&self, field: &str, name: &str) -> Vec<String> {
        let texts =
            |found: Result<Texts, _>| found.into_iter().flatten().map(String::from).collect();
        match field {
            "header" => self.request.header(name).map(String::from).into_iter().collect(),
            "cookie" => self.cookies(name).map(String::from).collect(),
            "query" => self.query(name).map(String::from).collect(),
            "claim" => texts(self.claim(name)),
            "customer" => texts(self.customer_field(name)),
            "cf" => self.cf_field(name).into_iter().flatten().map(String::from).collect(),
            "graphql" => {
                let fields = self.root_fields().unwrap_or_default();
                fields.iter().map(|field| field.name().to_owned()).collect()
            }
            _ => {
                let found = self.body().and_then(|body| body.field(name, Spelling::Text));
                found.iter().flat_map(|field| field.values()).map(String::from).collect()
            }
        }
    }

    pub(crate) fn body(&self) -> Result<&Body, Fault> {
        self.request.body()
    }
}

fn host_in(authority: &str) -> String {
    let host = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
    host.map_or(authority, |(host, _)| host).trim_end_matches('.').to_ascii_lowercase()
}

type Texts<'a> = FilterMap<slice::Iter<'a, Value>, fn(&Value) -> Option<Cow<'_, str>>>;

/// A field as text, or each item of a list.
fn field<'a>(object: Option<&'a Map<String, Value>>, name: &str) -> Texts<'a> {
    let items = match object.and_then(|object| nested(object, name)) {
        Some(Value::Array(items)) => items.as_slice(),
        Some(one) => slice::from_ref(one),
        None => &[],
    };
    items.iter().filter_map(|item| match item {
        Value::String(text) => Some(Cow::from(text)),
        Value::Number(_) | Value::Bool(_) => Some(item.to_string().into()),
        _ => None,
    })
}

/// A dot in `name` may lead into a nested object, or be part of a name that is a URL.
fn nested<'a>(object: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    object.get(name).or_else(|| {
        name.match_indices('.').find_map(|(at, _)| {
            nested(object.get(name.get(..at)?)?.as_object()?, name.get(at + 1..)?)
        })
    })
}
