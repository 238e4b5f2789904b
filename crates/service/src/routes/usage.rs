//! `GET usage`: what each key has used of a quota, for the bill.

use super::overrides::{key_hash, read_hash, wrong};
use super::{Routed, parameter};
use crate::arrival::Arrival;
use crate::host::Pauses;
use crate::link::shard_name;
use crate::reply::JSON;
use crate::{Hosted, Reply, overrides};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rltbe_ledger::SHARDS;
use rltbe_ledger::usage::{Client, Cursor, ListUsage, Periods, Usage};
use rltbe_limiter::answer::{Problem, Timestamp};
use rltbe_limiter::rules::value::{Name, Period, parse_time};
use rltbe_limiter::rules::{Facts, Request, RuleId};
use rltbe_limiter::{Span, Time, Tokens};
use serde_json::{Value, json};
use std::collections::VecDeque;

const MOST_ROWS: u64 = 5000;
const LARGEST_CSV: usize = 12 * 1024 * 1024;
const COLUMNS: &str = "hash,label,used,limit,period_start,period_end,forgiven\r\n";
/// A listing of every client takes so much memory that an isolate makes one at a time. It has this
/// long for each page, in case the runtime drops it, and the others wait for up to twice as long.
const TURN: Span = Span::secs(10.0);

/// Where a listing goes on. It holds the time of the first page, so that all pages are of one period.
#[derive(Clone, Copy)]
struct Place {
    at: Time,
    after: Cursor,
}

impl Place {
    fn read(text: &str) -> Option<Self> {
        let [at, period, end, hash] = *text.split('.').collect::<Vec<_>>() else { return None };
        let time = |text: &str| text.parse::<u64>().ok().map(|it| Time::from_millis(it as f64));
        let period = Period::ALL.into_iter().find(|known| known.name() == period)?;
        let after = Cursor { period, end: time(end)?, hash: read_hash(hash).ok()? };
        Some(Self { at: time(at)?, after })
    }

    fn written(self) -> String {
        let Cursor { period, end, hash } = self.after;
        format!("{}.{}.{}.{}", self.at.as_millis(), period.name(), end.as_millis(), hash)
    }
}

#[derive(Clone, Copy)]
enum Wanted {
    Current,
    Previous,
    Since(Time),
}

#[derive(Clone)]
struct Question {
    name: Name,
    rule: RuleId,
    is_quota: bool,
    periods: Wanted,
    client: Option<Client>,
    rows: Option<u64>,
    place: Option<Place>,
    is_csv: bool,
}

impl Question {
    fn read(on: Hosted, request: &Arrival) -> Result<Self, Problem> {
        let (given, rules) = (|name| parameter(on, request, name), on.rules());
        let name: Option<Name> = given("rule").and_then(|name| name.parse().ok());
        let name = name.ok_or_else(|| wrong("Name a rule, as in usage?rule=monthly."))?;
        let rule = rules.find(&name);
        let periods = match (given("period").as_deref(), given("since")) {
            (None | Some("current"), None) => Wanted::Current,
            (Some("previous"), None) => Wanted::Previous,
            (Some(_), None) => return Err(wrong("`period` is current or previous.")),
            (Some(_), Some(_)) => return Err(wrong("Give `period` or `since`, and not both.")),
            (None, Some(text)) => Wanted::Since(parse_time(text.trim()).ok_or_else(|| {
                wrong("`since` is a date or a time, such as 2027-01-31 or 2027-01-31T12:00:00Z. In a URL, a plus sign is %2B.")
            })?),
        };
        let key: Vec<String> = Facts::new(request, &rules).query("key").map(String::from).collect();
        let client = match (&key[..], given("hash"), given("label"), rule) {
            ([], None, None, _) => None,
            ([], Some(hash), None, _) => Some(Client::Hash(read_hash(&hash)?)),
            ([], None, Some(label), _) => Some(Client::Label(label)),
            (_, None, None, Some(rule)) => Some(Client::Hash(key_hash(on, rule, &key, request)?.0)),
            (_, None, None, None) => {
                return Err(wrong(
                    "No rule of that name is in force. For one that has been removed, give `hash` or `label`.",
                ));
            }
            _ => return Err(wrong("Give one of `key`, `hash` and `label`.")),
        };
        let rows = |text: String| {
            let rows = text.parse().ok().filter(|rows| (1..=MOST_ROWS).contains(rows));
            rows.ok_or_else(|| wrong("`limit` is from 1 to 5000."))
        };
        let place = |text: String| {
            Place::read(&text)
                .ok_or_else(|| wrong("`cursor` must be the `next` of an earlier page."))
        };
        let accepted = request.header("accept").unwrap_or_default().to_ascii_lowercase();
        Ok(Self {
            rule: rules.rule_id(rule.map_or(&name, |rule| rule.id())),
            is_quota: rule.is_some_and(|rule| rule.quota.is_some()),
            name,
            periods,
            client,
            rows: given("limit").map(rows).transpose()?,
            place: given("cursor").map(place).transpose()?,
            is_csv: accepted.contains("text/csv"),
        })
    }

