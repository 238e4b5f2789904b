//! Keys: what tells one client from another, as it is read from a request.

use crate::authorization::{basic_user, usual_spelling};
use crate::file::{Missing, Rule};
use crate::request::folded;
use crate::secret::{KeyBytes, Secret};
use crate::value::PathForm;
use crate::{Absent, BodyField, ClientId, Facts, Fault, KeyPart, Match, Readings, Request, RuleId};
use ipnet::IpNet;
use std::{borrow::Cow, fmt, net::IpAddr};

/// Whether a request has all the parts of a rule's key, and if not, what `missing` made of that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keyed {
    Whole,
    ByAddress,
    Skipped,
}

/// The value of one part. The kinds hash differently, so text never collides with an address.
#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Text(Cow<'a, str>),
    /// `None` is the one bucket for requests with no readable address.
    Network(Option<IpNet>),
    /// In place of an address: the zone whose Worker sent the request.
    Zone(Cow<'a, str>),
}

/// What a zone's name starts with where it is shown, or named in place of an address.
pub(crate) const ZONE: &str = "worker:";

impl<'a> Value<'a> {
    /// The client's address, cut to so many bits.
    #[inline]
    pub(crate) fn address(facts: &Facts<'a>, v4: u8, v6: u8) -> Self {
        match facts.zone() {
            Some(zone) => Self::Zone(zone.into()),
            None => Self::Network(network(facts.address(), v4, v6)),
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Network(Some(one)) if one.prefix_len() == one.max_prefix_len() => {
                one.addr().fmt(f)
            }
            Self::Network(Some(block)) => block.fmt(f),
            Self::Network(None) => f.write_str("(no address)"),
            Self::Zone(zone) => write!(f, "{ZONE}{zone}"),
        }
    }
}

impl KeyPart {
    /// Its value in a request, as a person would write it.
    pub fn text(&self, rule: &Rule, facts: &Facts) -> Result<Option<String>, Fault> {
        Ok(self.read(rule, facts)?.map(|value| value.to_string()))
    }

    /// The refusal of a request that lacks this part, under `reject` or `unauthorized`.
    #[cold]
    pub fn lacking(&self, missing: Missing, request: &Request) -> Fault {
        let absent = match self {
            Self::Customer(_) => request.customer().ok().and_then(Result::err),
            Self::Claim(_) => request.claims().ok().and_then(Result::err),
            _ => None,
        };
        let needs = format!("This request needs {self}.");
        match (absent, missing) {
            (Some(why @ Absent::Unavailable), _) => Fault::Rejected(503, why.sentence().to_owned()),
            (None | Some(Absent::NotGiven), Missing::Reject) => Fault::Rejected(400, needs),
            (Some(why), Missing::Reject) => Fault::Rejected(400, needs + " " + why.sentence()),
            (why, _) => Fault::Rejected(401, why.map_or(needs, |why| why.sentence().to_owned())),
        }
    }

    fn read<'a>(&self, rule: &Rule, facts: &'a Facts) -> Result<Option<Value<'a>>, Fault> {
        let request = facts.request;
        if facts.is_by_name() {
            let given = request.key_for(rule).and_then(|key| key.value_of(self, rule));
            if given.is_some() || !matches!(self, Self::Customer(_)) {
                return Ok(given);
            }
        }
        let text = match self {
            Self::Ip { v4, v6 } => return Ok(Some(Value::address(facts, *v4, *v6))),
            Self::Header(name) => facts.single_header(name)?.map(|it| usual_spelling(name, it)),
            // Browsers do send one name twice, the most specific first, and origins read that one.
            Self::Cookie(name) => facts.cookies(name).next(),
            Self::Query(name) => only(facts.query(name), name)?,
            Self::Body(BodyField { name, spelling }) => {
                only(facts.body()?.field(name, *spelling)?.values(), name)?
            }
            Self::Graphql(path) => facts.argument(path)?.map(Cow::from),
            Self::BasicUser => user_in_basic(facts)?.map(Cow::from),
            Self::Cf(name) => facts.cf_field(name)?.next(),
            Self::Claim(name) => facts.claim(name)?.next(),
            Self::Customer(name) => facts.customer_field(name)?.next(),
            Self::Param(name) => param(rule, facts, name)?,
            Self::Path => Some(path(facts)?.into()),
            Self::Method => Some(request.method().into()),
            Self::Host => Some(facts.host().into()),
            Self::Geo(part) => request.geo(*part)?.map(Cow::from),
            Self::User if request.mount.as_ref().is_some_and(|mount| mount.has_user_failed) => {
                return Err(Fault::Rejected(500, "The user could not be found.".to_owned()));
            }
            Self::User => request.user.as_deref().map(Cow::from),
        };
        Ok(text.filter(|text| !text.is_empty()).map(Value::Text))
    }
}

