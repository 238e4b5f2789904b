//! One line of an access log, in any of the formats.

use crate::CLOUDFLARE;
use rltbe_rules::value::Named;
use rltbe_rules::{Fault, Geo, OWN_ROUTES, Request, Secret, Target, parse_address};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::fmt::Write;

/// Fields that are not headers have names that no header can have.
pub const HOST: &str = ":host";
pub const HOST_NAME: &str = ":client-name";
pub const ADDRESS: &str = CLOUDFLARE.address;

pub fn geo_field(part: Geo) -> &'static str {
    match part {
        Geo::Country => ":country",
        Geo::Continent => ":continent",
        Geo::Asn => ":asn",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Unrecognised,
    NoTime,
    NoRequest,
    TooLong,
    BareReturn,
    OutOfOrder,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub millis: i64,
    pub has_fraction: bool,
    pub has_query: bool,
    pub status: Option<u16>,
    pub bytes: Option<u64>,
}

/// A logged request. `text` is its method, its URL, and then names and values in turn, each ended by
/// a NUL: millions wait to be put in order, and this way they need no allocation each.
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    method: &'a str,
    url: &'a str,
    fields: &'a str,
}

fn next_field<'a>(text: &mut &'a str) -> Option<&'a str> {
    let (field, rest) = text.split_at_checked(memchr::memchr(0, text.as_bytes())?)?;
    *text = rest.get(1..)?;
    Some(field)
}

impl<'a> Logged<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let mut next = || next_field(&mut text).unwrap_or_default();
        Self { method: next(), url: next(), fields: text }
    }

    pub fn is_for_own_route(&self) -> bool {
        Target::of(self.url).path.starts_with(OWN_ROUTES)
    }

    /// `Some("")` if the format has the field and this request did not.
    pub fn field(&self, name: &str) -> Option<&'a str> {
        let mut rest = self.fields;
        std::iter::from_fn(|| next_field(&mut rest).zip(next_field(&mut rest)))
            .find_map(|(known, value)| (known == name).then_some(value))
    }
}

impl Request for Logged<'_> {
    fn method(&self) -> &str {
        self.method
    }

    fn target(&self) -> Target<'_> {
        let target = Target::of(self.url);
        Target { authority: self.header(HOST).unwrap_or(target.authority), ..target }
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.field(name).filter(|value| !value.is_empty())
    }

    fn peer(&self) -> Option<std::net::IpAddr> {
        CLOUDFLARE.read(self)
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        Ok(self.header(geo_field(part)))
    }
}

#[derive(Default)]
pub struct Parser {
    /// The last line's request, as [`Logged`] reads it.
    pub text: String,
    fields: String,
    /// Neighbouring lines mostly have the same time.
    last_time: (String, Option<(i64, bool)>),
}

fn push(text: &mut String, name: &str, value: &str) {
    let value = value.get(..memchr::memchr(0, value.as_bytes()).unwrap_or(value.len()));
    let value = value.filter(|&value| value != "-").unwrap_or_default();
    text.extend([name, "\0", value, "\0"]);
}

/// Splits at the first quote that no backslash escapes and that `ends` accepts the rest after.
fn quoted(text: &str, ends: impl Fn(&str) -> bool) -> Option<(&str, &str)> {
    let mut splits = memchr::memchr_iter(b'"', text.as_bytes())
        .filter_map(|at| text.get(..at).zip(text.get(at + 1..)));
    splits.find(|(inside, rest)| {
        (inside.len() - inside.trim_end_matches('\\').len()) % 2 == 0 && ends(rest)
    })
}

/// Old clients sent no protocol, and some send spaces in the path.
fn split_request(line: &str) -> Option<(&str, &str)> {
    let (method, rest) = line.split_once(' ')?;
    Some((
        method,
        rest.rsplit_once(' ')
            .filter(|(_, protocol)| protocol.starts_with("HTTP/"))
            .map_or(rest, |(url, _)| url),
    ))
}

