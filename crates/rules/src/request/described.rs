//! A request that someone writes down: in a question to `check`, on the dashboard, in the options of
//! `rltbe explain`, in a step of `rltbe test`, or in a test.

use super::headers::separator;
use super::{Absent, Body, Claims, Geo, PeerHeaders, Request, Target, nfkc, parse_address};
use crate::value::Country;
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
    pub cf: Option<Map<String, Value>>,
    pub connection: String,
    /// Given in place of a token that would be verified.
    pub claims: Option<Claims>,
    /// Given in place of one who would be looked up.
    pub customer: Option<Rc<Customer>>,
    pub body: Vec<u8>,
    pub user: Option<String>,
}

impl Described {
    pub fn new(method: &str, url: &str) -> Self {
        Self { method: method.to_ascii_uppercase(), url: url.to_owned(), ..Self::default() }
    }

    /// Adds a header, as a further value if the request has it already.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        let name = name.trim().to_ascii_lowercase();
        let value = value.trim();
        match self.headers.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => {
                values.extend([separator(&name), value]);
                self.repeated.push(name);
            }
            None => self.headers.push((name, value.to_owned())),
        }
        self
    }

    /// Sets the body, and its length among the headers.
    pub fn with_body(mut self, body: &str) -> Self {
        self.headers.retain(|(name, _)| name != "content-length");
        Self { body: body.into(), ..self.with("content-length", &body.len().to_string()) }
    }

    /// Sets the client's address.
    pub fn from(self, address: &str) -> Self {
        Self { peer: parse_address(address), ..self }
    }

    /// Says where the platform places the client.
    pub fn placed(
        self,
        country: Option<&Country>,
        continent: Option<&Country>,
        asn: Option<u32>,
    ) -> Self {
        let given = [
            (Geo::Country, country.map(Country::to_string)),
            (Geo::Continent, continent.map(Country::to_string)),
            (Geo::Asn, asn.map(|asn| asn.to_string())),
        ];
        let geo = given.into_iter().filter_map(|(part, value)| Some((part, value?))).collect();
        Self { geo, ..self }
    }

    /// The request as it would arrive on a platform that names the peer in these headers.
    pub fn behind(mut self, platform: PeerHeaders) -> Self {
        if let Some(peer) = self.peer {
            self.headers.retain(|(name, _)| name != platform.address);
            self = self.with(platform.address, &peer.to_string());
        }
        Self { peer: platform.read(|name| self.header(name)), ..self }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    /// Fills in all that is given, but for the method, the URL and the body.
    pub fn fill(&self, request: &mut Request) {
        for (name, value) in &self.headers {
            request.set_header(name, value, self.repeated.contains(name));
        }
        request.peer = self.peer;
        request.geo.extend(self.geo.iter().map(|(part, value)| (*part, Some(value.clone()))));
        request.cf.clone_from(&self.cf);
        request.connection.push_str(&self.connection);
        request.user.clone_from(&self.user);
        if let Some(claims) = &self.claims {
            request.claims = Some(Ok(claims.clone().into()));
        }
        if let Some(customer) = &self.customer {
            request.customer = Some(Ok(Ok(customer.clone())));
        }
    }

    /// The request, with the facts that are not given still to be fetched.
    pub fn to_request(&self) -> Request {
        let mut request = Request::default();
        request.set_line(&self.method, self.target());
        self.fill(&mut request);
        request
    }

    /// The request with nothing left to fetch: a token or a customer that is not given is absent.
    pub fn to_whole_request(&self, rules: &Rules) -> Request {
        let mut request = self.to_request();
        request.claims.get_or_insert(Err(Absent::NotGiven));
        request.customer.get_or_insert(Ok(Err(Absent::NotGiven)));
        request.body = Some(Ok(Body::read(&self.body, &request, rules, &nfkc)));
        request
    }
}
