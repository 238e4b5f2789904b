//! `rltbe explain`: what the rules make of one request.

mod account;
mod near;

pub use account::Account;

use crate::host::HostOption;
use crate::output::{Output, printable};
use crate::sandbox::{Loaded, Sandbox, Sent};
use crate::{assume, system};
use anyhow::{Context, anyhow, ensure};
use rltbe_rules::value::{Country, HeaderName, Method};
use rltbe_rules::{Customer, Described};
use serde::Serialize;
use serde_json::{Map, Value};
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
    /// A field of Cloudflare's request.cf, as NAME=VALUE
    #[arg(long, value_name = "FIELD")]
    cf: Vec<String>,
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

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    account: &'a Account,
    allowed: bool,
    status: Option<u16>,
    detail: Option<&'a str>,
    headers: Map<String, Value>,
}

fn describe(args: &Args) -> anyhow::Result<Described> {
    ensure!(args.url.contains('/'), "give a path that starts with /, or a whole URL");
    let usual_method = if args.data.is_some() { "POST" } else { "GET" };
    let mut request = Described::new(args.method.as_deref().unwrap_or(usual_method), &args.url);
    for header in &args.headers {
        let (name, value) = header
            .split_once(':')
            .with_context(|| format!("write the header {header:?} as 'Name: value'"))?;
        let name: HeaderName = name.parse().map_err(anyhow::Error::msg)?;
        request = request.with(&name, value);
    }
    if let Some(body) = &args.data {
        request = request.with_body(body);
    }
    request.claims = Some(named_values(&args.claims, "claim")?);
    request.cf = Some(named_values(&args.cf, "field")?);
    if let Some(json) = &args.customer {
        let customer = Customer::from_json(json).map_err(|why| anyhow!("--customer: {why}"))?;
        request.customer = Some(Rc::new(customer));
    }
    request.peer = args.ip;
    request.user.clone_from(&args.user);
    Ok(request.placed(args.country.as_ref(), args.continent.as_ref(), args.asn))
}

fn named_values(pairs: &[String], noun: &str) -> anyhow::Result<Map<String, Value>> {
    let read = |pair: &String| {
        let (name, value) = pair
            .split_once('=')
            .with_context(|| format!("write the {noun} {pair:?} as NAME=VALUE"))?;
        Ok((name.to_owned(), value.into()))
    };
    pairs.iter().map(read).collect()
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let loaded = Loaded::open(&args.file, &HostOption::default())?;
    let now = system::now();
    let (request, mut notes) = assume::complete(describe(args)?, &loaded.rules, now);
    if request.customer.is_none() && loaded.rules.customers.is_some() {
        let note =
            r#"A lookup finds nobody here. Give the customer with --customer '{"id": "acme"}'."#;
        notes.push(note.to_owned());
    }
    let sandbox = Sandbox::new(&loaded, now);
    let status = match sandbox.send(&request)? {
        Sent::Answered(reply) => Some(reply.status),
        Sent::Forwarded { .. } => None,
    };
    let decision = sandbox.take_decision();
    let whole = sandbox.find_facts(&request)?;
    let account = Account::of(&whole, &loaded.rules, notes);
    let is_persisted = whole.body().is_ok_and(|body| body.persisted_query().is_some());
    let refusal = decision.refusal();
    let headers = decision.headers(now);
    if as_json {
        return Output::json(&Report {
            account: &account,
            allowed: status.is_none(),
            status,
            detail: refusal.as_ref().map(|problem| &*problem.detail),
            headers: headers.into_iter().map(|(name, it)| (name.to_owned(), it.into())).collect(),
        });
    }

    let mut lines = account.lines();
    lines.extend([
        String::new(),
        match refusal {
            Some(_) if is_persisted && status == Some(200) => {
                "The client is asked to send the persisted query again, with its text.".to_owned()
            }
            Some(problem) => format!("The request gets {}: {}", problem.status, problem.detail),
            None if status.is_some() => "The limiter answers the request itself.".to_owned(),
            None if headers.is_empty() => "The request passes, with no limit headers.".to_owned(),
            None => "With full buckets the request passes, and its response has:".to_owned(),
        },
    ]);
    lines.extend(headers.iter().map(|(name, value)| format!("    {name}: {value}")));
    Ok(Output::text(lines.iter().map(|line| printable(line) + "\n").collect()))
}