fn parse_time(text: &str) -> Option<(i64, bool)> {
    let instant = if let Ok(number) = text.parse::<f64>() {
        // Seconds, milliseconds, microseconds or nanoseconds: whichever gives a time before the year 5000.
        let millis = [1e3, 1.0, 1e-3, 1e-6]
            .into_iter()
            .map(|scale| number * scale)
            .find(|&millis| millis < 1e14)?;
        return (number > 0.0)
            .then_some((millis.round() as i64, text.contains('.') || number >= 1e11));
    } else if text.contains('/') {
        jiff::Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", text).ok()?
    } else {
        text.parse().or_else(|_| format!("{text}Z").parse()).ok()?
    };
    Some((instant.as_millisecond(), text.contains('.'))).filter(|(millis, _)| *millis >= 0)
}

impl Parser {
    pub fn parse(&mut self, line: &str) -> Result<Stamp, Skip> {
        self.fields.clear();
        if memchr::memchr(b'\r', line.as_bytes()).is_some() {
            return Err(Skip::BareReturn);
        }
        if line.starts_with('{') { self.json(line) } else { self.common(line) }
    }

    fn finish(
        &mut self,
        time: &str,
        request: Option<(&str, &str)>,
        status: &str,
        bytes: &str,
    ) -> Result<Stamp, Skip> {
        if self.last_time.0 != time {
            time.clone_into(&mut self.last_time.0);
            self.last_time.1 = parse_time(time);
        }
        let (millis, has_fraction) = self.last_time.1.ok_or(Skip::NoTime)?;
        let is_method = |method: &str| {
            !method.is_empty() && method.bytes().all(|b| b.is_ascii_alphabetic() || b == b'-')
        };
        let (method, url) = request
            .filter(|(method, url)| is_method(method) && !url.is_empty())
            .ok_or(Skip::NoRequest)?;
        self.text.clear();
        push(&mut self.text, method, url);
        self.text.push_str(&self.fields);
        Ok(Stamp {
            millis,
            has_fraction,
            has_query: true,
            status: status.parse().ok(),
            bytes: if bytes == "-" { Some(0) } else { bytes.parse().ok() },
        })
    }

    /// A host name gets a private IPv6 network of its own, so that it is one client.
    fn client(&mut self, client: &str) {
        if matches!(client, "" | "-") || parse_address(client).is_some() {
            return push(&mut self.fields, ADDRESS, client);
        }
        let network =
            Secret::new(&[]).hash(0, client.to_ascii_lowercase().as_bytes()) >> 8 | 0xfd << 56;
        let _ = write!(
            self.fields,
            "{ADDRESS}\0{}\0",
            std::net::Ipv6Addr::from_bits(u128::from(network) << 64)
        );
        push(&mut self.fields, HOST_NAME, client);
    }

    /// `[vhost:port] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded"]]`
    fn common(&mut self, line: &str) -> Result<Stamp, Skip> {
        let (who, rest) = line.split_once(" [").ok_or(Skip::Unrecognised)?;
        let (time, rest) = rest.split_once("] \"").ok_or(Skip::Unrecognised)?;
        let has_status = |rest: &str| matches!(rest.as_bytes(), [b' ', b'0'..=b'9' | b'-', ..]);
        let (request, rest) = quoted(rest, has_status).ok_or(Skip::Unrecognised)?;
        let mut words = who.split(' ');
        let (first, second) = (words.next().unwrap_or_default(), words.next().unwrap_or("-"));
        // Some formats start with the list of forwarded addresses, of which the first is the client.
        let has_host = !first.ends_with(',') && second != "-" && words.count() >= 2;
        self.client(if has_host { second } else { first.trim_end_matches(',') });
        if has_host {
            push(&mut self.fields, HOST, first);
        }
        let mut words = rest.splitn(4, ' ').skip(1);
        let (status, bytes) = words.next().zip(words.next()).ok_or(Skip::Unrecognised)?;
        let mut rest = words.next().unwrap_or_default();
        for name in ["referer", "user-agent", "x-forwarded-for"] {
            let Some((value, after)) =
                rest.trim_start().strip_prefix('"').and_then(|rest| quoted(rest, |_| true))
            else {
                break;
            };
            push(&mut self.fields, name, value);
            rest = after;
        }
        self.finish(time, split_request(request), status, bytes)
    }

