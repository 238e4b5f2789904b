//! What each maker calls the fields of a request.

use super::{Parser, push, split_request};
use crate::replay::line::{ADDRESS, HOST, Skip, Stamp, geo_field};
use percent_encoding::percent_decode_str;
use rltbe_rules::{Geo, parse_address};
use std::borrow::Cow;

/// The fields that mean something only together.
#[derive(Default)]
pub struct Row<'a> {
    date: Cow<'a, str>,
    time: Cow<'a, str>,
    /// Finer than `time`, or taken when the request began.
    better_time: Cow<'a, str>,
    request: Cow<'a, str>,
    method: Cow<'a, str>,
    url: Cow<'a, str>,
    path: Cow<'a, str>,
    query: Cow<'a, str>,
    status: Cow<'a, str>,
    bytes: Cow<'a, str>,
    forwarded: Cow<'a, str>,
    is_subrequest: bool,
}

/// CloudFront escapes each value once more than it was sent.
fn unescaped(value: &str) -> Cow<'static, str> {
    percent_decode_str(value).decode_utf8_lossy().into_owned().into()
}

impl Parser {
    /// Makes an address come before any other that the line has.
    fn prefer(&mut self, address: &str) {
        self.fields.insert_str(0, &[ADDRESS, "\0", address, "\0"].concat());
    }

    /// Some logs hide credentials. Such a header counts as not recorded, or all would be one client.
    pub(super) fn header(&mut self, name: &str, value: &str) {
        match name {
            _ if value == "REDACTED" || name.contains('\0') => {}
            // Behind Cloudflare, the peer is Cloudflare.
            ADDRESS if parse_address(value).is_some() => self.prefer(value),
            ADDRESS => {}
            "host" => push(&mut self.fields, HOST, value),
            "cf-ipcountry" => self.place(Geo::Country, value),
            _ => push(&mut self.fields, name, value),
        }
    }

    fn place(&mut self, part: Geo, value: &str) {
        push(&mut self.fields, geo_field(part), &value.to_ascii_uppercase());
    }

    pub(super) fn take<'a>(&mut self, row: &mut Row<'a>, name: &str, value: Cow<'a, str>) {
        match name {
            "date" => row.date = value,
            "time_iso8601" | "time_local" | "time" | "timestamp" | "@timestamp" | "ts" => {
                row.time = value
            }
            "msec" | "EdgeStartTimestamp" | "eventTimestamp" | "StartUTC" | "start_time"
            | "timestamp(ms)" => row.better_time = value,
            "request" => row.request = value,
            "request_method" | "method" | "ClientRequestMethod" | "RequestMethod" | "cs-method" => {
                row.method = value
            }
            "request_uri" | "ClientRequestURI" | "RequestPath" | "x-envoy-origin-path" => {
                row.url = value
            }
            "uri" | "path" | "url" | "ClientRequestPath" => row.path = value,
            "args" | "query_string" => row.query = value,
            "cs-uri-stem" => row.path = unescaped(&value),
            "cs-uri-query" => row.query = unescaped(&value),
            "status" | "EdgeResponseStatus" | "DownstreamStatus" | "response_code"
            | "sc-status" => row.status = value,
            "body_bytes_sent" | "EdgeResponseBodyBytes" | "DownstreamContentSize" | "size" => {
                row.bytes = value
            }
            "bytes_sent" | "bytes" | "EdgeResponseBytes" | "sc-bytes" if row.bytes.is_empty() => {
                row.bytes = value
            }
            "WorkerSubrequest" => row.is_subrequest |= value == "true",
            "executionModel" => row.is_subrequest |= value == "durableObject",

            "remote_addr"
            | "remote_ip"
            | "ip"
            | "ClientIP"
            | "ClientHost"
            | "c-ip"
            | "downstream_remote_address" => self.client(&value),
            // Caddy has read this past its trusted proxies.
            "client_ip" if parse_address(&value).is_some() => self.prefer(&value),
            "client_ip" => self.client(&value),
            "host" | "ClientRequestHost" | "RequestHost" | "authority" | ":authority"
            | "x-host-header" => push(&mut self.fields, HOST, &value),
            "ClientCountry" | "geoip_country_code" | "c-country" | "country" => {
                self.place(Geo::Country, &value)
            }
            "continent" => self.place(Geo::Continent, &value),
            "ClientASN" | "asn" => self.place(Geo::Asn, &value),
            "ClientRequestUserAgent" | "user_agent" | "user-agent" => {
                self.header("user-agent", &value)
            }
            "ClientRequestReferer" => self.header("referer", &value),
            "cs(User-Agent)" => self.header("user-agent", &unescaped(&value)),
            "cs(Referer)" => self.header("referer", &unescaped(&value)),
            "cs(Cookie)" => self.header("cookie", &unescaped(&value)),
            "x-forwarded-for" | "x_forwarded_for" => row.forwarded = unescaped(&value),
            _ => {
                // Traefik's headers are written as they were sent, and nginx's in lower case.
                let of_traefik = name
                    .strip_prefix("request_")
                    .filter(|name| name.starts_with(|first: char| first.is_ascii_uppercase()));
                if let Some(header) = of_traefik {
                    self.header(&header.to_ascii_lowercase(), &value);
                } else if let Some(header) = name.strip_prefix("http_") {
                    self.header(&header.replace('_', "-"), &value);
                }
            }
        }
    }

    pub(super) fn finish_row(&mut self, row: Row) -> Result<Stamp, Skip> {
        let Row { date, time, better_time, request, method, mut url, path, query, .. } = row;
        if row.is_subrequest {
            return Err(Skip::Subrequest);
        }
        if !row.forwarded.is_empty() {
            self.header("x-forwarded-for", &row.forwarded);
            self.last_hop(&row.forwarded);
        }
        let has_query =
            path.contains('?') || [&request, &url, &query].iter().any(|text| !text.is_empty());
        if url.is_empty() {
            url = if matches!(&*query, "" | "-") { path } else { format!("{path}?{query}").into() };
        }
        let time = match (better_time.is_empty(), date.is_empty() || time.len() > 12) {
            (false, _) => better_time,
            (true, true) => time,
            (true, false) => format!("{date}T{time}").into(),
        };
        if time.is_empty() && url.is_empty() && request.is_empty() {
            return Err(Skip::Unrecognised);
        }
        let request = split_request(&request).or(Some((&method, &url)));
        Ok(Stamp { has_query, ..self.finish(&time, request, &row.status, &row.bytes)? })
    }
}
