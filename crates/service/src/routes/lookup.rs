//! The dashboard's `lookup`: who a client is, and what is truly known of each of its budgets.
//!
//! A client is given by a `search` for one value, by a `row` of the refused, or by a request that is
//! described as for `check`.

use super::ask::{self, budget_fields};
use super::overrides::{read_hash, shown, wrong};
use super::{Routed, from_fields, object, read_json};
use crate::admit::Purpose;
use crate::arrival::{About, Arrival};
use crate::{Hosted, Reply, overrides};
use rltbe_ledger::overrides::ListOverrides;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::{Action, Missing, Rule};
use rltbe_limiter::rules::value::{Amount, Country};
use rltbe_limiter::rules::{
    BucketId, ClientId, Described, Facts, Geo, Key, KeyPart, PREFLIGHT, Readings, Request, Rules,
    parse_address,
};
use rltbe_limiter::{Decision, NamedClient, Reason, Viewer};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Each may be a call to the ledger.
const MOST_BUDGETS: usize = 200;

/// What a question may have besides the fields of `check`.
#[derive(Deserialize)]
struct Extras {
    search: Option<String>,
    row: Option<Row>,
    country: Option<Country>,
    continent: Option<Country>,
    asn: Option<Amount>,
    body: Option<String>,
}

#[derive(Deserialize)]
struct Row {
    rule: String,
    hash: String,
    label: Option<String>,
    /// The bucket's digest, and the place of its limit among the rule's.
    key: Option<String>,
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
    decision: Decision,
    /// For each rule that the question is not enough for: what to give.
    needs: Vec<Value>,
}

pub async fn lookup(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let (rules, mut fields) = (on.rules(), read_json(on, request).await?);
    let extras: Extras = from_fields(fields.clone())?;
    fields.retain(|name, _| !["country", "continent", "asn", "body"].contains(&name.as_str()));
    if overrides::lacking(on.host).is_none() {
        on.check_in().await;
    }
    let is_described = extras.search.is_none() && extras.row.is_none();
    let Findings { clients, mut decision, needs } = match (&extras.search, &extras.row) {
        (Some(text), _) => search(on, request, text.trim(), &rules).await,
        (_, Some(row)) => open_row(on, request, row, &rules).await?,
        _ => describe(on, request, fields, extras, &rules).await?,
    };
    let viewer = Viewer::Operator { is_tier_unknown: !is_described };
    let queries = on.state().limiter.begin_preview(&mut decision, viewer, on.host.now());
    let (answers, now) = (on.ask_ledger(queries).await, decision.at());
    let sights = on.state().limiter.finish_preview(&mut decision, &answers, viewer);

    let mut budgets = Vec::new();
    for ((rule, limit, check), sight) in decision.checks().zip(sights) {
        let more = [
            ("key", json!(check.bucket().to_string())),
            ("hash", json!(check.client().to_string())),
            ("source", json!(sight.source)),
            ("is_own", json!(check.has_own_limit())),
            ("cost", json!(check.cost())),
        ];
        let has_bucket =
            rule.action != Action::Block && !check.over().is_some_and(Reason::has_no_bucket);
        if has_bucket && !check.is_exempt() {
            budgets.push(object(budget_fields(rule, limit, check, sight.budget, now).chain(more)));
        }
    }
    let mut listed = Vec::new();
    for client in &clients {
        let has_standing = on.state().limiter.overrides.has(client.hash);
        let query = ListOverrides::Of { hash: client.hash };
        let list = if has_standing { on.about_overrides(query, "").await.ok() } else { None };
        let found = list.and_then(|list| list.first().map(shown));
        listed.push(object([
            ("rule", json!(&*rules.rule(client.rule).name)),
            ("hash", json!(client.hash.to_string())),
            ("label", json!(client.label)),
            ("counted_as", json!(client.counted_as)),
            ("is_certain", json!(client.is_certain)),
            ("override", found.into()),
        ]));
    }
    let refusal = decision.refusal().filter(|_| is_described);
    Ok(Reply::json(&object([
        ("clients", listed.into()),
        ("budgets", budgets.into()),
        ("needs", needs.into()),
        ("refusal", refusal.map(|it| format!("{}: {}", it.status, it.detail)).into()),
    ])))
}

