//! Formats whose fields are known by their places in a line.

use super::named::Row;
use super::{Parser, push, split_request};
use crate::replay::line::{HOST, Skip, Stamp};

/// How the lines of an Application Load Balancer start.
pub const ALB_TYPES: [&str; 6] = ["http 2", "https 2", "h2 2", "grpcs 2", "ws 2", "wss 2"];

/// Splits at the first quote that no backslash escapes and that `ends` accepts the rest after.
fn quoted(text: &str, ends: impl Fn(&str) -> bool) -> Option<(&str, &str)> {
    let mut splits = memchr::memchr_iter(b'"', text.as_bytes())
        .filter_map(|at| text.get(..at).zip(text.get(at + 1..)));
    splits.find(|(inside, rest)| {
        (inside.len() - inside.trim_end_matches('\\').len()) % 2 == 0 && ends(rest)
    })
}

/// The first words of a line, where what is in quotes is one word. Those that it lacks are empty.
fn words<const COUNT: usize>(mut line: &str) -> [&str; COUNT] {
    std::array::from_fn(|_| {
        let ends = |rest: &str| rest.is_empty() || rest.starts_with(' ');
        let in_quotes = line.strip_prefix('"').and_then(|rest| quoted(rest, ends));
        let (word, rest) = in_quotes.or(line.split_once(' ')).unwrap_or((line, ""));
        line = rest.trim_start();
        word
    })
}

/// Whatever collected the log, such as syslog or Docker Compose, may have put words of its own first. They
/// end in a colon or a bar.
fn without_prefix(who: &str) -> &str {
    let rest = who
        .rsplit_once("| ")
        .or_else(|| who.rsplit_once(": ").filter(|(first, _)| !first.ends_with(':')));
    rest.map(|(_, rest)| rest).filter(|rest| rest.split(' ').nth(2).is_some()).unwrap_or(who)
}

impl Parser {
    /// `[vhost:port] client ident user [time] "request" status bytes ["referer" "agent" ["forwarded"]]`
    pub(super) fn common(&mut self, line: &str) -> Result<Stamp, Skip> {
        let (who, rest) = line.split_once(" [").ok_or(Skip::Unrecognised)?;
        let (time, rest) = rest.split_once("] \"").ok_or(Skip::Unrecognised)?;
        let has_status = |rest: &str| matches!(rest.as_bytes(), [b' ', b'0'..=b'9' | b'-', ..]);
        let (request, rest) = quoted(rest, has_status).ok_or(Skip::Unrecognised)?;
        let mut words = without_prefix(who).split(' ');
        let first = words.next().unwrap_or_default();
        let second = words.next().unwrap_or("-");
        // Some formats start with a list of forwarded addresses.
        let has_host = !first.ends_with(',') && second != "-" && words.count() >= 2;
        self.client(if has_host { second } else { first });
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

    /// A line's own time is that of the response, and a later field has that of the request.
    pub(super) fn alb(&mut self, line: &str) -> Result<Stamp, Skip> {
        let [_, answered, _, client, _, _, _, _, status, _, _, bytes, request, agent, .., received] =
            words::<22>(line);
        self.client(client.rsplit_once(':').ok_or(Skip::Unrecognised)?.0);
        push(&mut self.fields, "user-agent", agent);
        let time = if matches!(received, "" | "-") { answered } else { received };
        self.finish(time, split_request(request), status, bytes)
    }

    /// Envoy's default format, or Istio's, which has three more fields in the middle and more at the end.
    pub(super) fn envoy(&mut self, line: &str) -> Result<Stamp, Skip> {
        let [time, request, status, _, rest @ ..] = words::<20>(line);
        let (bytes, forwarded, agent, host, peer) = match rest {
            [.., ""] => {
                let [_, bytes, _, _, forwarded, agent, _, host, ..] = rest;
                (bytes, forwarded, agent, host, None)
            }
            [_, _, _, _, bytes, _, _, forwarded, agent, _, host, .., peer] => {
                (bytes, forwarded, agent, host, Some(peer))
            }
        };
        self.last_hop(peer.unwrap_or(forwarded));
        push(&mut self.fields, HOST, host);
        push(&mut self.fields, "user-agent", agent);
        if peer.is_some() || forwarded.contains(',') {
            push(&mut self.fields, "x-forwarded-for", forwarded);
        }
        self.finish(time.trim_matches(['[', ']']), split_request(request), status, bytes)
    }

    pub(super) fn cloudfront(&mut self, line: &str) -> Result<Stamp, Skip> {
        let columns = std::mem::take(&mut self.columns);
        let mut row = Row::default();
        for (name, value) in columns.iter().zip(line.split('\t')) {
            self.take(&mut row, name, value.into());
        }
        self.columns = columns;
        self.finish_row(row)
    }
}
