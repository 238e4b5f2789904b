//! A request that the body of a route describes, as `check` and the dashboard's `lookup` take it.

use super::{as_text, bad_request};
use crate::arrival::Arrival;
use rltbe_limiter::Tokens;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::value::{Amount, Country, HeaderName, Method, Named};
use rltbe_limiter::rules::{Customer, Described, Request, from_json, parse_address};
use serde::Deserialize;
use serde_json::Value;
use std::rc::Rc;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    endpoint: String,
    method: Option<Method>,
    #[serde(default)]
    headers: Named<HeaderName, String>,
    body: Option<String>,
    ip: Option<String>,
    country: Option<Country>,
    continent: Option<Country>,
    asn: Option<Value>,
    user_id: Option<Value>,
    customer: Option<Value>,
    cost: Option<Amount>,
    // The log repeats these two.
    pub request_id: Option<Value>,
    pub timestamp: Option<Value>,
}

impl Question {
    pub fn read(json: &str) -> Result<Self, Problem> {
        from_json(json)
            .map_err(|error| bad_request(format!("The body is not a valid question: {error}")))
    }

    /// What it gives in place of the rules' own costs.
    pub fn cost(&self) -> Option<Tokens> {
        self.cost.map(|Amount(cost)| cost)
    }

    /// The request that it is about.
    pub fn about<'a>(&self, asker: &Arrival<'a>) -> Result<Arrival<'a>, Problem> {
        let url = whole_url(&self.endpoint, &asker.request)?;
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
        about.user = self.user_id.as_ref().map(as_text);
        if let Some(json) = &self.customer {
            let customer = Customer::from_json(&json.to_string())
                .map_err(|why| bad_request(format!("`customer` is not valid: {why}.")))?;
            about.customer = Some(Rc::new(customer));
        }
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