fn in_words(rule: &Rule) -> String {
    let parts: Vec<String> = rule.key.iter().map(KeyPart::to_string).collect();
    if parts.is_empty() { "everyone together".to_owned() } else { parts.join(" and ") }
}

async fn describe(
    on: Hosted<'_>,
    request: &Arrival<'_>,
    fields: Map<String, Value>,
    extras: Extras,
    rules: &Rules,
) -> Result<Findings, Problem> {
    let (question, about) = ask::pose(request, from_fields(fields)?, &|described| {
        let code = |code: &Option<Country>| code.as_ref().map(Country::to_string);
        let places = [
            (Geo::Country, code(&extras.country)),
            (Geo::Continent, code(&extras.continent)),
            (Geo::Asn, extras.asn.map(|asn| asn.0.to_string())),
        ];
        described.geo.extend(places.into_iter().filter_map(|(part, it)| Some((part, it?))));
        described.body = extras.body.clone().unwrap_or_default().into();
    })?;
    let mut decision = on.select(&about, Purpose::Ask(&|_| true)).await;
    question.cost.inspect(|cost| decision.set_cost(cost.0));

    let (facts, secret) = (Facts::new(&about, rules), on.state().limiter.secret());
    let mut clients = Vec::new();
    for (at, rule) in rules.list.iter().enumerate() {
        let applies = rule.when.holds(&facts, Readings::Any) == Ok(true);
        let hash = rule.client(&facts, secret, rules.rule_id(rule.id()));
        let (true, Ok(Some(hash))) = (applies && rules.exempts(&facts) != Ok(true), hash) else {
            continue;
        };
        let absent = rule.key.iter().find(|part| part.text(rule, &facts) == Ok(None));
        let counted_as =
            absent.map_or(in_words(rule), |it| format!("address, since no {it} was given"));
        clients.push(Client {
            rule: at,
            hash,
            label: rule.label_of(&facts),
            counted_as,
            is_certain: true,
        });
    }
    Ok(Findings { clients, decision, needs: Vec::new() })
}

/// The keys that `text` may stand for under a rule, each with whether that is certain.
fn keys_for(text: &str, rule: &Rule, facts: &Facts<Arrival>, rules: &Rules) -> Vec<(Key, bool)> {
    let key = |values: &[String]| Key::new(rule, values, rules, facts.request).ok();
    let of_customer = |part: &KeyPart| {
        part.text(rule, facts).ok().flatten().filter(|_| matches!(part, KeyPart::Customer(_)))
    };
    let known: Option<Vec<String>> = rule.key.iter().map(of_customer).collect();
    let is_address = key_is_address(text);
    let (spellings, is_certain) = match &*rule.key {
        [] => (Vec::new(), false),
        _ if known.is_some() => {
            return Vec::from_iter(known.and_then(|it| Some((key(&it)?, true))));
        }
        [KeyPart::Ip { .. }] => (vec![text.to_owned()], true),
        [_] if is_address => {
            let address = parse_address(text).filter(|_| rule.missing == Missing::Ip);
            return Vec::from_iter(address.map(|address| (Key::stand_in(address), false)));
        }
        [KeyPart::Header(name)] if &**name == "authorization" && !text.contains(' ') => {
            (vec![format!("Bearer {text}"), text.to_owned()], false)
        }
        [_] => (vec![text.to_owned()], false),
        _ => (Vec::new(), false),
    };
    spellings.into_iter().filter_map(|it| Some((key(&[it])?, is_certain))).collect()
}

fn key_is_address(text: &str) -> bool {
    parse_address(text.split('/').next().unwrap_or(text)).is_some()
}

