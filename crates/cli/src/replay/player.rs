//! One rules file, as one limiter that sees every request.

use super::line::{ADDRESS, HOST_NAME, Logged, Stamp};
use super::needs;
use super::suggest::{Demand, Suggestion};
use crate::output::open_rules;
use rltbe_limiter::answer::Timestamp;
use rltbe_limiter::{Decision, Limiter, Reply, Time, Usage};
use rltbe_rules::file::Action;
use rltbe_rules::value::CostSource;
use rltbe_rules::{Facts, Rules};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::{collections::HashMap, path::Path};

/// How many clients are followed for suggestions, and how many refused ones, over all limits.
const MOST_CLIENTS: usize = 100_000;
const MOST_REFUSED: usize = 100_000;
const MOST_KEYS: u32 = 600_000;

pub struct Player {
    name: String,
    limiter: Limiter,
    decision: Decision,
    /// For each of the rules' limits.
    tallies: Vec<Tally>,
    refused_clients: HashMap<(usize, u64), Client>,
    /// Log fields that some rule reads and no line has had so far.
    unseen: Vec<String>,
    refused: u64,
    rejected: u64,
}

#[derive(Default)]
struct Tally {
    matched: u64,
    over: u64,
    delayed: u64,
    clients_over: u64,
    demand: Option<Demand>,
}

struct Client {
    key: String,
    refused: u64,
    first: Time,
    last: Time,
}

#[derive(Serialize)]
pub struct Findings {
    pub file: String,
    pub refused: u64,
    /// Refused with a 4xx because a key could not be read, and counted in `refused`.
    pub rejected: u64,
    pub rules: Vec<RuleFindings>,
    pub clients: Vec<ClientFindings>,
}

#[derive(Serialize)]
pub struct RuleFindings {
    pub rule: String,
    pub matched: u64,
    /// Also for a shadow or degrade rule, which lets them through.
    pub refused: u64,
    pub enforced: bool,
    pub delayed: u64,
    pub clients_refused: u64,
    pub log_lacks: Vec<String>,
    pub suggestion: Option<Suggestion>,
}

#[derive(Serialize)]
pub struct ClientFindings {
    pub key: String,
    pub rule: String,
    pub refused: u64,
    pub first: String,
    pub last: String,
}

/// One limiter that sees everything is exact already, so it needs no estimate and no ledger.
fn as_one_limiter(json: &str) -> anyhow::Result<Rules> {
    let mut file: Map<String, Value> = serde_json::from_str(json)?;
    file.extend([
        ("fleet".to_owned(), json!({ "isolates": 1 })),
        ("max_keys".to_owned(), json!(MOST_KEYS)),
    ]);
    let listed = match file.get_mut("rules") {
        Some(Value::Array(rules)) => rules.iter_mut().collect(),
        lone => Vec::from_iter(lone),
    };
    for rule in listed.into_iter().filter_map(Value::as_object_mut) {
        rule.retain(|field, _| field != "mode" && field != "on_ledger_error");
    }
    Ok(Rules::from_json(&Value::from(file).to_string())?)
}

impl Player {
    pub fn new(path: &Path) -> anyhow::Result<Self> {
        let rules = as_one_limiter(&open_rules(path)?.0.json()?)?;
        let each = (MOST_CLIENTS / rules.limits().len()).max(100);
        let tallies = rules
            .limits()
            .iter()
            .map(|limit| Tally {
                demand: limit.frequency.map(|rate| Demand::new(rate, each)),
                ..Tally::default()
            })
            .collect();
        let mut unseen: Vec<String> =
            rules.list.iter().flat_map(|rule| needs::fields(rule, &rules)).collect();
        unseen.sort_unstable();
        unseen.dedup();
        let (decision, refused_clients) = Default::default();
        Ok(Self {
            name: path.display().to_string(),
            limiter: Limiter::new(rules, b"replay"),
            decision,
            tallies,
            refused_clients,
            unseen,
            refused: 0,
            rejected: 0,
        })
    }

    pub fn trusts_proxies(&self) -> bool {
        !self.limiter.rules().trusted_proxies.is_empty()
    }

