//! Clients ask for more, and an operator approves or declines.

use super::overrides::{Order, change, figure_fields, make, timestamp, wrong};
use super::{Routed, id_in_path, object};
use crate::arrival::Arrival;
use crate::{Hosted, Reply};
use rltbe_ledger::overrides::Change;
use rltbe_ledger::requests::{ListRequests, NewRequest, Request};
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::Missing;
use rltbe_limiter::rules::{Fact, Facts, Fault, Figures};
use serde_json::{Value, json};

pub fn shown(Request { id, state, created, asked }: &Request) -> Value {
    let fields = [
        ("id", json!(id.to_string())),
        ("state", json!(state)),
        ("rule", json!(asked.rule)),
        ("hash", json!(asked.hash.to_string())),
        ("label", json!(asked.label)),
        ("reason", json!(asked.reason)),
        ("created", timestamp(*created)),
    ];
    object(fields.into_iter().chain(figure_fields(asked.figures)))
}

pub async fn open(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let (order, rules) =
        (Order::read(on, request, "rule rate burst quota reason").await?, on.rules());
    // A stranger learns nothing of which other rules there are.
    let rule = order.rule(&rules).ok().filter(|rule| rule.requests);
    let rule =
        rule.ok_or_else(|| wrong("`rule` must name a rule that takes requests for more."))?;
    for part in rule.key.iter().chain(&rule.label) {
        match part.is_ready(&Facts::new(request, &rules)) {
            Err(Fault::Needs(Fact::Claims)) => on.verify(request).await,
            Err(Fault::Needs(Fact::Customer)) => on.find_customer(request).await,
            _ => {}
        }
    }
    let facts = Facts::new(request, &rules);
    for part in rule.key.iter() {
        let value = part.text(rule, &facts).map_err(Problem::from)?;
        value.ok_or_else(|| Problem::from(part.lacking(Missing::Unauthorized, request)))?;
    }
    let secret = on.state().limiter.secret();
    let hash = rule.client(&facts, secret, rules.rule_id(rule.id())).map_err(Problem::from)?;
    let asked = NewRequest {
        rule: rule.name.to_string(),
        hash: hash.unwrap_or_default(),
        label: rule.label_of(&facts),
        figures: order.figures_for(rule)?,
        reason: order.reason,
    };
    change(on, request, "request", Change::Request(asked), 202).await
}

pub async fn list(on: Hosted<'_>) -> Routed {
    let open = on.about_overrides(ListRequests::Open, "").await?;
    Ok(Reply::json(&object([("requests", open.iter().map(shown).collect())])))
}

/// The operator may give other figures than were asked for, a `for` and a `note`.
pub async fn approve(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    let id = id_in_path(request)?;
    let mut order = Order::read(on, request, "for note rate burst quota").await?;
    let open = on.about_overrides(ListRequests::Open, "").await?;
    let found = open.into_iter().find(|open| open.id == id);
    let asked = found.ok_or_else(|| Problem::new(404, "There is no such open request."))?.asked;
    if order.figures() == Figures::default() {
        Figures { rate: order.rate, burst: order.burst, quota: order.quota } = asked.figures;
    }
    order.rule = asked.rule.parse().ok();
    order.hash = Some(asked.hash.to_string());
    order.label = asked.label;
    order.note = order.note.or(asked.reason);
    make(on, request, order, Some(id)).await
}

pub async fn decline(on: Hosted<'_>, request: &Arrival<'_>) -> Routed {
    change(on, request, "decline", Change::Decline { id: id_in_path(request)? }, 200).await
}
