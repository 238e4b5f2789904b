use clap::Parser;
use rltbe_cli::printable_lines;
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = rltbe_cli::Cli::parse().run_to_end().and_then(|output| {
        match std::io::stdout().write_all(output.text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => return Err(error.into()),
            _ => eprint!("{}", printable_lines(&output.remarks)),
        }
        Ok(ExitCode::from(u8::from(output.finding)))
    });
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable_lines(&format!("{error:#}")));
        ExitCode::from(2)
    })
}
