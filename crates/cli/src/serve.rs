//! `rltbe serve` and `rltbe backup`: their options. The work is in the crate `rltbe-serve`.

use crate::output::{Output, open_rules, printable};
use rltbe_limiter::Span;
use rltbe_rules::value::Duration;
use std::{net::SocketAddr, path::PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
It reads the same variables as the Worker, such as RLTBE_SERVICE_TOKEN and RLTBE_ADMIN_TOKEN.
NAME_FILE gives the secret NAME from a file. SIGHUP reloads the rules, those files and the certificate.
SIGTERM finishes the requests in hand, and stops.")]
pub struct Args {
    /// A rules file, JSON or YAML
    #[arg(value_name = "RULES")]
    file: PathBuf,
    /// Any address but loopback needs a token
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The folder for the ledger and the live rules. A quota needs it [default: rltbe-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Hold the ledger for other hosts, whose rules may need a body, a place or a response
    #[arg(long)]
    ledger_only: bool,
    /// After SIGTERM, go on answering for this long, while /.rltbe/ready tells gateways to turn away
    #[arg(long, value_name = "TIME", value_parser = drain_time, default_value = "0")]
    drain: Span,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(after_help = "To restore, serve the copy: rltbe serve RULES --data COPY")]
pub struct BackupArgs {
    /// The data folder of `rltbe serve`, which may be running
    data: PathBuf,
    /// A folder that is new or empty
    copy: PathBuf,
}

fn drain_time(text: &str) -> Result<Span, String> {
    if matches!(text, "0" | "0s") {
        return Ok(Span::ZERO);
    }
    text.parse().map(|Duration(span)| span)
}

pub fn backup(BackupArgs { data, copy }: &BackupArgs, as_json: bool) -> anyhow::Result<Output> {
    let files = rltbe_serve::backup(data, copy)?;
    let copy = copy.display().to_string();
    if as_json {
        return Output::json(&serde_json::json!({ "copy": copy, "files": files }));
    }
    Ok(Output::text(printable(&format!("Copied {files} files to {copy}")) + "\n"))
}

pub fn run(
    Args { file, listen, data, ledger_only, drain, tls_cert, tls_key }: Args,
) -> anyhow::Result<Output> {
    let read_rules = Box::new(move || Ok(open_rules(&file)?.0.json()?));
    rltbe_serve::run(rltbe_serve::Options {
        read_rules,
        listen,
        data,
        is_ledger_only: ledger_only,
        drain,
        tls: tls_cert.zip(tls_key),
    })?;
    Ok(Output::default())
}
