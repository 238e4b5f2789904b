//! The limit that `POST deploy` adds in a hurry: one rule, named `default`, on every address.

use super::Edition;
use rltbe_limiter::rules::file::Rule;
use rltbe_limiter::rules::value::Amount;
use serde_json::{Map, Value, json};

const NAME: &str = "default";
const USAGE: &str =
    "Send limit=100;burst=20: requests a second for each address, and how many may come at once.";

/// The rule that a shorthand such as `limit=100;burst=20` stands for.
pub fn parse(shorthand: &str) -> Result<Value, String> {
    let mut rule = Map::new();
    rule.insert("name".to_owned(), json!(NAME));
    for setting in shorthand.split([';', '&']).map(str::trim).filter(|it| !it.is_empty()) {
        let (name, value) = setting.split_once('=').ok_or(USAGE)?;
        let Amount(amount) = value.parse().map_err(|why| format!("{why}. {USAGE}"))?;
        let (field, value) = match name.trim() {
            "limit" => ("rate", json!(format!("{amount}/s"))),
            "burst" => ("burst", serde_json::from_str(&amount.to_string()).unwrap_or_default()),
            _ => return Err(USAGE.to_owned()),
        };
        rule.insert(field.to_owned(), value);
    }
    rule.get("rate").ok_or(USAGE)?;
    Ok(rule.into())
}

/// A rules file without its rules, and those rules.
fn split(file: &str) -> Result<(Map<String, Value>, Vec<Value>), String> {
    let mut file: Map<String, Value> =
        serde_json::from_str(file).map_err(|error| error.to_string())?;
    let list = match file.remove("rules") {
        Some(Value::Array(list)) => list,
        single => single.into_iter().collect(),
    };
    Ok((file, list))
}

fn is_it(rule: &Value) -> bool {
    rule.get("name").is_some_and(|name| name == NAME)
}

/// The rule of that name in a rules file.
pub fn find(file: &str) -> Option<Value> {
    split(file).ok()?.1.into_iter().find(is_it)
}

/// The rules file with `rule` added, or in place of the one of that name.
pub fn add(edition: &Edition, rule: Value) -> Result<String, String> {
    if edition.rules.find(NAME).is_some_and(Rule::is_strict) {
        return Err(format!(
            "This would replace the strict rule \"{NAME}\". Add your limit with PUT /.rltbe/rules instead."
        ));
    }
    let (mut file, mut list) = split(&edition.text)?;
    list.retain(|other| !is_it(other));
    list.push(rule);
    file.insert("rules".to_owned(), list.into());
    Ok(format!("{:#}\n", Value::from(file)))
}
