//! The `rltbe` command. This library exists for its tests, its fuzzers and the npm package, and is
//! not a stable API.
//!
//! Each subcommand is a module with its `Args` and a `run` that gives an [`Output`]. `check` reads only
//! the rules. `explain` and [`cases`], which is `test`, send described requests through the Worker's own
//! service in a `sandbox`. `doctor` asks a deployment. Those four are built as Wasm too. The rest are `native`: `replay`, `simulate`,
//! `import`, `serve` and `backup`. Only the Wasm has `ledger`, `predeploy` and `init`.
#![doc(hidden)]

mod assume;
pub mod cases;
mod check;
mod doctor;
mod explain;
mod host;
#[cfg(target_family = "wasm")]
mod ledger;
mod output;
mod sandbox;
#[cfg_attr(target_family = "wasm", path = "system/wasm.rs")]
#[cfg_attr(not(target_family = "wasm"), path = "system/native.rs")]
mod system;

#[cfg(not(target_family = "wasm"))]
mod chart;
#[cfg(not(target_family = "wasm"))]
mod import;
#[cfg(not(target_family = "wasm"))]
mod native;
#[cfg(not(target_family = "wasm"))]
pub mod replay;
#[cfg(not(target_family = "wasm"))]
mod serve;
#[cfg(not(target_family = "wasm"))]
pub mod simulate;
#[cfg(not(target_family = "wasm"))]
mod table;

use clap::{Parser, Subcommand};
pub use output::{Output, printable_lines};

/// The command reads headers and logs as the Worker would see them.
const CLOUDFLARE: rltbe_rules::PeerHeaders =
    rltbe_rules::PeerHeaders { address: "cf-connecting-ip", real_ipv6: "cf-connecting-ipv6" };

/// How many keys its one limiter can hold, in place of a whole fleet.
const MOST_KEYS: u32 = 600_000;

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
    /// Write a small project that puts the limiter in front of your API
    #[cfg(target_family = "wasm")]
    Init,
    /// Fail if the rules are not valid, or need a ledger that wrangler's configuration lacks
    #[cfg(target_family = "wasm")]
    Predeploy { file: std::path::PathBuf },
    /// Hold a ledger, so that several processes share one limit
    #[cfg(target_family = "wasm")]
    Ledger(ledger::Args),
    /// Validate a rules file, say each rule in plain words, and warn of likely mistakes
    Check(check::Args),
    /// Show which rules apply to one request, and why
    Explain(Box<explain::Args>),
    /// Run cases against a rules file, on a stopped clock
    Test(cases::Args),
    /// Ask a deployment whether it works, and measure how well it holds a limit
    Doctor(doctor::Args),
    #[cfg(not(target_family = "wasm"))]
    #[command(flatten)]
    Native(native::Command),
    /// Print a rules file as JSON, which is what RLTBE_RULES and live rules take
    Json { file: std::path::PathBuf },
    /// Print the JSON Schema of a rules file, for editors
    Schema,
    #[cfg(target_family = "wasm")]
    #[command(external_subcommand)]
    Other(Vec<String>),
}

impl Cli {
    /// Only the Wasm ever waits for the future of [`Self::run`]. The native command blocks.
    #[cfg(not(target_family = "wasm"))]
    pub fn run_to_end(self) -> anyhow::Result<Output> {
        sandbox::at_once(self.run())?
    }

    async fn run(self) -> anyhow::Result<Output> {
        match self.command {
            Command::Doctor(args) => doctor::run(&args, self.json).await,
            Command::Check(args) => check::run(&args, self.json),
            Command::Explain(args) => explain::run(&args, self.json),
            Command::Test(args) => cases::run(&args, self.json),
            Command::Json { file } => Output::json(&serde_json::from_str::<serde_json::Value>(
                &output::open_rules(&file)?.0.json()?,
            )?),
            Command::Schema => Output::json(&rltbe_rules::file::File::json_schema()),
            #[cfg(not(target_family = "wasm"))]
            Command::Native(command) => command.run(self.json),
            #[cfg(target_family = "wasm")]
            Command::Init => anyhow::bail!("`init` comes first, and takes no --json"),
            #[cfg(target_family = "wasm")]
            Command::Predeploy { file } => {
                system::check_environments(&output::open_rules(&file)?.0.json()?).await?;
                Ok(Output::default())
            }
            #[cfg(target_family = "wasm")]
            Command::Ledger(args) => ledger::run(args).await,
            #[cfg(target_family = "wasm")]
            Command::Other(words) => anyhow::bail!(
                "the npm package has no `{}`. For replay, simulate, import, serve and backup, install the whole command with cargo",
                words.first().map_or("", String::as_str)
            ),
        }
    }
}
