//! A request that is described rather than received.

use super::{Absent, Body, Fault, Found, Geo, PeerHeaders, Request, Target, parse_address};
use crate::{Customer, Rules};
use serde_json::{Map, Value};
use std::{net::IpAddr, rc::Rc};

#[derive(Clone, Debug, Default)]
pub struct Described {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    /// The names of the headers that were given more than once.
    pub repeated: Vec<String>,
    pub peer: Option<IpAddr>,
    pub geo: Vec<(Geo, String)>,
    pub connection: String,
    pub claims: Option<Map<String, Value>>,
    pub customer: Option<Customer>,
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
            Some((_, values)) => {
                values.extend([if name == "cookie" { "; " } else { ", " }, value]);
                self.repeated.push(name);
            }
            None => self.headers.push((name, value.to_owned())),
        }
        self
    }

    /// Sets the client's address.
    pub fn from(self, address: &str) -> Self {
        Self { peer: parse_address(address), ..self }
    }

    /// The request as it would arrive on a platform that names the peer in these headers.
    pub fn behind(mut self, platform: PeerHeaders) -> Self {
        if let Some(peer) = self.peer {
            self.headers.retain(|(name, _)| name != platform.address);
            self = self.with(platform.address, &peer.to_string());
        }
        Self { peer: platform.read(&self), ..self }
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

    fn repeats(&self, name: &str) -> bool {
        self.repeated.iter().any(|known| known == name)
    }

    fn peer(&self) -> Option<IpAddr> {
        self.peer
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        Ok(self.geo.iter().find(|(known, _)| *known == part).map(|(_, value)| value.as_str()))
    }

    fn connection(&self) -> &str {
        &self.connection
    }

    fn claims(&self) -> Found<'_, Map<String, Value>> {
        Ok(self.claims.as_ref().ok_or(Absent::NotGiven))
    }

    fn customer(&self) -> Found<'_, Customer> {
        Ok(self.customer.as_ref().ok_or(Absent::NotGiven))
    }

    fn body(&self, rules: &Rules) -> Result<Rc<Body>, Fault> {
        Ok(Body::read(&self.body, self, rules).into())
    }

    fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }
}