/// Some origins skip whatever is not base64, so a name that cannot be read here must not count as absent.
fn user_in_basic(facts: &Facts) -> Result<Option<String>, Fault> {
    match facts.single_header("authorization")?.and_then(basic_user) {
        None => Ok(None),
        Some(Some(user)) => Ok(Some(folded(user.trim()).collect())),
        Some(None) => Err(Fault::Rejected(400, "The Basic credential cannot be read.".to_owned())),
    }
}

/// A parameter may hold an escaped path, as in `/login;next=%2Fhome`, but may not lead elsewhere.
fn path<'a>(facts: &'a Facts) -> Result<&'a str, Fault> {
    let (path, other) = facts.normal_paths();
    if other.is_some_and(|other| !other.starts_with(path)) {
        return Err(Fault::Rejected(400, "The path can be read in two different ways.".to_owned()));
    }
    Ok(facts.stem(path).unwrap_or(path))
}

/// The segment that `:name` stands for. Origins differ on whether they resolve `a/..%2Fb`, so a
/// request may not be about one value as it was sent and another once it is normalised.
fn param<'a>(rule: &Rule, facts: &'a Facts, name: &str) -> Result<Option<Cow<'a, str>>, Fault> {
    let value_in = |path: &'a str, form| {
        let at = rule.when.find_path(&|pattern| {
            let has_ending = || facts.ignores_endings() && pattern.matches_with_ending(path, form);
            pattern.position_of(name, form).filter(|_| pattern.matches(path, form) || has_ending())
        })?;
        path.split('/').nth(at + 1)
    };
    let form = facts.form();
    let (path, other) = facts.normal_paths();
    let in_stem = |path| value_in(facts.stem(path)?, form);
    let normal = value_in(path, form);
    let raw = value_in(facts.raw_path(), PathForm::Raw);
    let sent = raw.filter(|_| raw != normal).map(|segment| facts.respell(segment));
    let first = in_stem(path).or(normal);
    let second = other.and_then(|other| in_stem(other).or_else(|| value_in(other, form)));
    if normal.is_some() && sent.as_ref().is_some_and(|sent| sent.split('/').next() != normal)
        || first.zip(second).is_some_and(|(first, second)| first != second)
    {
        let why = format!("The path can be read with two different values for `:{name}`.");
        return Err(Fault::Rejected(400, why));
    }
    Ok(first.or(second).map(Cow::from).or(sent.map(Cow::from)))
}

#[inline]
pub(crate) fn network(address: Option<IpAddr>, v4: u8, v6: u8) -> Option<IpNet> {
    Some(match address? {
        IpAddr::V4(address) if v4 == 32 => IpNet::V4(address.into()),
        address => IpNet::new(address, if address.is_ipv4() { v4 } else { v6 }).ok()?.trunc(),
    })
}

/// Origins differ on which of two values they read, so a request may not offer the choice.
fn only<'a>(
    mut values: impl Iterator<Item = Cow<'a, str>>,
    name: &str,
) -> Result<Option<Cow<'a, str>>, Fault> {
    let first = values.next();
    if values.any(|other| Some(other) != first) {
        return Err(Fault::Rejected(
            400,
            format!("`{name}` is given more than once, with different values."),
        ));
    }
    Ok(first)
}