    /// Whether the rule has any row at all, of any client and period.
    async fn has_rows(&self, on: Hosted<'_>, at: Time) -> Result<bool, Problem> {
        let periods = Wanted::Since(Time::ZERO);
        let any = Self { periods, client: None, rows: Some(1), ..self.clone() };
        Ok(!any.page(on, at, None).await?.0.is_empty())
    }

    /// The rows after `after`, and whether there are more.
    async fn page(
        &self,
        on: Hosted<'_>,
        at: Time,
        after: Option<Cursor>,
    ) -> Result<(Vec<Usage>, bool), Problem> {
        let wanted = self.rows.unwrap_or(MOST_ROWS);
        let (shards, most) = match &self.client {
            Some(Client::Hash(hash)) => (vec![rltbe_ledger::shard(hash.own_bucket())], wanted + 1),
            // Keys are spread evenly, so a little more than its share from each shard fills a page.
            _ => (Vec::from_iter(0..SHARDS), wanted / (SHARDS as u64 - 2) + 8),
        };
        let periods = match self.periods {
            Wanted::Current => Periods::Current(at),
            Wanted::Previous => Periods::Previous(at),
            Wanted::Since(time) => Periods::Since(time),
        };
        let message =
            ListUsage { rule: self.rule, periods, client: self.client.clone(), after, most };
        let ask = |shard| on.send(&shard_name(shard), message.clone());
        let mut parts = Vec::new();
        for pending in shards.into_iter().map(ask).collect::<Vec<_>>() {
            let failed =
                |_| Problem::new(503, "The ledger, which holds the usage, did not answer.");
            let rows = pending.await.map_err(failed)?;
            parts.push(Part { has_more: rows.len() as u64 == most, rows: rows.into() });
        }
        Ok(merge(parts, wanted as usize))
    }
}

/// One shard's rows for a page.
struct Part {
    rows: VecDeque<Usage>,
    has_more: bool,
}

/// Up to `wanted` rows in order, and whether there are more. A part that runs out early ends the page.
fn merge(mut parts: Vec<Part>, wanted: usize) -> (Vec<Usage>, bool) {
    let next = |part: &Part| part.rows.front().map(|row| row.cursor);
    let mut rows = Vec::new();
    loop {
        let unfinished = parts.iter_mut().filter(|part| part.has_more || !part.rows.is_empty());
        let Some(first) = unfinished.reduce(|a, b| if next(b) < next(a) { b } else { a }) else {
            return (rows, false);
        };
        match first.rows.pop_front().filter(|_| rows.len() < wanted) {
            Some(row) => rows.push(row),
            None => return (rows, true),
        }
    }
}

pub async fn show(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let question = Question::read(on, request)?;
    // An empty list would read as if nobody had used anything.
    if let Some(lack) = on.host.ledger_lack() {
        return Err(Problem::new(503, lack).into());
    }
    if question.client.is_some() {
        return list(on, request, &question).await;
    }
    let (began, mut pauses) = (on.host.now(), Pauses::default());
    while on.host.now() < on.state().listing_until {
        if on.host.now().since(began) > TURN * 2.0 {
            let problem = Problem::new(503, "Too many listings of usage are under way.");
            return Err(Reply::from(problem).with("Retry-After", "10"));
        }
        pauses.next(on.host).await;
    }
    on.state().listing_until = on.host.now() + TURN;
    let listed = list(on, request, &question).await;
    on.state().listing_until = Time::ZERO;
    listed
}

