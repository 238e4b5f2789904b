//! The formats of access logs. Each line is recognised by itself, so one run can read several.

mod json;
mod named;
mod text;

use super::line::{ADDRESS, HOST, HOST_NAME, Skip, Stamp};
use rltbe_rules::{Secret, Target, parse_address};
use std::fmt::Write;

pub const KNOWN: &str = "common and combined (Apache, nginx), AWS ALB, CloudFront, Envoy and Istio, \
    and JSON from nginx, Cloudflare Logpush, wrangler tail, Caddy, Traefik, Envoy and CloudFront";

#[derive(Default)]
pub struct Parser {
    /// The last line's request, as [`Logged`](super::line::Logged) reads it.
    pub text: String,
    fields: String,
    /// Neighbouring lines mostly have the same time.
    last_time: (String, Option<(i64, bool)>),
    /// What a CloudFront log's `#Fields` line named.
    columns: Vec<String>,
}

fn push(text: &mut String, name: &str, value: &str) {
    let value = value.get(..memchr::memchr(0, value.as_bytes()).unwrap_or(value.len()));
    let value = value.filter(|&value| value != "-").unwrap_or_default();
    text.extend([name, "\0", value, "\0"]);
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

/// A container's runtime starts each line with a time, and may add the stream and whether the line is whole:
/// `2026-01-05T02:00:00.1Z stdout F `.
fn without_stamp(line: &str) -> &str {
    if !matches!(line.as_bytes(), [b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]) {
        return line;
    }
    let rest = line.split_once(' ').map_or(line, |(_, rest)| rest);
    let tags = ["stdout F ", "stderr F ", "stdout P ", "stderr P "];
    tags.iter().find_map(|tag| rest.strip_prefix(tag)).unwrap_or(rest)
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
    /// Takes a line that describes the log and records no request. False if it is not one.
    pub fn heading(&mut self, line: &str) -> bool {
        if let Some(names) = line.strip_prefix("#Fields:") {
            self.columns = names.split_whitespace().map(str::to_owned).collect();
        }
        line.starts_with("#Fields:") || line.starts_with("#Version:")
    }

    pub fn parse(&mut self, line: &str) -> Result<Stamp, Skip> {
        self.fields.clear();
        let line = without_stamp(line);
        match line.as_bytes() {
            [b'{', ..] => self.json(line),
            bytes if memchr::memchr(b'\r', bytes).is_some() => Err(Skip::BareReturn),
            [b'[', b'0'..=b'9', _, _, _, b'-', ..] => self.envoy(line),
            _ if !self.columns.is_empty() && line.contains('\t') => self.cloudfront(line),
            _ if text::ALB_TYPES.iter().any(|kind| line.starts_with(kind)) => self.alb(line),
            _ => self.common(line),
        }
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
        if !url.starts_with('/') {
            push(&mut self.text, HOST, Target::of(url).authority);
        }
        Ok(Stamp {
            millis,
            has_fraction,
            has_query: true,
            status: status.parse().ok(),
            bytes: if bytes == "-" { Some(0) } else { bytes.parse().ok() },
        })
    }

    /// Of a list of forwarded addresses, the first is the client. A host name gets a private IPv6
    /// network of its own, so that it is one client.
    fn client(&mut self, client: &str) {
        let client = client.split(',').next().unwrap_or_default();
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

    /// A proxy that logs no peer has appended it to the forwarded addresses.
    fn last_hop(&mut self, forwarded: &str) {
        let peer = forwarded.rsplit(',').next().unwrap_or_default().trim();
        if parse_address(peer).is_some() {
            push(&mut self.fields, ADDRESS, peer);
        }
    }
}
