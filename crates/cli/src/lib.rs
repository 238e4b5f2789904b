//! The `rltbe` command. This library exists for its tests and fuzzers, and is not a stable API.
#![doc(hidden)]

mod chart;
mod output;
mod simulate;

use clap::{CommandFactory, Parser, Subcommand};
pub use output::Output;

/// Know what your rate limits will do before you deploy them.
#[derive(Parser)]
#[command(
    name = "rltbe",
    version,
    after_help = "Exit status: 0 fine, 1 a finding, 2 a wrong call."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON instead of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run one rule on a virtual fleet of isolates, beside other algorithms
    Simulate(Box<simulate::Args>),
    /// Print the JSON Schema of a rules file, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn run(self) -> anyhow::Result<Output> {
        match self.command {
            Command::Simulate(args) => simulate::run(&args, self.json),
            Command::Schema => Output::json(&rltbe_rules::file::File::json_schema()),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "rltbe", &mut script);
                Ok(Output::text(String::from_utf8(script)?))
            }
        }
    }
}
