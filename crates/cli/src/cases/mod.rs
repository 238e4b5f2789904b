//! `rltbe test`: holds a rules file to cases that say what should become of some requests.

mod client;
mod expect;
pub mod file;
mod play;

use crate::host::HostOption;
use crate::output::{Output, printable};
use crate::sandbox::Loaded;
use crate::system;
use anyhow::anyhow;
use play::Failure;
use rltbe_rules::{Error, steps};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if a case fails. A file of cases looks like this:

  - name: the sixth try is refused
    steps:
      - { request: POST /login, times: 5, expect: allowed }
      - { request: POST /login, expect: refused, by: login }
      - { wait: 15min }
      - { request: POST /login, expect: allowed, remaining: 4 }")]
pub struct Args {
    /// A rules file, JSON or YAML
    #[arg(value_name = "RULES")]
    file: PathBuf,
    /// Files of cases, JSON or YAML
    #[arg(required = true)]
    cases: Vec<PathBuf>,
    #[command(flatten)]
    host: HostOption,
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let loaded = Loaded::open(&args.file, &args.host)?;
    let mut lines = Vec::new();
    let mut results = Vec::new();
    let mut failed = 0;
    for path in &args.cases {
        let document = system::open(path)?;
        let cases = document.json().and_then(|json| file::read(&json, &loaded.rules));
        let cases = cases.map_err(|error| anyhow!(document.annotate(&document.locate(error))))?;
        for (at, case) in cases.iter().enumerate() {
            let Some(Failure { step, message, account }) = play::first_failure(case, &loaded)?
            else {
                lines.push(format!("ok      {}", case.name));
                results.push(json!({ "name": case.name, "passed": true }));
                continue;
            };
            let error = document.locate(Error::new(steps![at, "steps", step], message));
            let error = Error { path: Vec::new(), ..error };
            failed += 1;
            lines.extend([format!("FAILED  {}", case.name), String::new()]);
            lines.extend(document.annotate(&error).lines().map(str::to_owned));
            lines.extend(account.lines().iter().map(|line| format!("  {line}").trim_end().into()));
            lines.push(String::new());
            results.push(json!({
                "name": case.name, "passed": false, "file": path, "line": error.place.map(|it| it.line),
                "message": error.message, "explain": account,
            }));
        }
    }
    let passed = results.len() - failed;
    lines.push(format!("{passed} passed, {failed} failed"));
    let output = if as_json {
        Output::json(&json!({ "passed": passed, "failed": failed, "cases": results }))?
    } else {
        Output::text(lines.iter().map(|line| printable(line) + "\n").collect())
    };
    Ok(Output { finding: failed > 0, ..output })
}
