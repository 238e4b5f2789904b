//! The client in one turn of a step: the request that it sends, and the cookies that it keeps.

use super::file::{Line, Step};
use rltbe_rules::Described;
use std::collections::BTreeMap;
use std::rc::Rc;

/// Each cookie's value, by its name. None expires, so that the limiter must tell an old pass itself.
#[derive(Default)]
pub struct Cookies(BTreeMap<String, String>);

impl Cookies {
    pub fn keep(&mut self, set_cookie: &str) {
        let pair = set_cookie.split(';').next().unwrap_or_default();
        if let Some((name, value)) = pair.split_once('=') {
            self.0.insert(name.trim().to_owned(), value.trim().to_owned());
        }
    }

    pub fn add_to(&self, request: Described) -> Described {
        let add =
            |request: Described, (name, value)| request.with("cookie", &format!("{name}={value}"));
        self.0.iter().fold(request, add)
    }
}

#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub step: &'a Step,
    /// From 1.
    pub number: u32,
}

impl Turn<'_> {
    /// The name of its device, if the step gives one.
    pub fn device(self) -> Option<String> {
        self.step.device.as_ref().map(|name| self.fill(&name.0, false))
    }

    /// Says which of the step's requests a message is about.
    pub fn about(self, message: String) -> String {
        match self.step.times() {
            1 => message,
            times => format!("request {} of {times}: {message}", self.number),
        }
    }

    pub fn request(self, line: &Line) -> Described {
        let Self { step, number } = self;
        let mut request = Described {
            peer: step.ip.map(|addresses| addresses.in_turn(number - 1)),
            cf: step.cf.clone(),
            claims: Some(step.claims.clone()),
            customer: step.customer.as_ref().map(|customer| Rc::new(customer.0.clone())),
            user: step.user.as_ref().map(|user| self.fill(&user.0, false)),
            ..Described::new(&line.method, &self.fill(&line.url, false))
        };
        for (name, value) in &step.headers.0 {
            request = request.with(name, &self.fill(&value.0, false));
        }
        if step.turnstile.is_some() && request.header("accept").is_none() {
            request = request.with("accept", "text/html");
        }
        if let Some(body) = &step.body {
            request = request.with_body(&self.fill(&body.0, body.0.starts_with(['{', '['])));
        }
        request.placed(step.country.as_ref(), step.continent.as_ref(), step.asn)
    }

    /// Fills in `${n}`, `${nnn}` and `${each}`. In JSON they stand inside a string.
    fn fill(self, text: &str, is_json: bool) -> String {
        if !text.contains("${") {
            return text.to_owned();
        }
        let number = self.number;
        let text =
            text.replace("${n}", &number.to_string()).replace("${nnn}", &format!("{number:03}"));
        let values = self.step.each.as_deref().unwrap_or_default();
        let Some(value) = values.get((number as usize - 1) % values.len().max(1)) else {
            return text;
        };
        let quoted = serde_json::Value::from(value.0.as_str()).to_string();
        let escaped = quoted.get(1..quoted.len() - 1).unwrap_or_default();
        text.replace("${each}", if is_json { escaped } else { &value.0 })
    }
}