    /// Fields go by the names of nginx's variables, or of Logpush's http_requests dataset.
    fn json(&mut self, line: &str) -> Result<Stamp, Skip> {
        let Named::<&RawValue, &RawValue>(entries) =
            serde_json::from_str(line).map_err(|_| Skip::Unrecognised)?;
        let [
            mut time,
            mut precise_time,
            mut request,
            mut method,
            mut url,
            mut path,
            mut query,
            mut status,
            mut bytes,
        ] = [const { Cow::Borrowed("") }; 9];
        for (name, raw) in entries {
            let (name, value) = (unquoted(name.get()), text_of(raw));
            match name {
                "time_iso8601" | "time_local" | "time" | "timestamp" | "@timestamp" => time = value,
                "msec" | "EdgeStartTimestamp" => precise_time = value,
                "request" => request = value,
                "request_method" | "method" | "ClientRequestMethod" => method = value,
                "request_uri" | "ClientRequestURI" => url = value,
                "uri" | "path" | "url" | "ClientRequestPath" => path = value,
                "args" | "query_string" => query = value,
                "status" | "EdgeResponseStatus" => status = value,
                "body_bytes_sent" | "EdgeResponseBodyBytes" => bytes = value,
                "bytes_sent" | "bytes" | "EdgeResponseBytes" if bytes.is_empty() => bytes = value,
                "remote_addr" | "remote_ip" | "client_ip" | "ip" | "ClientIP" => {
                    self.client(&value)
                }
                "host" | "http_host" | "ClientRequestHost" => push(&mut self.fields, HOST, &value),
                "ClientCountry" | "geoip_country_code" | "http_cf_ipcountry" => {
                    push(&mut self.fields, geo_field(Geo::Country), &value.to_ascii_uppercase())
                }
                "ClientASN" => push(&mut self.fields, geo_field(Geo::Asn), &value),
                "ClientRequestUserAgent" | "user_agent" => {
                    push(&mut self.fields, "user-agent", &value)
                }
                "ClientRequestReferer" => push(&mut self.fields, "referer", &value),
                // Behind Cloudflare, remote_addr is Cloudflare's, so this goes first.
                "http_cf_connecting_ip" if parse_address(&value).is_some() => {
                    self.fields.insert_str(0, &format!("{ADDRESS}\0{value}\0"))
                }
                "http_cf_connecting_ip" => {}
                "RequestHeaders" => {
                    let Named::<String, &RawValue>(headers) =
                        serde_json::from_str(raw.get()).unwrap_or_default();
                    headers.iter().for_each(|(name, value)| {
                        push(
                            &mut self.fields,
                            &name.to_ascii_lowercase().replace('\0', ""),
                            &text_of(value),
                        )
                    });
                }
                _ => name
                    .strip_prefix("http_")
                    .into_iter()
                    .for_each(|header| push(&mut self.fields, &header.replace('_', "-"), &value)),
            }
        }
        let has_query =
            path.contains('?') || [&request, &url, &query].iter().any(|text| !text.is_empty());
        if url.is_empty() {
            url = if matches!(&*query, "" | "-") { path } else { format!("{path}?{query}").into() };
        }
        let request = split_request(&request).or(Some((&method, &url)));
        let time = if precise_time.is_empty() { &time } else { &precise_time };
        Ok(Stamp { has_query, ..self.finish(time, request, &status, &bytes)? })
    }
}

fn unquoted(text: &str) -> &str {
    text.strip_prefix('"').and_then(|text| text.strip_suffix('"')).unwrap_or(text)
}

fn text_of(value: &RawValue) -> Cow<'_, str> {
    match value.get() {
        "null" => "".into(),
        escaped
            if escaped.starts_with('"') && memchr::memchr(b'\\', escaped.as_bytes()).is_some() =>
        {
            serde_json::from_str::<String>(escaped).unwrap_or_default().into()
        }
        plain => unquoted(plain).into(),
    }
}
