//! A question as it is written. It describes a request, or else names some rules and a key.

use super::{Costs, by_name};
use crate::arrival::Arrival;
use crate::routes::{as_text, bad_request};
use crate::{Hosted, Incoming};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::value::{Country, HeaderName, List, Method, Named};
use rltbe_limiter::rules::{Absent, Customer, Described, Request, from_json, parse_address};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::rc::Rc;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    rule: Option<List<String>>,
    key: Option<List<Value>>,

    endpoint: Option<String>,
    method: Option<Method>,
    #[serde(default)]
    headers: Named<HeaderName, String>,
    body: Option<String>,
    ip: Option<String>,
    country: Option<Country>,
    continent: Option<Country>,
    asn: Option<Value>,
    cf: Option<Map<String, Value>>,
    user_id: Option<Value>,

    customer: Option<Value>,
    cost: Option<Value>,
    // The log repeats these two.
    pub request_id: Option<Value>,
    pub timestamp: Option<Value>,
}

impl Question {
    pub fn read(json: &str) -> Result<Self, Problem> {
        from_json(json).map_err(|error| bad_request(format!("The question is not valid: {error}")))
    }

    /// The commonest question, which needs no JSON.
    pub fn by_name(rule: &str, key: &str) -> Self {
        let rule = Some(List(vec![rule.to_owned()]));
        Self { rule, key: Some(List(vec![key.into()])), ..Self::default() }
    }

    /// What it gives in place of the rules' own costs.
    pub(crate) fn costs(&self, on: Hosted) -> Result<Costs, Problem> {
        self.read_costs(self.cost.as_ref(), on)
    }

    /// Reads costs that are for the rules which it is about.
    pub(super) fn read_costs(&self, given: Option<&Value>, on: Hosted) -> Result<Costs, Problem> {
        let is_known = |name: &str| match &self.rule {
            Some(names) => names.iter().any(|known| known == name),
            None => on.rules().find(name).is_some(),
        };
        Costs::read(given, &is_known)
    }

    /// The request that it is about.
    pub(crate) fn about<'a>(
        &self,
        on: Hosted,
        asker: &'a dyn Incoming,
    ) -> Result<Arrival<'a>, Problem> {
        match (&self.endpoint, &self.rule, &self.key) {
            (Some(endpoint), None, None) => self.described(endpoint, &Arrival::read_all(asker)),
            (_, Some(names), Some(values)) if !self.describes_request() => {
                let buffers = on.service.spares.request.take().unwrap_or_default();
                let mut about = Arrival::blank(asker, buffers);
                let request = &mut about.request;
                by_name::add_keys(on, names, values, &mut request.keys)?;
                let customer = self.customer()?;
                if let Some(mistake) =
                    customer.as_ref().and_then(|it| it.mistake(&on.rules(), true))
                {
                    on.context().complain("customer_invalid", &format!("A customer: {mistake}."));
                }
                request.customer = Some(Ok(customer.ok_or(Absent::NotGiven)));
                Ok(about)
            }
            (_, Some(_), None) => Err(bad_request(by_name::NO_KEY)),
            _ => Err(bad_request(
                "Give `endpoint` and what else describes a request, or else `rule` and `key`.",
            )),
        }
    }

    fn describes_request(&self) -> bool {
        let texts = [&self.endpoint, &self.body, &self.ip];
        texts.iter().any(|text| text.is_some())
            || self.method.is_some()
            || !self.headers.0.is_empty()
            || self.country.is_some()
            || self.continent.is_some()
            || self.asn.is_some()
            || self.cf.is_some()
            || self.user_id.is_some()
    }

    fn customer(&self) -> Result<Option<Rc<Customer>>, Problem> {
        let Some(json) = &self.customer else { return Ok(None) };
        match Customer::from_json(&json.to_string()) {
            Ok(customer) => Ok(Some(customer.into())),
            Err(why) => Err(bad_request(format!("`customer` is not valid: {why}."))),
        }
    }

    fn described<'a>(&self, endpoint: &str, asker: &Arrival<'a>) -> Result<Arrival<'a>, Problem> {
        let url = whole_url(endpoint, &asker.request)?;
        let mut about = Described::new(self.method.as_deref().unwrap_or("GET"), &url);
        for (name, value) in &self.headers.0 {
            about = about.with(name, value);
        }
        if let Some(body) = &self.body {
            about = about.with_body(body);
        }
        if let Some(ip) = &self.ip {
            let peer = parse_address(ip).ok_or_else(|| bad_request("`ip` is not an address."))?;
            about.peer = Some(peer);
        }
        if let Some(platform) = asker.incoming.peer_headers() {
            about = about.behind(platform);
        }
        let asn = self.asn.as_ref().map(|asn| as_text(asn).trim().parse()).transpose();
        let asn = asn.map_err(|_| bad_request("`asn` is a whole number, such as 64496."))?;
        about = about.placed(self.country.as_ref(), self.continent.as_ref(), asn);
        about.cf.clone_from(&self.cf);
        about.user = self.user_id.as_ref().map(as_text);
        about.customer = self.customer()?;
        Ok(asker.about(about))
    }
}

/// A path is taken to be on the host that was asked.
pub fn whole_url(endpoint: &str, asker: &Request) -> Result<String, Problem> {
    if endpoint.starts_with('/') {
        Ok(format!("https://{}{endpoint}", asker.target().authority))
    } else if endpoint.starts_with("https://") || endpoint.starts_with("http://") {
        Ok(endpoint.to_owned())
    } else {
        Err(bad_request("Give a path that starts with /, or a whole URL."))
    }
}
