//! What a file of cases may say.

use rltbe_limiter::{Span, Time};
use rltbe_rules::value::{Country, Duration, HeaderName, List, Method, Named, Network};
use rltbe_rules::{Customer, Error, Rules, Step as PathStep, from_json, steps};
use serde::Deserialize;
use serde_json::{Map, Value};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// Over all the cases of a file.
const MOST_REQUESTS: u64 = 10_000_000;
/// Midnight on a Monday that is the first of a month, so that every quota's period is just starting.
const START: &str = "2026-06-01T00:00:00Z";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a case, with a `name` and `steps`")]
pub struct Case {
    pub name: String,
    #[serde(default)]
    pub start: Start,
    pub steps: Vec<Step>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a step, such as { request: GET /, expect: allowed }"
)]
pub struct Step {
    pub wait: Option<Duration>,

    pub request: Option<Line>,
    pub ip: Option<Addresses>,
    pub headers: Named<HeaderName, Text>,
    pub body: Option<Text>,
    pub claims: Map<String, Value>,
    pub customer: Option<Object<Customer>>,
    pub user: Option<Text>,
    pub country: Option<Country>,
    pub continent: Option<Country>,
    pub asn: Option<u32>,
    pub cf: Option<Map<String, Value>>,
    /// Names a browser, which keeps its cookies from step to step.
    pub device: Option<Text>,
    pub turnstile: Option<Turnstile>,
    pub origin: Option<Object<Origin>>,
    pub times: Option<u32>,
    /// A value for `${each}` in each request.
    pub each: Option<List<Text>>,
    pub every: Option<Duration>,
    /// What each client goes on to send, if it is allowed.
    pub then: List<Line>,

    pub expect: Option<Outcome>,
    pub allowed: Option<u32>,
    pub by: Option<String>,
    pub remaining: Option<Remaining>,
    pub retry_after: Option<Duration>,
    pub delay: Option<Object<Span>>,
}

/// The origin's answer.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Origin {
    pub status: u16,
    pub headers: Named<HeaderName, Text>,
    pub body: Option<Text>,
    /// The length of a body that is not written out.
    pub bytes: Option<u64>,
    /// How long the request stays in flight.
    pub takes: Option<Duration>,
}

/// What comes of a challenge.
#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Turnstile {
    Passed,
    Failed,
    Down,
    OtherHost,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(try_from = "Value")]
pub enum Outcome {
    Allowed,
    Refused,
    /// Allowed, though a shadow or degrade rule is over.
    Over,
    Status(u16),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "give a whole number, or whole numbers by the names of rules")]
pub enum Remaining {
    Tightest(u64),
    ByRule(std::collections::BTreeMap<String, u64>),
}

/// Text, or any other value as its JSON.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub struct Text(pub String);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Line {
    pub method: Method,
    pub url: String,
}

/// One address, or a block whose addresses take turns.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Addresses(Network);

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Start(pub Time);

/// A value that is read from its own JSON.
#[derive(Deserialize)]
#[serde(try_from = "Value", bound = "Self: TryFrom<Value, Error = String>")]
pub struct Object<T>(pub T);

impl Default for Origin {
    fn default() -> Self {
        Self { status: 200, headers: Named::default(), body: None, bytes: None, takes: None }
    }
}

impl Default for Start {
    fn default() -> Self {
        START.to_owned().try_into().unwrap_or(Self(Time::ZERO))
    }
}

impl TryFrom<String> for Start {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let instant = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
        let millis = instant.ok().map(jiff::Timestamp::as_millisecond).filter(|&millis| millis > 0);
        let millis = millis.ok_or("give a time such as 2027-01-31T23:59:00Z, or a date")?;
        Ok(Self(Time::ZERO + Span::millis(millis as f64)))
    }
}

impl From<Value> for Text {
    fn from(value: Value) -> Self {
        Self(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }
}

impl TryFrom<String> for Line {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (method, url) = text.trim().split_once(char::is_whitespace).unwrap_or(("GET", &text));
        if !url.contains('/') || method.contains('/') {
            return Err("write a request as `POST /login`, or with a whole URL".to_owned());
        }
        Ok(Self { method: method.parse()?, url: url.trim().to_owned() })
    }
}

impl TryFrom<String> for Addresses {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match rltbe_rules::parse_address(&text) {
            Some(address) => Ok(Self(Network(address.into()))),
            None => text.parse().map(Self),
        }
    }
}

