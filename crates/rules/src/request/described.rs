//! A request that is described rather than received.

use super::{Fault, Geo, Request, Target};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default)]
pub struct Described {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub geo: Vec<(Geo, String)>,
    pub tls_random: String,
    pub claims: Option<Map<String, Value>>,
    pub body: Vec<u8>,
    pub user: Option<String>,
}

impl Described {
    pub fn new(method: &str, url: &str) -> Self {
        Self { method: method.to_ascii_uppercase(), url: url.to_owned(), ..Self::default() }
    }

    /// Adds a header, as a further value if the request has it already.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        match self.headers.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => values.extend([if name == "cookie" { "; " } else { ", " }, value]),
            None => self.headers.push((name, value.to_owned())),
        }
        self
    }

    /// Sets the client's address.
    pub fn from(mut self, address: &str) -> Self {
        self.headers.retain(|(name, _)| name != "cf-connecting-ip");
        self.with("cf-connecting-ip", address)
    }
}

impl Request for Described {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        Ok(self.geo.iter().find(|(known, _)| *known == part).map(|(_, value)| value.as_str()))
    }

    fn tls_random(&self) -> &str {
        &self.tls_random
    }

    fn claims(&self) -> Result<Option<&Map<String, Value>>, Fault> {
        Ok(self.claims.as_ref())
    }

    fn body(&self) -> Result<&[u8], Fault> {
        Ok(&self.body)
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }
}
