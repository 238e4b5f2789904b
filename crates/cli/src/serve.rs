//! `rltbe serve`: its options. The server is the crate `rltbe-serve`.

use crate::output::{Output, open_rules};
use std::{net::SocketAddr, path::PathBuf};

#[derive(clap::Args)]
#[command(after_help = "\
It reads the same variables as the Worker, such as RLTBE_SERVICE_TOKEN and RLTBE_ADMIN_TOKEN.
SIGHUP reloads the rules and the certificate. SIGTERM finishes the requests in hand, and stops.")]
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
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub fn run(
    Args { file, listen, data, ledger_only, tls_cert, tls_key }: Args,
) -> anyhow::Result<Output> {
    let read_rules = Box::new(move || Ok(open_rules(&file)?.0.json()?));
    rltbe_serve::run(rltbe_serve::Options {
        read_rules,
        listen,
        data,
        is_ledger_only: ledger_only,
        tls: tls_cert.zip(tls_key),
    })?;
    Ok(Output::default())
}