async fn search(on: Hosted<'_>, request: &Arrival<'_>, text: &str, rules: &Rules) -> Findings {
    // The text may be a customer's credential.
    let mut holder = Described::new("GET", "/");
    match rules
        .customers
        .as_ref()
        .and_then(|it| it.credential.first())
        .filter(|_| !key_is_address(text))
    {
        Some(KeyPart::Header(name)) => holder = holder.with(name, text),
        Some(KeyPart::Cookie(name)) => holder = holder.with("cookie", &format!("{name}={text}")),
        Some(KeyPart::Query(name)) => {
            let encoded =
                percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC);
            holder.url = format!("/?{name}={encoded}");
        }
        _ => {}
    }
    let holder = Arrival::new(request.incoming, About::Another(holder.into()));
    on.find_customer(&holder).await;
    let (facts, customer) =
        (Facts::new(&holder, rules), holder.customer().ok().and_then(Result::ok));

    let (secret, mut findings, mut wanted) =
        (on.state().limiter.secret(), Findings::default(), Vec::new());
    for (at, rule) in rules.all().enumerate().filter(|(_, rule)| &*rule.name != PREFLIGHT) {
        let keys = keys_for(text, rule, &facts, rules);
        let is_stand_in = key_is_address(text) && !keys.iter().any(|(_, is_certain)| *is_certain);
        if (keys.is_empty() || is_stand_in) && !rule.key.is_empty() || wanted.len() >= MOST_BUDGETS
        {
            findings.needs.push(json!({ "rule": &*rule.name, "give": in_words(rule) }));
        }
        for (key, is_certain) in keys.iter().take(MOST_BUDGETS.saturating_sub(wanted.len())) {
            let hash = key.client(secret, rules.rule_id(rule.id()));
            let size = customer.filter(|_| rule.reads_customer()).and_then(|it| it.size_for(rule));
            // Which tier applies depends on the request, so each is read. The likeliest comes first.
            let first = rules.first_limit(at);
            let likeliest = rules.limit_for(at, &facts).unwrap_or(first);
            for place in [likeliest].into_iter().chain(first..=first + rule.tiers.len()) {
                let bucket = rules.limits().get(place).map(|limit| limit.id).unwrap_or_default();
                wanted.push(NamedClient {
                    limit: place,
                    own_size: size,
                    id: hash,
                    bucket: key.bucket(secret, bucket),
                });
            }
            let label = key
                .label(rule)
                .or_else(|| rule.label_of(&facts).filter(|_| customer.is_some() && *is_certain));
            let counted_as = if is_stand_in {
                format!("address, when it sends no {}", in_words(rule))
            } else {
                in_words(rule)
            };
            let label = label.filter(|_| !is_stand_in);
            findings.clients.push(Client {
                rule: at,
                hash,
                label,
                counted_as,
                is_certain: *is_certain,
            });
        }
    }
    on.state().limiter.select_clients(&wanted, on.host.now(), &mut findings.decision);
    findings
}

/// A row's label may be enough to find the same client under other rules too.
async fn open_row(
    on: Hosted<'_>,
    request: &Arrival<'_>,
    row: &Row,
    rules: &Rules,
) -> Result<Findings, Problem> {
    let found = rules.all().enumerate().find(|(_, rule)| *rule.name == row.rule);
    let (at, rule) = found.ok_or_else(|| wrong("That rule is not in force any more."))?;
    let (hash, digest) = (
        read_hash(&row.hash)?,
        row.key.as_deref().map(read_hash).transpose()?.map(|it| BucketId(it.0)),
    );
    if let Some(label) = &row.label {
        let mut findings = search(on, request, label, rules).await;
        let is_own_unknown = digest
            .is_some_and(|it| findings.decision.checks().all(|(.., check)| check.bucket() != it));
        let same = findings.clients.iter_mut().find(|client| client.hash == hash);
        if let Some(client) = same.filter(|_| !is_own_unknown || row.tier.is_some()) {
            client.is_certain = true;
            return Ok(findings);
        }
    }
    let mut decision = Decision::default();
    let place = rules.first_limit(at) + row.tier.unwrap_or(0).min(rule.tiers.len());
    on.state().limiter.select_clients(
        &[NamedClient {
            limit: place,
            own_size: None,
            id: hash,
            bucket: digest.unwrap_or(hash.own_bucket()),
        }],
        on.host.now(),
        &mut decision,
    );
    // Without its size, the bucket of a customer's own limit cannot be read.
    let is_readable = row.tier.is_some() || rule.quota.is_some() || decision.has_own_limits();
    let client = Client {
        rule: at,
        hash,
        label: row.label.clone(),
        counted_as: in_words(rule),
        is_certain: true,
    };
    Ok(Findings {
        clients: vec![client],
        decision: if is_readable { decision } else { Decision::default() },
        needs: Vec::new(),
    })
}
