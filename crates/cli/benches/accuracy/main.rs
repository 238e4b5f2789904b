//! The tables of docs/accuracy.md, from `rltbe simulate`. `make test` runs this too, and fails if a
//! figure leaves its target, or if one that misses its target is not listed as a known miss.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod rows;

use rows::{Measure::*, Row, Target};
use serde_json::Value;
use std::process::{Command, ExitCode};

fn simulate(flags: &str, isolates: u32) -> Value {
    let size = if flags.contains("--isolates") { "" } else { "--isolates N" };
    let line = format!("simulate --json {size} {flags}").replace('N', &isolates.to_string());
    let output =
        Command::new(env!("CARGO_BIN_EXE_rltbe")).args(line.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["result"].take()
}

/// The cell, and whether the figure is where it should be.
fn cell(Row(_, flags, measure, _): &Row, isolates: u32, target: Target) -> (String, bool) {
    let result = simulate(flags, isolates);
    let number = |pointer| result.pointer(pointer).and_then(Value::as_f64).unwrap();
    let (ratio, unaided) = (number("/ours/ratio"), number("/baselines/1/ratio"));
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

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    let is_benchmark = std::env::args().any(|arg| arg == "--bench");
    let tables = rows::tables(is_benchmark);
    let mut all_hold = true;
    for (title, rows) in
        tables.iter().filter(|(title, rows)| title.contains(&filter) && !rows.is_empty())
    {
        println!("\n### {title}\n\n| Traffic | 16 isolates | 64 isolates |\n| --- | --- | --- |");
        for row in rows {
            let (small, large) = std::thread::scope(|scope| {
                let large = scope.spawn(|| cell(row, 64, row.3[1]));
                (cell(row, 16, row.3[0]), large.join().unwrap())
            });
            println!("| {} | {} | {} |", row.0, small.0, large.0);
            all_hold &= small.1 && large.1;
        }
    }
    ExitCode::from(u8::from(!all_hold))
}
