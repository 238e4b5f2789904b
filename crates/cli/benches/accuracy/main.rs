//! The tables of docs/accuracy.md, from `rltbe simulate`. `make test` runs this too, and fails if a
//! figure leaves its target, or if one that misses its target is not listed as a known miss.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::indexing_slicing)]

mod rows;

use clap::Parser;
use rltbe_cli::simulate;
use rows::{Measure::*, Row, Target};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::Mutex;

const SIZES: [u32; 2] = [16, 64];

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    args: simulate::Args,
}

/// By the command line.
type Results = BTreeMap<String, Value>;

fn command_line(flags: &str, isolates: u32) -> String {
    let size = if flags.contains("--isolates") { "" } else { "--isolates N" };
    format!("simulate {size} {flags}").replace('N', &isolates.to_string())
}

fn with_true_size(flags: &str) -> String {
    format!("{flags} --declared N")
}

/// Runs each simulation that the rows need, once. Each core takes the next when it is free.
fn simulate_all<'a>(rows: impl Iterator<Item = &'a Row>) -> Results {
    let mut lines = BTreeSet::new();
    for Row(_, flags, measure, _) in rows {
        lines.extend(SIZES.map(|isolates| command_line(flags, isolates)));
        if *measure == AgainstDeclared {
            lines.extend(SIZES.map(|isolates| command_line(&with_true_size(flags), isolates)));
        }
    }
    let queue = Mutex::new(lines);
    let next = || queue.lock().unwrap().pop_first();
    let results = Mutex::new(Results::new());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(line) = next() {
                    let Command { args } = Command::parse_from(line.split_whitespace());
                    let result = simulate::result(&args).expect(&line);
                    results.lock().unwrap().insert(line, result);
                }
            });
        }
    });
    results.into_inner().unwrap()
}

/// The cell, and whether the figure is where it should be.
fn cell(row: &Row, column: usize, results: &Results) -> (String, bool) {
    let Row(_, flags, measure, targets) = row;
    let figure = |flags: &str, pointer| {
        let result = &results[&command_line(flags, SIZES[column])];
        result.pointer(pointer).and_then(Value::as_f64).unwrap()
    };
    let number = |pointer| figure(flags, pointer);
    let ratio = number("/ours/ratio");
    let unaided = number("/baselines/1/ratio");
    let (value, text) = match measure {
        Overshoot => (ratio, format!("{ratio:.2} ({unaided:.1})")),
        WronglyRefused => {
            let digits = if flags.contains("--hints") { 3 } else { 2 };
            shown(100.0 * number("/ours/wrongly_refused"), digits, "%")
        }
        CallsPerAdmitted => shown(number("/ledger_calls_per_admitted"), 3, ""),
        FirstSecond => shown(number("/ours/first_second"), 0, ""),
        WorstSecond => shown(number("/ours/worst_second"), 0, ""),
        SecondsToForgive => shown(number("/last_refusal") - 60.0, 1, ""),
        AgainstDeclared => shown(ratio / figure(&with_true_size(flags), "/ours/ratio"), 2, ""),
    };
    let is_on_target = match targets[column] {
        Target::None => true,
        Target::Within(low, high) => (low..=high).contains(&value),
        Target::Missed(wanted, worst) => (wanted..=worst).contains(&value),
    };
    let is_worse_than_unaided = *measure == Overshoot && ratio > unaided * 1.01;
    let holds = is_on_target && !is_worse_than_unaided;
    (if holds { text } else { text + " FAILED" }, holds)
}

fn shown(value: f64, digits: usize, unit: &str) -> (f64, String) {
    (value, format!("{value:.digits$}{unit}"))
}

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let is_benchmark = std::env::args().any(|arg| arg == "--bench");
    let mut tables = Vec::from(rows::tables(is_benchmark));
    tables.retain(|(title, rows)| title.contains(&filter) && !rows.is_empty());
    let results = simulate_all(tables.iter().flat_map(|(_, rows)| rows));
    let mut all_hold = true;
    for (title, rows) in &tables {
        println!("\n### {title}\n\n| Traffic | 16 isolates | 64 isolates |\n| --- | --- | --- |");
        for row in rows {
            let (small, small_holds) = cell(row, 0, &results);
            let (large, large_holds) = cell(row, 1, &results);
            println!("| {} | {small} | {large} |", row.0);
            all_hold &= small_holds && large_holds;
        }
    }
    ExitCode::from(u8::from(!all_hold))
}
