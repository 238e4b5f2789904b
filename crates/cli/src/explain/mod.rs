//! `rltbe explain`: what the rules make of one request.

mod account;
mod near;

pub use account::Account;

use crate::output::{Output, open_rules, printable};
use crate::sketch::Sketch;
use crate::system;
use anyhow::{Context, anyhow, ensure};
use rltbe_limiter::{Decision, Time};
use rltbe_rules::value::{Country, Method};
use rltbe_rules::{Customer, Described, OWN_ROUTES, Request, Rules};
use serde_json::{Value, json};
use std::{net::IpAddr, path::PathBuf, rc::Rc};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rltbe explain rules.json https://api.example.com/v1/items -X POST -H 'x-api-key: k1' --ip 192.0.2.7"
)]
pub struct Args {
    /// A rules file, JSON or YAML
    file: PathBuf,
    /// The request's URL, or just its path
    url: String,
    /// Its method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "request", value_name = "METHOD")]
    method: Option<Method>,
    /// A header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// Its body
    #[arg(short, long)]
    data: Option<String>,
    /// The client's address [default: 203.0.113.1]
    #[arg(long, visible_alias = "address")]
    ip: Option<IpAddr>,
    /// The client's country, such as DE
    #[arg(long)]
    country: Option<Country>,
    /// The client's continent, such as EU
    #[arg(long)]
    continent: Option<Country>,
    /// The number of the client's network
    #[arg(long)]
    asn: Option<u32>,
    /// A claim of a verified token, as NAME=VALUE
    #[arg(long = "claim", value_name = "CLAIM")]
    claims: Vec<String>,
    /// The customer that a lookup would find, as JSON
    #[arg(long, value_name = "JSON")]
    customer: Option<String>,
    /// The user_id, as a service would send it to `check`
    #[arg(long)]
    user: Option<String>,
}

fn describe(args: &Args, rules: &Rules, now: Time) -> anyhow::Result<(Described, Vec<String>)> {
    ensure!(args.url.contains('/'), "give a path that starts with /, or a whole URL");
    let header = |header: &String| {
        let (name, value) = header
            .split_once(':')
            .with_context(|| format!("write the header {header:?} as 'Name: value'"))?;
        Ok((name.parse().map_err(anyhow::Error::msg)?, value.to_owned()))
    };
    let claim = |claim: &String| {
        let (name, value) = claim
            .split_once('=')
            .with_context(|| format!("write the claim {claim:?} as NAME=VALUE"))?;
        Ok((name.to_owned(), value.into()))
    };
    let customer = args.customer.as_deref().map(Customer::from_json).transpose();
    let sketch = Sketch {
        method: args.method.as_deref().unwrap_or(if args.data.is_some() { "POST" } else { "GET" }),
        url: &args.url,
        headers: &args.headers.iter().map(header).collect::<anyhow::Result<Vec<_>>>()?,
        body: args.data.as_deref(),
        ip: args.ip,
        country: args.country.as_ref(),
        continent: args.continent.as_ref(),
        asn: args.asn,
        claims: args.claims.iter().map(claim).collect::<anyhow::Result<_>>()?,
        customer: customer.map_err(|why| anyhow!("--customer: {why}"))?,
        user: args.user.as_deref(),
    };
    let (request, mut notes) = sketch.describe(rules, now);
    if request.customer.is_none() && rules.customers.is_some() {
        let note = r#"No customer is looked up here. Give one with --customer '{"id": "acme"}'."#;
        notes.push(note.to_owned());
    }
    Ok((request, notes))
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let (rules, now) = (Rc::new(open_rules(&args.file)?.1), system::now());
    let (request, notes) = describe(args, &rules, now)?;
    let account = Account::of(&request, &rules, notes);

    let mut decision = Decision::default();
    if !request.target().path.starts_with(OWN_ROUTES) {
        crate::lone::decide(&mut crate::lone::limiter(&rules), &request, now, &mut decision);
    }
    let refusal = decision.refusal().map(|problem| (problem.status, problem.detail.clone()));
    let headers = decision.headers(now);
    if as_json {
        let (status, detail) = refusal.unzip();
        let outcome = [
            ("allowed", json!(status.is_none())),
            ("status", json!(status)),
            ("detail", json!(detail)),
            ("headers", Value::from_iter(headers)),
        ];
        let mut report = json!(account);
        let outcome = outcome.map(|(name, value)| (name.to_owned(), value));
        report.as_object_mut().context("an account is an object")?.extend(outcome);
        return Output::json(&report);
    }

    let mut lines = account.lines();
    lines.extend([
        String::new(),
        match refusal {
            Some((status, why)) => format!("The request gets {status}: {why}"),
            None if headers.is_empty() => "The request passes, with no limit headers.".to_owned(),
            None => "With full buckets the request passes, and its response has:".to_owned(),
        },
    ]);
    lines.extend(headers.iter().map(|(name, value)| format!("    {name}: {value}")));
    Ok(Output::text(lines.iter().map(|line| printable(line) + "\n").collect()))
}
