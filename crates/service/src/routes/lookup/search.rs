//! Finds the clients that one value may stand for: an address, a credential, or a rule's key.

use super::{Client, Findings, key_in_words};
use crate::routes::RouteRequest;
use crate::{Host, Hosted, decide};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rltbe_limiter::NamedClient;
use rltbe_limiter::rules::file::{Missing, Rule};
use rltbe_limiter::rules::{Described, Fact, Facts, Key, KeyPart, PREFLIGHT, Rules, parse_address};
use serde_json::json;

/// Each may be a call to the ledger.
const MOST_BUDGETS: usize = 200;

/// A key that the text may stand for.
struct Candidate {
    key: Key,
    is_certain: bool,
}

pub async fn search(
    on: Hosted<'_>,
    request: &RouteRequest<'_>,
    text: &str,
    rules: &Rules,
) -> Findings {
    let mut holder = request.arrival.about(with_credential(text, rules));
    decide::fetch(on, &mut holder, Fact::Customer).await;
    let facts = Facts::new(&holder.request, rules);
    let customer = holder.request.customer().ok().and_then(Result::ok);
    let secret = on.limiter().secret();

    let mut findings = Findings::default();
    let mut wanted = Vec::new();
    for (at, rule) in rules.all().enumerate().filter(|(_, rule)| &*rule.name != PREFLIGHT) {
        let candidates = candidates(text, rule, &facts, on.host);
        // The address is not this rule's key, but is counted for a request that lacks that.
        let is_stand_in = is_address(text) && !candidates.iter().any(|it| it.is_certain);
        let lacks_key = !rule.key.is_empty() && (candidates.is_empty() || is_stand_in);
        let room = MOST_BUDGETS.saturating_sub(wanted.len());
        if lacks_key || room == 0 {
            findings.needs.push(json!({ "rule": &*rule.name, "give": key_in_words(rule) }));
        }
        for Candidate { key, is_certain } in candidates.into_iter().take(room) {
            let hash = key.client(secret, rules.rule_id(rule.id()));
            let own_size =
                customer.filter(|_| rule.reads_customer()).and_then(|it| it.size_for(rule));
            // Which tier applies depends on the request, so each is read. The likeliest comes first.
            let first = rules.first_limit(at);
            let likeliest = rules.limit_for(at, &facts).unwrap_or(first);
            for limit in [likeliest].into_iter().chain(first..=first + rule.tiers.len()) {
                let limit_id = rules.limits().get(limit).map(|it| it.id).unwrap_or_default();
                let bucket = key.bucket(secret, limit_id);
                wanted.push(NamedClient { limit, own_size, id: hash, bucket });
            }
            let (label, counted_as) = if is_stand_in {
                (None, format!("address, when it sends no {}", key_in_words(rule)))
            } else {
                let customers_label =
                    rule.label_of(&facts).filter(|_| customer.is_some() && is_certain);
                (key.label(rule).or(customers_label), key_in_words(rule))
            };
            findings.clients.push(Client { rule: at, hash, label, counted_as, is_certain });
        }
    }
    on.limiter().select_clients(&wanted, on.now(), &mut findings.decision);
    findings
}

/// Whether the text is an address or a range.
fn is_address(text: &str) -> bool {
    parse_address(text.split('/').next().unwrap_or(text)).is_some()
}

/// A request that has the text where customers give their credential.
fn with_credential(text: &str, rules: &Rules) -> Described {
    let request = Described::new("GET", "/");
    match rules.customers.as_ref().and_then(|customers| customers.credential.first()) {
        _ if is_address(text) => request,
        Some(KeyPart::Header(name)) => request.with(name, text),
        Some(KeyPart::Cookie(name)) => request.with("cookie", &format!("{name}={text}")),
        Some(KeyPart::Query(name)) => {
            let encoded = utf8_percent_encode(text, NON_ALPHANUMERIC);
            Described::new("GET", &format!("/?{name}={encoded}"))
        }
        _ => request,
    }
}

/// `facts` are those of a request that has the text as its credential.
fn candidates(text: &str, rule: &Rule, facts: &Facts, host: &dyn Host) -> Vec<Candidate> {
    let key_of =
        |values: &[String]| Key::new(rule, values, facts.rules(), &|it| host.nfkc(it)).ok();
    let customers_value = |part: &KeyPart| match part {
        KeyPart::Customer(_) => part.text(rule, facts).ok().flatten(),
        _ => None,
    };
    let customers_values: Option<Vec<String>> = rule.key.iter().map(customers_value).collect();
    let as_given = || key_of(&[text.to_owned()]);

    let (keys, is_certain) = match (&*rule.key, customers_values) {
        ([], _) => (Vec::new(), false),
        (_, Some(values)) => (vec![key_of(&values)], true),
        ([KeyPart::Ip { .. }], _) => (vec![as_given()], true),
        ([_], _) if is_address(text) => {
            let address = parse_address(text).filter(|_| rule.missing == Missing::Ip);
            (vec![address.map(Key::stand_in)], false)
        }
        ([KeyPart::Header(name)], _) if &**name == "authorization" && !text.contains(' ') => {
            (vec![key_of(&[format!("Bearer {text}")]), as_given()], false)
        }
        ([_], _) => (vec![as_given()], false),
        _ => (Vec::new(), false),
    };
    keys.into_iter().flatten().map(|key| Candidate { key, is_certain }).collect()
}
