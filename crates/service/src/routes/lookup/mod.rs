//! The dashboard's `lookup`: who a client is, and what is truly known of each of its budgets.
//!
//! A client is given by a `search` for one value, by a `row` of the refused, or by a request that is
//! described as for `check`.

mod search;

use super::overrides::{read_hash, shown};
use super::request::from_fields;
use super::{RouteRequest, Routed, bad_request, budget, object};
use crate::check_in::check_in;
use crate::decide::{Purpose, preview, select};
use crate::ledger_client::overrides;
use crate::{Hosted, Question, Reply, config};
use rltbe_ledger::overrides::ListOverrides;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::{Action, Rule};
use rltbe_limiter::rules::{BucketId, ClientId, Facts, KeyPart, Readings, Rules};
use rltbe_limiter::{Decision, NamedClient, Reading, Reason, Viewer};
use search::search;
use serde::Deserialize;
use serde_json::{Value, json};

/// With neither of these, the body is a [`Question`].
#[derive(Deserialize)]
struct Wanted {
    search: Option<String>,
    row: Option<Row>,
}

#[derive(Deserialize)]
struct Row {
    rule: String,
    hash: String,
    label: Option<String>,
    /// The id of its bucket.
    key: Option<String>,
    /// The place of its limit among the rule's.
    tier: Option<usize>,
}

/// A client under one rule.
struct Client {
    rule: usize,
    hash: ClientId,
    label: Option<String>,
    /// What the value was taken for, in words.
    counted_as: String,
    /// False if that was a guess, which only some sign of use bears out.
    is_certain: bool,
}

#[derive(Default)]
struct Findings {
    clients: Vec<Client>,
    /// Their limits, selected and not yet judged.
    decision: Decision,
    /// For each rule that the question is not enough for: what to give.
    needs: Vec<Value>,
}

pub async fn lookup(on: Hosted<'_>, request: &RouteRequest<'_>) -> Routed {
    let rules = on.rules();
    let fields = request.fields().await?;
    let wanted: Wanted = from_fields(fields.clone())?;
    // This brings the overrides up to date.
    if config::unbound_for_ledger(on.host).is_none() {
        check_in(on).await;
    }
    let is_described = wanted.search.is_none() && wanted.row.is_none();
    let Findings { clients, mut decision, needs } = match wanted {
        Wanted { search: Some(text), .. } => search(on, request, text.trim(), &rules).await,
        Wanted { row: Some(row), .. } => open_row(on, request, &row, &rules).await?,
        _ => describe(on, request, &from_fields(fields)?, &rules).await?,
    };
    let viewer = Viewer::Operator { is_tier_unknown: !is_described };
    let readings = preview(on, &mut decision, viewer).await;

    let mut listed = Vec::new();
    for client in clients {
        listed.push(object([
            ("rule", json!(&*rules.rule(client.rule).name)),
            ("hash", json!(client.hash.to_string())),
            ("label", json!(client.label)),
            ("counted_as", json!(client.counted_as)),
            ("is_certain", json!(client.is_certain)),
            ("override", override_of(on, client.hash).await.into()),
        ]));
    }
    let refusal = decision.refusal().filter(|_| is_described);
    Ok(Reply::json(&object([
        ("clients", listed.into()),
        ("budgets", budgets(&decision, readings).into()),
        ("needs", needs.into()),
        ("refusal", refusal.map(|it| format!("{}: {}", it.status, it.detail)).into()),
    ])))
}

fn budgets(decision: &Decision, readings: Vec<Reading>) -> Vec<Value> {
    let mut budgets = Vec::new();
    for ((rule, limit, check), reading) in decision.checks().zip(readings) {
        let has_bucket =
            rule.action != Action::Block && !check.over().is_some_and(Reason::has_no_bucket);
        if !has_bucket || check.is_exempt() {
            continue;
        }
        let mut fields = budget::fields(rule, limit, check, reading.budget, decision.at());
        fields.extend([
            ("key", json!(check.bucket().to_string())),
            ("hash", json!(check.client().to_string())),
            ("source", json!(reading.source)),
            ("is_own", json!(check.has_own_limit())),
            ("cost", json!(check.cost())),
        ]);
        budgets.push(object(fields));
    }
    budgets
}