async fn list(on: Hosted<'_>, request: &Arrival<'_>, question: &Question) -> Routed {
    let ledger_time = || on.state().limiter.link().ledger_time(on.host.now());
    let skew = || ledger_time() - on.host.now();
    let (mut at, skew_before) = (question.place.map_or_else(ledger_time, |it| it.at), skew());
    let mut after = question.place.map(|place| place.after);
    let (mut rows, mut has_more) = question.page(on, at, after).await?;
    // That page was for the wrong time, if its answers have only now shown the ledger's.
    if question.place.is_none() && (skew() - skew_before).as_secs().abs() > 0.5 {
        at = ledger_time();
        (rows, has_more) = question.page(on, at, None).await?;
    }
    // A rule that has been removed is listed for as long as its rows are kept.
    if !question.is_quota && rows.is_empty() && !question.has_rows(on, at).await? {
        let why = format!("No rule named \"{}\" has a quota.", question.name);
        return Err(Problem::new(404, why).into());
    }

    // A CSV has no place to say that it goes on, so it is whole unless pages were asked for.
    let is_whole = question.is_csv && question.rows.is_none() && question.place.is_none();
    let mut body = String::with_capacity(if is_whole && has_more { LARGEST_CSV } else { 0 });
    body += if question.is_csv { COLUMNS } else { "{\"usage\":[" };
    loop {
        let lines = rows.iter().map(if question.is_csv { as_csv } else { as_json });
        let lines = lines.collect::<Vec<_>>().join(if question.is_csv { "" } else { "," });
        if body.len() + lines.len() > LARGEST_CSV {
            let why = "This CSV is over 12 MiB. Ask with limit=5000, and follow the Link header.";
            return Err(Problem::new(400, why).into());
        }
        body += &lines;
        after = rows.last().map(|row| row.cursor);
        if !is_whole || !has_more {
            break;
        }
        if question.client.is_none() {
            on.state().listing_until = on.host.now() + TURN;
        }
        (rows, has_more) = question.page(on, at, after).await?;
    }

    let next = after.filter(|_| has_more).map(|after| Place { at, after }.written());
    let reply = match question.is_csv {
        true => Reply::new(200, "text/csv; charset=utf-8", body),
        false => Reply::new(200, JSON, format!("{body}],\"next\":{}}}\n", json!(next))),
    };
    Ok(match next {
        Some(next) => reply.with("Link", &link_to_next(on, request, question, &next)),
        None => reply,
    })
}

fn link_to_next(on: Hosted, request: &Arrival, question: &Question, next: &str) -> String {
    let rules = on.rules();
    let facts = Facts::new(request, &rules);
    let mut query = format!("rule={}", question.name);
    for name in ["period", "since", "key", "hash", "label"] {
        for value in facts.query(name) {
            query += &format!("&{name}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC));
        }
    }
    let rows = question.rows.unwrap_or(MOST_ROWS);
    format!("</.rltbe/usage?{query}&limit={rows}&cursor={next}>; rel=\"next\"")
}

/// Says that a new `RLTBE_SECRET` is meant.
pub async fn restart(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    overrides::needs_ledger(on.host)?;
    let failed = |_| Problem::new(503, "The ledger did not answer. Send this again.");
    on.check_secret(true).await.map_err(failed)?;
    on.host.info("usage_restarted", &[("request_id", request.incoming.id().unwrap_or_default())]);
    Ok(Reply::json(&json!({ "restarted": true })))
}

/// Sums of fractions are rounded to the least that a request can cost.
fn rounded(tokens: Tokens) -> Tokens {
    tokens.trunc() + (tokens.fract() * 1e6).round() / 1e6
}

fn figures(row: &Usage) -> (String, [Tokens; 3], [Timestamp; 2]) {
    let amounts = [row.used, row.limit, row.forgiven].map(rounded);
    (row.cursor.hash.to_string(), amounts, [row.start, row.cursor.end].map(Timestamp::at_or_before))
}

/// Written by hand, so that whole numbers have no fraction and the fields keep the CSV's order.
fn as_json(row: &Usage) -> String {
    let (hash, [used, limit, forgiven], [start, end]) = figures(row);
    let label = Value::from(row.label.as_deref());
    format!(
        r#"{{"hash":"{hash}","label":{label},"used":{used},"limit":{limit},"period_start":"{start}","period_end":"{end}","forgiven":{forgiven}}}"#
    )
}

/// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
fn as_csv(row: &Usage) -> String {
    let (hash, [used, limit, forgiven], [start, end]) = figures(row);
    let label = row.label.as_deref().unwrap_or_default();
    let is_formula = label.starts_with(['\t', '\r', '\n'])
        || label.trim_start().starts_with(['=', '+', '-', '@']);
    let label = format!("{}{}", if is_formula { "'" } else { "" }, label.replace('"', "\"\""));
    format!("{hash},\"{label}\",{used},{limit},{start},{end},{forgiven}\r\n")
}