impl Rule {
    /// Whether its `match` holds. That of a rule which is asked about by name is not asked.
    #[inline]
    pub fn applies(&self, facts: &Facts) -> Result<bool, Fault> {
        if facts.is_by_name() {
            return Ok(true);
        }
        if !facts.lacks_address() {
            return self.when.holds(facts, Readings::Any);
        }
        let name_address =
            |list: &[Match]| list.iter().any(|it| it.mentions(&|it| it.ip.is_some()));
        // An address could have turned these answers the other way.
        match self.when.first_miss(facts, Readings::Any)? {
            Some("ip") => self.applies_without_address(),
            Some("any") if name_address(self.when.alternatives()) => self.applies_without_address(),
            None if name_address(&self.when.not) => self.applies_without_address(),
            miss => Ok(miss.is_none()),
        }
    }

    #[cold]
    fn applies_without_address(&self) -> Result<bool, Fault> {
        let why = format!("The rule \"{}\" goes by the address here, so give `ip`.", self.name);
        if self.is_strict() { Err(Fault::Rejected(400, why)) } else { Ok(false) }
    }

    /// Gives `each` the value of every part.
    fn read_key(
        &self,
        facts: &Facts,
        each: &mut dyn FnMut(&KeyPart, Value),
    ) -> Result<Keyed, Fault> {
        let mut keyed = Keyed::Whole;
        for part in self.key.iter() {
            let value = match (part.read(self, facts)?, self.missing) {
                (Some(value), _) => value,
                (None, Missing::Ip) => {
                    keyed = Keyed::ByAddress;
                    Value::address(facts, 32, 64)
                }
                (None, Missing::Skip) => return Ok(Keyed::Skipped),
                // Beside a credential, a field that is absent does not make the caller a stranger.
                (None, _) if part.is_public_name() && self.needs_credential() => {
                    return Err(part.lacking(Missing::Reject, facts.request));
                }
                (None, missing) => return Err(part.lacking(missing, facts.request)),
            };
            // Otherwise all the questions that name no address would share one bucket.
            if matches!(value, Value::Network(None)) && facts.lacks_address() {
                return self.applies_without_address().and(Ok(Keyed::Skipped));
            }
            each(part, value);
        }
        Ok(keyed)
    }

    /// Puts the request's key in `bytes`, and says how it was found.
    #[inline]
    pub fn write_key(&self, facts: &Facts, bytes: &mut KeyBytes) -> Result<Keyed, Fault> {
        bytes.clear();
        // The commonest keys are quicker to read here.
        match *self.key {
            [] => {}
            [KeyPart::Ip { v4, v6 }] if facts.address().is_some() => {
                bytes.push(&Value::address(facts, v4, v6));
            }
            [KeyPart::Header(ref name)] => match facts.single_header(name)? {
                None | Some("") => return self.read_key(facts, &mut |_, part| bytes.push(&part)),
                Some(text) => bytes.push(&Value::Text(usual_spelling(name, text))),
            },
            _ => return self.read_key(facts, &mut |_, part| bytes.push(&part)),
        }
        Ok(Keyed::Whole)
    }

    /// A field that its key reads, and that the request's customer lacks.
    pub fn lacking_customer_field(&self, facts: &Facts) -> Option<&KeyPart> {
        facts.request.customer().ok()?.ok()?;
        let mut parts = self.key.iter().filter(|part| matches!(part, KeyPart::Customer(_)));
        parts.find(|part| matches!(part.read(self, facts), Ok(None)))
    }

    /// Who the request's client is under this rule, or `None` if the rule is to be skipped.
    pub fn client(
        &self,
        facts: &Facts,
        secret: Secret,
        rule: RuleId,
    ) -> Result<Option<ClientId>, Fault> {
        let mut bytes = KeyBytes::default();
        let keyed = self.write_key(facts, &mut bytes)?;
        Ok((keyed != Keyed::Skipped).then(|| bytes.client(secret, rule)))
    }

    /// The request's key as a person would write it, or `None` if the rule is to be skipped.
    /// What the client wrote goes through `show`.
    pub fn key_text(
        &self,
        facts: &Facts,
        show: fn(&KeyPart, String) -> String,
    ) -> Result<Option<String>, Fault> {
        let mut parts = Vec::new();
        let keyed = self.read_key(facts, &mut |part, value| {
            parts.push(match value {
                Value::Text(text) => show(part, text.into_owned()),
                network => network.to_string(),
            });
        })?;
        Ok((keyed != Keyed::Skipped)
            .then(|| if parts.is_empty() { "(everyone)".to_owned() } else { parts.join(" ") }))
    }
}
