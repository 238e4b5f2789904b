//! The tables of docs/accuracy.md, from `rltbe simulate`. `make test` runs this too, and fails if a
//! figure leaves its target, or if one that misses its target is not listed as a known miss.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod rows;

use clap::Parser;
use rltbe_cli::simulate;
use rows::{Measure::*, Row, Target};
use serde_json::Value;
use std::process::ExitCode;
use std::sync::{Mutex, mpsc};

const SIZES: [u32; 2] = [16, 64];

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: simulate::Args,
}

fn simulate(flags: &str, isolates: u32) -> Value {
    let size = if flags.contains("--isolates") { "" } else { "--isolates N" };
    let line = format!("simulate {size} {flags}").replace('N', &isolates.to_string());
    simulate::result(&Command::parse_from(line.split_whitespace()).args).unwrap()
}

/// The cell, and whether the figure is where it should be.
fn cell(Row(_, flags, measure, _): &Row, isolates: u32, target: Target) -> (String, bool) {
    let result = simulate(flags, isolates);
    let number = |pointer| result.pointer(pointer).and_then(Value::as_f64).unwrap();
    let ratio = number("/ours/ratio");
    let unaided = number("/baselines/1/ratio");
    let (value, text) = match measure {
        Overshoot => (ratio, format!("{ratio:.2} ({unaided:.1})")),
        WronglyRefused => shown(
            100.0 * number("/ours/wrongly_refused"),
            2 + usize::from(flags.contains("--hints")),
            "%",
        ),
        CallsPerAdmitted => shown(number("/ledger_calls_per_admitted"), 3, ""),
        FirstSecond => shown(number("/ours/first_second"), 0, ""),
        WorstSecond => shown(number("/ours/worst_second"), 0, ""),
        SecondsToForgive => shown(number("/last_refusal") - 60.0, 1, ""),
        AgainstDeclared => shown(
            ratio
                / simulate(&format!("{flags} --declared N"), isolates)["ours"]["ratio"]
                    .as_f64()
                    .unwrap(),
            2,
            "",
        ),
    };
    let holds = match target {
        Target::None => true,
        Target::Within(low, high) => (low..=high).contains(&value),
        Target::Missed(wanted, worst) => (wanted..=worst).contains(&value),
    } && (*measure != Overshoot || ratio <= unaided * 1.01);
    (if holds { text } else { text + " FAILED" }, holds)
}

fn shown(value: f64, digits: usize, unit: &str) -> (f64, String) {
    (value, format!("{value:.digits$}{unit}"))
}

/// The two cells of each row. Each core takes the next cell when it is free.
fn cells(rows: &[Row]) -> Vec<(String, bool)> {
    let wanted = rows.iter().flat_map(|row| [0, 1].map(|column| (row, column)));
    let queue = Mutex::new(wanted.enumerate());
    let next = || queue.lock().unwrap().next();
    let (done, results) = mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some((at, (row, column))) = next() {
                    done.send((at, cell(row, SIZES[column], row.3[column]))).unwrap();
                }
            });
        }
    });
    let mut results: Vec<_> = results.try_iter().collect();
    results.sort();
    results.into_iter().map(|(_, cell)| cell).collect()
}

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let is_benchmark = std::env::args().any(|arg| arg == "--bench");
    let mut all_hold = true;
    for (title, rows) in rows::tables(is_benchmark) {
        if !title.contains(&filter) || rows.is_empty() {
            continue;
        }
        println!("\n### {title}\n\n| Traffic | 16 isolates | 64 isolates |\n| --- | --- | --- |");
        let cells = cells(&rows);
        for (row, [(small, _), (large, _)]) in rows.iter().zip(cells.as_chunks().0) {
            println!("| {} | {small} | {large} |", row.0);
        }
        all_hold &= cells.iter().all(|(_, holds)| *holds);
    }
    ExitCode::from(u8::from(!all_hold))
}