impl Addresses {
    /// A whole IPv6 /64 is one client, so a wider block gives each turn its own.
    pub fn in_turn(self, turn: u32) -> IpAddr {
        let Self(Network(block)) = self;
        match (block.network(), block.hostmask()) {
            (IpAddr::V4(first), IpAddr::V4(mask)) => {
                Ipv4Addr::from_bits(first.to_bits() | turn & mask.to_bits()).into()
            }
            (IpAddr::V6(first), IpAddr::V6(mask)) => {
                let offset = u128::from(turn) << if block.prefix_len() < 64 { 64 } else { 0 };
                Ipv6Addr::from_bits(first.to_bits() | offset & mask.to_bits()).into()
            }
            (first, _) => first,
        }
    }
}

fn status(value: &Value) -> Option<u16> {
    Text::from(value.clone()).0.parse().ok().filter(|status| (100..600).contains(status))
}

impl TryFrom<Value> for Outcome {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_str() {
            Some("allowed") => Ok(Self::Allowed),
            Some("refused") => Ok(Self::Refused),
            Some("over") => Ok(Self::Over),
            _ => status(&value)
                .map(Self::Status)
                .ok_or("expect `allowed`, `refused`, `over` or a status"),
        }
    }
}

impl TryFrom<Value> for Object<Origin> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Ok(Self(match status(&value) {
            Some(status) => Origin { status, ..Origin::default() },
            None if value.is_object() => {
                from_json(&value.to_string()).map_err(|it| it.to_string())?
            }
            None => return Err("give a status, or { status, headers, body }".to_owned()),
        }))
    }
}

/// A duration that may be zero.
impl TryFrom<Value> for Object<Span> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let Text(text) = value.into();
        match text.trim_end_matches(char::is_alphabetic).trim() {
            "0" => Ok(Self(Span::ZERO)),
            _ => text.parse().map(|Duration(span)| Self(span)),
        }
    }
}

impl TryFrom<Value> for Object<Customer> {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        Ok(Self(Customer::from_json(&Text::from(value).0)?))
    }
}

impl Step {
    pub fn times(&self) -> u32 {
        self.times.or(self.each.as_ref().map(|values| values.len() as u32)).unwrap_or(1)
    }

    fn expects(&self) -> bool {
        self.expect.is_some()
            || self.allowed.is_some()
            || self.by.is_some()
            || self.remaining.is_some()
            || self.retry_after.is_some()
            || self.delay.is_some()
    }

    /// The field at fault, and why.
    fn mistake(&self, rules: &Rules) -> Option<(&'static str, String)> {
        let unknown = |name: &String| {
            let is_known = rules.all().any(|rule| *rule.name == **name);
            (!is_known).then(|| format!("there is no rule named `{name}`"))
        };
        let left = match &self.remaining {
            Some(Remaining::ByRule(left)) if left.is_empty() => Some("name a rule".to_owned()),
            Some(Remaining::ByRule(left)) => left.keys().find_map(unknown),
            _ => None,
        };
        let lacks_request = self.request.is_none()
            && (self.wait.is_none() || self.expects() || self.times.is_some());
        let found = [
            ("request", lacks_request.then(|| "this step needs a `request`".to_owned())),
            ("times", (self.times == Some(0)).then(|| "give 1 or more".to_owned())),
            (
                "each",
                self.each.as_ref().filter(|it| it.is_empty()).map(|_| "give a value".to_owned()),
            ),
            ("allowed", self.allowed.and(self.expect).map(|_| "give this or `expect`".to_owned())),
            (
                "turnstile",
                self.turnstile
                    .filter(|_| rules.turnstile.is_none())
                    .map(|_| "the rules have no `turnstile`".to_owned()),
            ),
            ("by", self.by.as_ref().and_then(unknown)),
            ("remaining", left),
        ];
        found.into_iter().find_map(|(field, why)| Some((field, why?)))
    }
}

/// The cases of a file's JSON, if they all make sense under `rules`.
pub fn read(json: &str, rules: &Rules) -> Result<Vec<Case>, Error> {
    let cases = from_json::<Option<Vec<Case>>>(json)?.unwrap_or_default();
    let fault = |path: Vec<PathStep>, why: &str| Err(Error::new(path, why));
    if cases.is_empty() {
        return fault(steps![], "the file has no cases");
    }
    let mut requests = 0;
    for (case_at, case) in cases.iter().enumerate() {
        for (at, step) in case.steps.iter().enumerate() {
            if let Some((field, why)) = step.mistake(rules) {
                return fault(steps![case_at, "steps", at, field], &why);
            }
            requests += u64::from(step.times()) * (1 + step.then.len() as u64);
            if requests > MOST_REQUESTS {
                let why = "a file may send at most 10,000,000 requests";
                return fault(steps![case_at, "steps", at, "times"], why);
            }
        }
        if !case.steps.iter().any(Step::expects) {
            return fault(steps![case_at], "this case expects nothing, so it could never fail");
        }
    }
    Ok(cases)
}
