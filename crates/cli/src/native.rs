//! The subcommands that the npm package lacks.

use crate::{Cli, Output, import, replay, serve, simulate};
use clap::{CommandFactory, Subcommand};

#[derive(Subcommand)]
pub enum Command {
    /// Run an access log through a rules file: who would have been refused, and what would spare them
    Replay(replay::Args),
    /// Turn another limiter's configuration into rules
    #[command(subcommand)]
    Import(Source),
    /// Run one rule on a virtual fleet of isolates, beside other algorithms
    Simulate(Box<simulate::Args>),
    /// Run the limiter as a server that gateways ask, with its ledger and dashboard
    Serve(serve::Args),
    /// Copy the data folder of a server, while it runs
    Backup(serve::BackupArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Source {
    /// Read limit_req and limit_conn. Rules go to standard output, and a report to standard error
    Nginx(import::Args),
}

impl Command {
    pub fn run(self, as_json: bool) -> anyhow::Result<Output> {
        match self {
            Self::Replay(args) => replay::run(&args, as_json),
            Self::Import(Source::Nginx(args)) => import::run(&args, as_json),
            Self::Simulate(args) => simulate::run(&args, as_json),
            Self::Serve(args) => serve::run(args),
            Self::Backup(args) => serve::backup(&args, as_json),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "rltbe", &mut script);
                Ok(Output::text(String::from_utf8(script)?))
            }
        }
    }
}