async fn override_of(on: Hosted<'_>, hash: ClientId) -> Option<Value> {
    if !on.limiter().overrides.has(hash) {
        return None;
    }
    overrides::ask(on.ledger(), ListOverrides::Of { hash }).await.ok()?.first().map(shown)
}

fn key_in_words(rule: &Rule) -> String {
    let parts: Vec<String> = rule.key.iter().map(KeyPart::to_string).collect();
    if parts.is_empty() { "everyone together".to_owned() } else { parts.join(" and ") }
}

async fn describe(
    on: Hosted<'_>,
    request: &RouteRequest<'_>,
    question: &Question,
    rules: &Rules,
) -> Result<Findings, Problem> {
    let mut about = question.about(on, request.arrival.incoming)?;
    let costs = question.costs(on)?;
    let mut decision = select(on, &mut about, Purpose::Ask(&|_| true)).await;
    decision.set_costs(&|rule| costs.under(rule));

    let facts = Facts::new(&about.request, rules);
    let is_exempt = rules.exempts(&facts) == Ok(true);
    let mut clients = Vec::new();
    for (at, rule) in rules.list.iter().enumerate() {
        let is_asked_about = if facts.is_by_name() {
            about.request.key_for(rule).is_some()
        } else {
            rule.when.holds(&facts, Readings::Any) == Ok(true)
        };
        if is_exempt || !is_asked_about {
            continue;
        }
        if !rule.is_per_root_field() {
            clients.extend(client_of(on, at, &facts));
            continue;
        }
        for (.., check) in decision.checks().filter(|(_, limit, _)| limit.rule == at) {
            facts.focus_on(check.root_field);
            clients.extend(client_of(on, at, &facts));
        }
        facts.focus_on(None);
    }
    Ok(Findings { clients, decision, needs: Vec::new() })
}

/// A request's client under rule `at`.
fn client_of(on: Hosted, at: usize, facts: &Facts) -> Option<Client> {
    let rule = facts.rules().rule(at);
    let hash = on.limiter().client(rule, facts)?;
    let counted_as = match rule.key.iter().find(|part| part.text(rule, facts) == Ok(None)) {
        Some(absent) => format!("address, since no {absent} was given"),
        None => key_in_words(rule),
    };
    Some(Client { rule: at, hash, label: rule.label_of(facts), counted_as, is_certain: true })
}

/// A row's label may be enough to find the same client under other rules too.
async fn open_row(
    on: Hosted<'_>,
    request: &RouteRequest<'_>,
    row: &Row,
    rules: &Rules,
) -> Result<Findings, Problem> {
    let found = rules.all().enumerate().find(|(_, rule)| *rule.name == row.rule);
    let (at, rule) = found.ok_or_else(|| bad_request("That rule is not in force any more."))?;
    let hash = read_hash(&row.hash)?;
    let bucket = row.key.as_deref().map(read_hash).transpose()?.map(|ClientId(id)| BucketId(id));

    if let Some(label) = &row.label {
        let mut findings = search(on, request, label, rules).await;
        let is_found = |id| findings.decision.checks().any(|(.., check)| check.bucket() == id);
        let has_bucket = bucket.is_none_or(is_found);
        if let Some(client) = findings.clients.iter_mut().find(|client| client.hash == hash)
            && (has_bucket || row.tier.is_some())
        {
            client.is_certain = true;
            return Ok(findings);
        }
    }

    let named = NamedClient {
        limit: rules.first_limit(at) + row.tier.unwrap_or(0).min(rule.tiers.len()),
        own_size: None,
        id: hash,
        bucket: bucket.unwrap_or(hash.own_bucket()),
    };
    let mut decision = Decision::default();
    on.limiter().select_clients(&[named], on.now(), &mut decision);
    // Without its size, the bucket of a customer's own limit cannot be read.
    let is_readable = row.tier.is_some() || rule.quota.is_some() || decision.has_own_limits();
    if !is_readable {
        decision = Decision::default();
    }
    let counted_as = key_in_words(rule);
    let client = Client { rule: at, hash, label: row.label.clone(), counted_as, is_certain: true };
    Ok(Findings { clients: vec![client], decision, needs: Vec::new() })
}
