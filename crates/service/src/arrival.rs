//! Facts: the host's request, with what the service has found out about it.

use crate::customers::Outcome;
use crate::room::Claim;
use crate::sight::Unseen;
use crate::{Incoming, Sight};
use rltbe_limiter::rules::{
    Absent, Body, Customer, Described, Fact, Fault, Found, Geo, Request, Rules, Target,
};
use serde_json::{Map, Value};
use std::cell::{Cell, OnceCell};
use std::{net::IpAddr, rc::Rc};

pub struct Arrival<'a> {
    pub incoming: &'a dyn Incoming,
    pub about: About,
    pub sight: Sight,
    pub claims: OnceCell<Result<Map<String, Value>, Absent>>,
    pub customer: OnceCell<Result<Outcome, Fault>>,
    /// It caused a lookup that found nobody.
    pub wasted_lookup: Cell<bool>,
    pub body: OnceCell<Result<Rc<Body>, Fault>>,
    /// The memory that its body may take.
    pub room: Cell<Option<Claim>>,
}

/// Which request the rules are to judge.
pub enum About {
    Itself,
    /// The same client's request for something else.
    Elsewhere {
        method: String,
        url: String,
    },
    /// Another client's request, which has no body.
    Another(Box<Described>),
    /// A request that a gateway asks about. It has sent the client's headers as its own.
    Forwarded(Box<Forwarded>),
}

pub struct Forwarded {
    pub method: String,
    pub host: String,
    /// The path and the query.
    pub target: String,
    pub peer: Option<IpAddr>,
    /// `X-Forwarded-For` as the gateway sent it.
    pub chain: String,
}

impl<'a> Arrival<'a> {
    pub fn new(incoming: &'a dyn Incoming, about: About) -> Self {
        Self {
            incoming,
            about,
            sight: incoming.sight(),
            claims: OnceCell::new(),
            customer: OnceCell::new(),
            wasted_lookup: Cell::new(false),
            body: OnceCell::new(),
            room: Cell::new(None),
        }
    }

    /// Whether the customer is for the program that has the limiter in it to find.
    pub fn asks_program(&self) -> bool {
        self.incoming.has_own_lookup() && !self.is_relayed()
    }

    fn client(&self) -> &dyn Request {
        match &self.about {
            About::Another(described) => &**described,
            _ => self.incoming,
        }
    }
}

impl Request for Arrival<'_> {
    fn method(&self) -> &str {
        match &self.about {
            About::Elsewhere { method, .. } => method,
            About::Forwarded(it) => &it.method,
            _ => self.client().method(),
        }
    }

    fn target(&self) -> Target<'_> {
        match &self.about {
            About::Elsewhere { url, .. } => Target::of(url),
            About::Forwarded(it) => Target { authority: &it.host, ..Target::of(&it.target) },
            _ => self.client().target(),
        }
    }

    fn header(&self, name: &str) -> Option<&str> {
        match &self.about {
            About::Forwarded(it) if name == "x-forwarded-for" => Some(&it.chain),
            About::Forwarded(it) if name == "host" => Some(&it.host),
            _ => self.client().header(name),
        }
    }

    /// HTTP/2 sends each cookie as a header of its own.
    fn repeats(&self, name: &str) -> bool {
        name != "cookie" && self.client().repeats(name)
    }

    fn peer(&self) -> Option<IpAddr> {
        if let About::Forwarded(it) = &self.about { it.peer } else { self.client().peer() }
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        if self.sight.place { self.client().geo(part) } else { Err(Unseen::Place.fault()) }
    }

    fn user(&self) -> Option<&str> {
        self.client().user()
    }

    fn nfkc(&self, text: &str) -> String {
        self.incoming.normalise(text)
    }

    fn connection(&self) -> &str {
        // A gateway's connections say nothing about a client's.
        if let About::Forwarded(_) = self.about { "" } else { self.incoming.connection() }
    }

    fn is_relayed(&self) -> bool {
        matches!(self.about, About::Another(_) | About::Forwarded(_))
    }

    fn is_question(&self) -> bool {
        matches!(self.about, About::Another(_))
    }

    fn promises_response(&self) -> Result<(), Fault> {
        if self.sight.response { Ok(()) } else { Err(Unseen::Response.fault()) }
    }

    fn claims(&self) -> Found<'_, Map<String, Value>> {
        Ok(self.claims.get().ok_or(Fault::Needs(Fact::Claims))?.as_ref().map_err(|why| *why))
    }

    fn customer(&self) -> Found<'_, Customer> {
        let outcome = self.customer.get().ok_or(Fault::Needs(Fact::Customer))?;
        Ok(outcome.as_ref().map_err(Fault::clone)?.as_deref().map_err(|why| *why))
    }

    fn body(&self, rules: &Rules) -> Result<Rc<Body>, Fault> {
        match &self.about {
            _ if !self.sight.body => Err(Unseen::Body.fault()),
            About::Another(described) => Ok(Body::read(&described.body, self, rules).into()),
            _ => self.body.get().ok_or(Fault::Needs(Fact::Body))?.clone(),
        }
    }
}
