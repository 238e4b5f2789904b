//! How the time to read a GraphQL request grows with its size, for the shapes that could make it grow faster.
#![allow(clippy::unwrap_used)]

use rltbe_rules::{Described, Facts, Rules};
use serde_json::{Value, json};
use std::time::Instant;

const RULES: &str = r#"{ "max_body": "1MiB", "rules": { "name": "login", "rate": "1/s",
    "match": { "graphql": { "field": "login" } }, "key": "graphql:input.email" } }"#;
const SMALL: usize = 100;
const TIMES_LARGER: usize = 8;

type Shape = fn(usize) -> Value;

const SHAPES: [(&str, Shape); 7] = [
    ("Aliases", |count| {
        let fields = repeat(count, |at| format!(r#"a{at}: login(input: {{ email: "{at}" }})"#));
        json!({ "query": format!("mutation {{ {fields} }}") })
    }),
    ("Fragments that each spread the next twice", |count| {
        let fragments =
            repeat(count, |at| format!("fragment F{at} on M {{ ...F{0} ...F{0} }}", at + 1));
        json!({ "query": format!("mutation {{ ...F0 }} {fragments}") })
    }),
    ("Aliases that share one large variable", |count| {
        let fields = repeat(count, |at| format!("a{at}: login(input: $in)"));
        let variables =
            json!({ "in": { "padding": vec![0; 20 * count], "email": "é".repeat(count / 2) } });
        json!({ "query": format!("mutation($in: In) {{ {fields} }}"), "variables": variables })
    }),
    ("A batch", |count| json!(vec![json!({ "query": "mutation { login }" }); count])),
    ("Fragments in a cycle (400)", |count| {
        let fragments =
            repeat(count, |at| format!("fragment F{at} on M {{ ...F{} }}", (at + 1) % count));
        json!({ "query": format!("mutation {{ ...F0 }} {fragments}") })
    }),
    (
        "Strings that never end (400)",
        |count| json!({ "query": format!("{{ {}", "\"\\u{\n".repeat(10 * count)) }),
    ),
    ("Too deep (400)", |count| json!({ "query": "{a".repeat(30 * count) })),
];

fn repeat(count: usize, each: impl Fn(usize) -> String) -> String {
    (0..count).map(each).collect::<Vec<_>>().join(" ")
}

/// The best of many rounds.
fn micros(request: &Described, rules: &Rules, is_refused: bool) -> f64 {
    let round = |_| {
        let start = Instant::now();
        let read = request.to_whole_request(rules);
        let taken = start.elapsed();
        assert_eq!(Facts::new(&read, rules).count_root_fields().is_err(), is_refused);
        taken.as_secs_f64() * 1e6
    };
    (0..200).map(round).fold(f64::MAX, f64::min)
}

fn main() {
    let rules = Rules::from_json(RULES).unwrap();
    println!(
        "\n| GraphQL | KiB | µs | ÷ a request an eighth as large |\n| --- | --- | --- | --- |"
    );
    for (name, shape) in SHAPES {
        let request = |count| Described::new("POST", "/").with_body(&shape(count).to_string());
        let time = |request: &Described| micros(request, &rules, name.ends_with("(400)"));
        let large = request(TIMES_LARGER * SMALL);
        let taken = time(&large);
        let growth = taken / time(&request(SMALL));
        println!("| {name} | {} | {taken:.0} | {growth:.1} |", large.body.len() / 1024);
    }
}