    /// Whether the request is allowed.
    pub fn play(&mut self, request: Logged, stamp: Stamp, now: Time) -> bool {
        self.unseen.retain(|field| {
            if field == needs::BYTES {
                stamp.bytes.is_none()
            } else {
                request.field(field).is_none()
            }
        });
        if self.limiter.decide(&request, now, &mut self.decision).is_err() {
            (self.refused, self.rejected) = (self.refused + 1, self.rejected + 1);
            return false;
        }
        let rules = self.limiter.rules();
        for (rule, _, check) in self.decision.checks() {
            let Some((at, tally)) =
                self.tallies.get_mut(check.limit).map(|tally| (check.limit, tally))
            else {
                continue;
            };
            let real = match (&rule.count, rule.cost.source(), stamp.bytes) {
                (Some(count), ..) if !count.counts(stamp.status) => 0.0,
                (_, Some(CostSource::Bytes), Some(bytes)) => bytes as f64,
                _ => check.cost,
            };
            tally
                .demand
                .iter_mut()
                .for_each(|demand| demand.note(check.digest, check.cost, real, now));
            tally.matched += 1;
            tally.delayed += u64::from(
                check.over.is_none() && check.wait.as_millis() > 0.0 && self.decision.allowed(),
            );
            if check.over.is_some() {
                tally.over += 1;
                let client = self.refused_clients.entry((at, check.digest)).or_insert_with(|| {
                    tally.clients_over += 1;
                    let key = rule
                        .key_text(&Facts::new(&request, rules))
                        .ok()
                        .flatten()
                        .unwrap_or_default();
                    let named = request.field(HOST_NAME).zip(request.field(ADDRESS)).map(
                        |(name, address)| {
                            key.replace(&format!("{address}/64"), name).replace(address, name)
                        },
                    );
                    Client {
                        key: named.unwrap_or(key).chars().take(100).collect(),
                        refused: 0,
                        first: now,
                        last: now,
                    }
                });
                (client.refused, client.last) = (client.refused + 1, now);
            }
        }
        if self.refused_clients.len() > MOST_REFUSED {
            let mut counts: Vec<u64> =
                self.refused_clients.values().map(|client| client.refused).collect();
            let median = *counts.select_nth_unstable(MOST_REFUSED / 2).1;
            self.refused_clients.retain(|_, client| client.refused > median);
        }
        if self.decision.awaits_response() {
            self.limiter.responded(
                &mut self.decision,
                &Reply { status: stamp.status, header: &|_| None },
                now,
            );
            self.limiter.ended(
                &mut self.decision,
                stamp.bytes.map(|bytes| Usage::of_length(bytes as f64)).as_ref(),
                now,
            );
        }
        self.refused += u64::from(!self.decision.allowed());
        self.decision.allowed()
    }

    pub fn findings(self, spare: f64, top: usize) -> Findings {
        let rules = self.limiter.rules();
        let title = |at: usize| {
            let limit = rules.limits().get(at)?;
            Some(format!(
                "{}{}",
                rules.rule(limit.rule).name,
                limit.tier.as_ref().map(|tier| format!(" ({tier})")).unwrap_or_default()
            ))
        };
        let shown = rules
            .limits()
            .iter()
            .zip(&self.tallies)
            .enumerate()
            .filter(|(_, (limit, tally))| limit.rule < rules.list.len() || tally.matched > 0);
        let per_rule = shown.map(|(at, (limit, tally))| RuleFindings {
            rule: title(at).unwrap_or_default(),
            matched: tally.matched,
            refused: tally.over,
            enforced: rules.rule(limit.rule).action == Action::Refuse,
            delayed: tally.delayed,
            clients_refused: tally.clients_over,
            log_lacks: needs::fields(rules.rule(limit.rule), rules)
                .iter()
                .filter(|field| self.unseen.contains(field))
                .map(|field| needs::in_words(field))
                .collect(),
            suggestion: tally.demand.as_ref().and_then(|demand| demand.suggest(limit.burst, spare)),
        });
        let mut clients: Vec<_> = self.refused_clients.into_iter().collect();
        clients.sort_unstable_by_key(|(id, client)| (std::cmp::Reverse(client.refused), *id));
        let when = |time| Timestamp::at_or_before(time).to_string();
        let clients =
            clients.into_iter().take(top).map(|((at, _), Client { key, refused, first, last })| {
                ClientFindings {
                    key,
                    rule: title(at).unwrap_or_default(),
                    refused,
                    first: when(first),
                    last: when(last),
                }
            });
        Findings {
            file: self.name,
            refused: self.refused,
            rejected: self.rejected,
            rules: per_rule.collect(),
            clients: clients.collect(),
        }
    }
}
