//! `rltbe import nginx`: the rules go to standard output, and the report to standard error.

use crate::output::{Output, printable};
use rltbe_nginx::syntax::Place;
use rltbe_nginx::{Imported, Remark, Report};
use rltbe_rules::MAX_FILE_BYTES;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if something cannot be carried over; the report gives its file and line.

Example:
  rltbe import nginx /etc/nginx/nginx.conf > rules.json")]
pub struct Args {
    /// A whole nginx.conf, or a fragment with zones and servers or locations
    #[arg(value_name = "CONF")]
    file: PathBuf,
    /// The folder that relative includes start from [default: the file's]
    #[arg(long, value_name = "FOLDER")]
    prefix: Option<PathBuf>,
    /// Write the modes that keep each limit as tight as it was. They need the ledger
    #[arg(long)]
    tight: bool,
}

pub fn run(args: &Args, as_json: bool) -> anyhow::Result<Output> {
    let (rules, report) = rltbe_nginx::import(&args.file, args.prefix.as_deref(), args.tight)?;
    let remarks = if as_json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        in_words(&report, args.tight)
    };
    // A long list of addresses may fit a rules file only without the indents.
    let indented = Output::json(&rules)?;
    let output = if indented.text.len() > MAX_FILE_BYTES {
        Output::text(format!("{rules}\n"))
    } else {
        indented
    };
    Ok(Output { remarks, finding: report.has_losses(), ..output })
}

fn in_words(report: &Report, tight: bool) -> String {
    let mut lines = Vec::new();
    for Imported { rule, limit, from, as_tight_in_mode } in &report.imported {
        lines.push(format!("{rule}: {limit}"));
        lines.push(format!(
            "    from {}",
            from.iter().map(Place::to_string).collect::<Vec<_>>().join(", ")
        ));
        lines.push(match as_tight_in_mode {
            Some("synced") => "    as tight as nginx over time with \"mode\": \"synced\"; to the request with \"exact\"".to_owned(),
            Some(mode) => format!("    as tight as nginx with \"mode\": \"{mode}\""),
            None => "    slots are counted in each isolate, so no mode is as tight as nginx".to_owned(),
        });
    }
    match (report.imported.is_empty(), tight) {
        (true, _) => lines.push("No limit_req or limit_conn was imported.".to_owned()),
        (_, false) => lines.extend(["", "nginx counts on one host. These rules are in estimated mode, where a client with several", "connections can get the limit on each isolate that it reaches. --tight writes the modes above."].map(str::to_owned)),
        _ => {}
    }
    for (title, remarks) in
        [("Not carried over:", &report.not_carried_over), ("Notes:", &report.notes)]
            .into_iter()
            .filter(|(_, remarks)| !remarks.is_empty())
    {
        lines.extend([String::new(), title.to_owned()]);
        lines.extend(
            remarks.iter().map(|Remark { place, message }| format!("    {place}: {message}")),
        );
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
