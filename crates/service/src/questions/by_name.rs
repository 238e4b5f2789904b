//! Rules that a program names, and what it must give with them. Where a request would have told the limiter
//! something, nothing is guessed: the call fails.

use super::Costs;
use crate::Hosted;
use crate::routes::bad_request;
use rltbe_limiter::answer::Problem;
use rltbe_limiter::rules::file::{Missing, Rule, Upfront};
use rltbe_limiter::rules::{Key, KeyPart, Request, Rules};
use serde_json::Value;

pub const NO_KEY: &str =
    "The key is missing or empty. Give a text or a number, or a list with one for each part.";
/// How many rules one message names.
const MOST_NAMED: usize = 20;

fn find<'a>(rules: &'a Rules, name: &str) -> Option<&'a Rule> {
    rules.list.iter().find(|rule| rule.is_named(name))
}

fn no_such_rule(name: &str, rules: &Rules) -> String {
    let names: Vec<&str> = rules.list.iter().take(MOST_NAMED).map(|rule| &*rule.name).collect();
    let more = if rules.list.len() > MOST_NAMED { ", and more" } else { "" };
    format!("There is no rule named \"{name:.60}\". The rules are: {}{more}.", names.join(", "))
}

/// The code that names a rule cannot change as quickly as the rules can, so it goes on working.
pub fn note_removed(on: Hosted, name: &str) {
    let message = format!(
        "The program names the rule \"{name}\", which the rules in force no longer have, or have with another kind of key. So it limits nobody."
    );
    on.context().complain("rule_removed", &message);
}

/// Adds the key under each of the named rules that is in force.
pub fn add_keys(
    on: Hosted,
    names: &[String],
    given: &[Value],
    keys: &mut Vec<(String, Key)>,
) -> Result<(), Problem> {
    let text = |value: &Value| match value {
        Value::String(text) if !text.trim().is_empty() => Ok(text.clone()),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(bad_request(NO_KEY)),
    };
    let values = given.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    if names.is_empty() {
        return Err(bad_request("Name at least one rule."));
    }
    let rules = on.rules();
    for name in names {
        let in_force = find(&rules, name);
        let fits = |rule: &Rule| rule.key.len() == values.len();
        // The call suits the rule that the program was made with, and an operator has changed that since.
        let is_outdated = || {
            let config = on.config();
            let mut own = config.own_rules().filter_map(|own| find(own, name));
            own.any(|rule| in_force.is_none() || fits(rule))
        };
        if !in_force.is_some_and(fits) && is_outdated() {
            note_removed(on, name);
            continue;
        }
        let rule = in_force.ok_or_else(|| bad_request(no_such_rule(name, &rules)))?;
        let key = Key::new(rule, &values, &rules, &|text| on.host.nfkc(text))
            .map_err(|why| bad_request(format!("For the rule \"{name}\", {why}.")))?;
        keys.push((rule.name.to_string(), key));
    }
    Ok(())
}

/// Fails with the first objection to any rule that a question names.
fn examine_each(
    request: &Request,
    rules: &Rules,
    objection: &dyn Fn(&Rule) -> Option<&'static str>,
) -> Result<(), Problem> {
    for rule in request.keys.iter().filter_map(|(name, _)| find(rules, name)) {
        if let Some(why) = objection(rule) {
            return Err(bad_request(format!("The rule \"{}\" {why}.", rule.name)));
        }
    }
    Ok(())
}

/// Fails if a named rule could not be judged. `costs` are those of a question that is to be charged.
pub fn examine(request: &Request, rules: &Rules, costs: Option<&Costs>) -> Result<(), Problem> {
    let has_customer = matches!(request.customer(), Ok(Ok(_)));
    let objection = |rule: &Rule| {
        let has_own_cost = matches!(rule.cost.upfront, Upfront::Fixed(_));
        match &rule.resets_on {
            Some(KeyPart::Claim(_)) => {
                Some("takes its billing day from a token, so it needs a request")
            }
            Some(_) if !has_customer => {
                Some("takes its billing day from the customer, so give `customer`")
            }
            _ if rule.concurrency.is_some() && costs.is_some() => {
                Some("counts requests in flight, so it needs middleware")
            }
            _ if !has_own_cost && costs.is_some_and(|costs| costs.under(rule).is_none()) => {
                Some("reads its cost from a request, so give `cost`")
            }
            _ => None,
        }
    };
    examine_each(request, rules, &objection)
}

/// Fails unless every named rule is a rate.
pub fn examine_reset(request: &Request, rules: &Rules) -> Result<(), Problem> {
    let objection = |rule: &Rule| match (rule.rate, rule.quota) {
        (Some(_), _) => None,
        (_, Some(_)) => Some(
            "is a quota, and so somebody's bill. Only an operator can reset it, with POST /.rltbe/reset",
        ),
        _ => Some("has no rate to reset"),
    };
    examine_each(request, rules, &objection)
}

/// What middleware is given besides its limiter.
#[derive(serde::Deserialize)]
pub struct MountOptions {
    /// The names of the rules that it is for, unless it is for all.
    rules: Option<Vec<String>>,
    has_user: bool,
    has_customer: bool,
}

impl MountOptions {
    /// Fails if the middleware names no rule of these, or has one whose key it could never find.
    pub fn examine(&self, rules: &Rules) -> Result<(), String> {
        let mounted: Vec<&Rule> = match &self.rules {
            Some(names) if names.is_empty() => {
                return Err("`rules` must name at least one rule.".into());
            }
            Some(names) => {
                let named =
                    |name: &String| find(rules, name).ok_or_else(|| no_such_rule(name, rules));
                names.iter().map(named).collect::<Result<_, _>>()?
            }
            // A rule that skips what has no key may be meant for other callers.
            None => rules.list.iter().filter(|rule| rule.missing != Missing::Skip).collect(),
        };
        let has_customer = self.has_customer || rules.customers.is_some();
        for rule in mounted {
            let lacking = rule.key.iter().find_map(|part| match part {
                KeyPart::User if !self.has_user => Some("user"),
                KeyPart::Customer(_) if !has_customer => Some("customer"),
                _ => None,
            });
            // Among all the rules, one with a customer's tiers may be meant for other callers too.
            let is_picked_in_vain = self.rules.is_some() && rule.reads_customer() && !has_customer;
            if let Some(option) = lacking.or(is_picked_in_vain.then_some("customer")) {
                return Err(format!(
                    "The rule \"{}\" reads the {option}, and this middleware has no way to find one. Give it the option `{option}`, or pick other rules with the option `rules`.",
                    rule.name
                ));
            }
        }
        Ok(())
    }
}
