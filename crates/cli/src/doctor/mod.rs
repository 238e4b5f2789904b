//! `rltbe doctor`: asks a deployment whether it works.
//!
//! `examine` has the checks. `probe` measures the fleet, and `verdict` says what that means. Both reach the
//! deployment through `deployment`.

mod deployment;
mod examine;
mod probe;
mod verdict;

pub use deployment::{Answer, Call, DEADLINE, MOST_BYTES};

use crate::output::{Output, printable};
use crate::system;
use deployment::Deployment;
use rltbe_limiter::Span;
use rltbe_service::{Check, Checked, State};
use serde_json::json;
use std::path::PathBuf;
use verdict::Report;

/// About how long the checks and the survey of the fleet take.
const BEFORE_TRIAL: Span = Span::secs(3.0);

#[derive(clap::Args)]
#[command(after_help = "\
The token is RLTBE_ADMIN_TOKEN, from the environment.

Examples:
  rltbe doctor https://api.example.com
  rltbe doctor https://api.example.com/v1/items --rules production.yaml
  rltbe doctor https://api.example.com --probe")]
pub struct Args {
    /// Where the limiter is deployed. If this has a path, one HEAD request shows whether a rule covers it, except with --probe
    url: String,
    /// The rules that should be in force [default: rules.json or rules.yaml, if it is here]
    #[arg(long, value_name = "FILE")]
    rules: Option<PathBuf>,
    /// Also measure how well the fleet holds a limit. No request reaches your origin
    #[arg(long)]
    probe: bool,
    /// How many requests the probe sends
    #[arg(long, value_name = "COUNT", requires = "probe", default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1500..=20_000))]
    requests: u32,
}

pub async fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let deployment = Deployment::at(&args.url)?;
    let local = examine::LocalRules::find(args.rules.as_deref())?;
    if args.probe {
        let secs = (probe::trial_length(args.requests as usize) + BEFORE_TRIAL).as_secs();
        system::announce(&format!(
            "The probe sends {} requests to /.rltbe/probe, and takes about {secs} s. None reaches your origin.\n",
            args.requests
        ));
    }
    let mut checks = vec![examine::limiter(&deployment).await?];
    let mut report = None;
    if checks.iter().all(|check| check.state == State::Ok) {
        checks.extend(examine::own_checks(&deployment).await?);
        checks.push(examine::rules_in_force(&deployment, local).await?);
        if args.probe {
            match probe::run(&deployment, args.requests).await {
                Ok(measured) => report = Some(Report::of(measured)),
                Err(why) => checks.push(Check::new("probe", State::Failed, why.to_string())),
            }
        } else {
            checks.extend(examine::path(&deployment).await);
        }
    }

    let Checked { ok, checks } = Checked::new(checks);
    let ok = ok && report.as_ref().is_none_or(Report::holds);
    let output = if !as_json {
        Output::text(in_words(&checks) + &report.map(|it| it.in_words()).unwrap_or_default())
    } else if args.probe {
        // A check's message may name a host, and this report is for sharing. So a failure goes to the terminal.
        let states = checks.iter().map(|it| json!({ "name": it.name, "state": it.state }));
        let json = json!({ "ok": ok, "checks": states.collect::<Vec<_>>(), "probe": report });
        let failures = checks.iter().filter(|check| check.state == State::Failed);
        Output { remarks: failures.map(line).collect(), ..Output::json(&json)? }
    } else {
        Output::json(&Checked { ok, checks })?
    };
    Ok(Output { finding: !ok, ..output })
}

fn line(Check { name, state, message }: &Check) -> String {
    let state = match state {
        State::Ok => "ok",
        State::Warning => "warning",
        State::Failed => "FAILED",
    };
    printable(&format!("{state:8} {name:14} {message}")) + "\n"
}

fn in_words(checks: &[Check]) -> String {
    let count = |state| checks.iter().filter(|check| check.state == state).count();
    format!(
        "{}\n{} ok, {} with a warning, {} failed.\n",
        checks.iter().map(line).collect::<String>(),
        count(State::Ok),
        count(State::Warning),
        count(State::Failed)
    )
}
