//! Which rows of usage are asked for, and how a page of them is gathered from the ledger's shards.

use crate::Hosted;
use crate::ledger_client::shard_name;
use crate::routes::overrides::{key_hash, read_hash};
use crate::routes::{RouteRequest, bad_request};
use rltbe_ledger::SHARDS;
use rltbe_ledger::usage::{Client, Cursor, ListUsage, Periods, Usage};
use rltbe_limiter::Time;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::RuleId;
use rltbe_limiter::rules::value::{Name, Period, parse_time};
use std::collections::VecDeque;

pub const MOST_ROWS: u64 = 5000;

/// Where a listing goes on. It holds the time of the first page, so that all pages are of one period.
#[derive(Clone, Copy)]
pub struct Place {
    pub at: Time,
    pub after: Cursor,
}

impl Place {
    fn read(text: &str) -> Option<Self> {
        let [at, period, end, hash] = *text.split('.').collect::<Vec<_>>() else { return None };
        let time = |text: &str| text.parse::<u64>().ok().map(|it| Time::from_millis(it as f64));
        let period = Period::ALL.into_iter().find(|known| known.name() == period)?;
        let after = Cursor { period, end: time(end)?, hash: read_hash(hash).ok()? };
        Some(Self { at: time(at)?, after })
    }

    pub fn written(self) -> String {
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
pub struct Listing {
    pub name: Name,
    rule: RuleId,
    pub is_quota: bool,
    periods: Wanted,
    pub client: Option<Client>,
    pub rows: Option<u64>,
    pub place: Option<Place>,
    pub is_csv: bool,
}

impl Listing {
    pub fn read(on: Hosted, request: &RouteRequest) -> Result<Self, Problem> {
        let given = |name| request.parameter(name);
        let rules = on.rules();
        let name: Option<Name> = given("rule").and_then(|name| name.parse().ok());
        let name = name.ok_or_else(|| bad_request("Name a rule, as in usage?rule=monthly."))?;
        let rule = rules.find(&name);
        let periods = match (given("period").as_deref(), given("since")) {
            (None | Some("current"), None) => Wanted::Current,
            (Some("previous"), None) => Wanted::Previous,
            (Some(_), None) => return Err(bad_request("`period` is current or previous.")),
            (Some(_), Some(_)) => return Err(bad_request("Give `period` or `since`, and not both.")),
            (None, Some(text)) => Wanted::Since(parse_time(text.trim()).ok_or_else(|| {
                bad_request("`since` is a date or a time, such as 2027-01-31 or 2027-01-31T12:00:00Z. In a URL, a plus sign is %2B.")
            })?),
        };
        let key: Vec<String> = request.parameters("key").collect();
        let client = match (&key[..], given("hash"), given("label"), rule) {
            ([], None, None, _) => None,
            ([], Some(hash), None, _) => Some(Client::Hash(read_hash(&hash)?)),
            ([], None, Some(label), _) => Some(Client::Label(label)),
            (_, None, None, Some(rule)) => Some(Client::Hash(key_hash(on, rule, &key)?.0)),
            (_, None, None, None) => {
                return Err(bad_request(
                    "No rule of that name is in force. For one that has been removed, give `hash` or `label`.",
                ));
            }
            _ => return Err(bad_request("Give one of `key`, `hash` and `label`.")),
        };
        let rows = |text: String| {
            let rows = text.parse().ok().filter(|rows| (1..=MOST_ROWS).contains(rows));
            rows.ok_or_else(|| bad_request("`limit` is from 1 to 5000."))
        };
        let place = |text: String| {
            Place::read(&text)
                .ok_or_else(|| bad_request("`cursor` must be the `next` of an earlier page."))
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
    pub async fn has_rows(&self, on: Hosted<'_>, at: Time) -> Result<bool, Problem> {
        let periods = Wanted::Since(Time::ZERO);
        let any = Self { periods, client: None, rows: Some(1), ..self.clone() };
        Ok(!any.page(on, at, None).await?.rows.is_empty())
    }

    /// The rows that come after `after`.
    pub async fn page(
        &self,
        on: Hosted<'_>,
        at: Time,
        after: Option<Cursor>,
    ) -> Result<Page, Problem> {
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
        let ask = |shard| on.ledger().send(&shard_name(shard), message.clone());
        let under_way: Vec<_> = shards.into_iter().map(ask).collect();
        let mut parts = Vec::new();
        for pending in under_way {
            let failed =
                |_| Problem::new(503, "The ledger, which holds the usage, did not answer.");
            let rows = pending.await.map_err(failed)?;
            parts.push(Part { has_more: rows.len() as u64 == most, rows: rows.into() });
        }
        Ok(merge(parts, wanted as usize))
    }
}

pub struct Page {
    pub rows: Vec<Usage>,
    pub has_more: bool,
}

/// One shard's rows for a page.
struct Part {
    rows: VecDeque<Usage>,
    has_more: bool,
}

/// Up to `wanted` rows in order. A part that runs out early ends the page.
fn merge(mut parts: Vec<Part>, wanted: usize) -> Page {
    let next = |part: &Part| part.rows.front().map(|row| row.cursor);
    let mut rows = Vec::new();
    loop {
        let unfinished = parts.iter_mut().filter(|part| part.has_more || !part.rows.is_empty());
        let Some(first) = unfinished.reduce(|a, b| if next(b) < next(a) { b } else { a }) else {
            return Page { rows, has_more: false };
        };
        match first.rows.pop_front().filter(|_| rows.len() < wanted) {
            Some(row) => rows.push(row),
            None => return Page { rows, has_more: true },
        }
    }
}
