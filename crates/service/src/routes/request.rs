//! A request to a route, and the ways in which a handler reads it.

use super::bad_request;
use crate::arrival::Arrival;
use crate::room::{NO_ROOM, Use};
use crate::{Hosted, Incoming, bodies};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::{Error, Request, cut, from_json};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The limit of a body, unless its route has another.
pub const USUAL_BYTES: usize = 32 * 1024;

pub struct RouteRequest<'a> {
    on: Hosted<'a>,
    pub arrival: Arrival<'a>,
    /// What its path has where the route's pattern has braces.
    pub variable: &'a str,
}

impl<'a> RouteRequest<'a> {
    pub fn new(on: Hosted<'a>, incoming: &'a dyn Incoming, variable: &'a str) -> Self {
        Self { on, arrival: Arrival::read_all(incoming), variable }
    }

    pub fn head(&self) -> &Request {
        &self.arrival.request
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head().header(name)
    }

    /// The platform's name for this request, for the log.
    pub fn request_id(&self) -> &str {
        self.arrival.incoming.id().unwrap_or_default()
    }

    /// Every value of a parameter in the query.
    pub fn parameters(&self, name: &str) -> impl Iterator<Item = String> {
        self.head().target().parameters(name).map(String::from)
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters(name).next()
    }

    /// A parameter that says yes or no. Without it the answer is no.
    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        match self.parameter(name).as_deref() {
            Some("1" | "true") => Ok(true),
            None | Some("0" | "false") => Ok(false),
            Some(_) => Err(bad_request(format!("`{name}` is 1 or 0."))),
        }
    }

    /// Fails if the query has a parameter that is not `known`, or has one twice.
    pub fn has_only(&self, known: &[&str]) -> Result<(), Problem> {
        let pairs = self.head().target().query.split('&').filter(|pair| !pair.is_empty());
        for name in pairs.map(|pair| cut(pair, b'=').0) {
            if !known.contains(&name) {
                let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
                return Err(bad_request(format!(
                    "There is no parameter `{name:.60}`, so nothing was changed. This route takes: {known}."
                )));
            }
            if self.parameters(name).nth(1).is_some() {
                return Err(bad_request(format!(
                    "`{name}` is given twice, so nothing was changed."
                )));
            }
        }
        Ok(())
    }

    /// The `{id}` in its path.
    pub fn id(&self) -> Result<u64, Problem> {
        self.variable.parse().map_err(|_| Problem::new(404, "There is nothing with that id."))
    }

    /// The body, which may be at most `most` bytes long.
    pub async fn text(&self, most: usize) -> Result<String, Problem> {
        let length = self.header("content-length").and_then(|length| length.parse().ok());
        let expected = length.unwrap_or(most).min(most);
        let _room = if most > USUAL_BYTES {
            let room = &self.on.service.routes.bodies;
            let allocation = room.allocate(0, expected, Use::Routes, &self.on.rules());
            Some(allocation.ok_or_else(|| Problem::new(503, NO_ROOM))?)
        } else {
            None
        };
        let incoming = self.arrival.incoming;
        let received = bodies::receive(incoming, expected, bodies::DEADLINE).await?;
        if received > expected {
            return Err(Problem::new(413, format!("The body may be at most {} KiB.", most / 1024)));
        }
        let mut bytes = vec![0; received];
        incoming.copy_body(&mut bytes);
        String::from_utf8(bytes).map_err(|_| bad_request("The body is not UTF-8 text."))
    }

    /// The fields of a body that is a JSON object, or is empty.
    pub async fn fields(&self) -> Result<Map<String, Value>, Problem> {
        let text = self.text(USUAL_BYTES).await?;
        from_json(if text.trim().is_empty() { "{}" } else { &text }).map_err(invalid)
    }
}

pub fn from_fields<T: DeserializeOwned>(fields: Map<String, Value>) -> Result<T, Problem> {
    from_json(&Value::from(fields).to_string()).map_err(invalid)
}

fn invalid(error: Error) -> Problem {
    bad_request(format!("The body is not valid: {error}"))
}
