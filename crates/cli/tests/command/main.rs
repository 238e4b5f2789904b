//! The built command, run as a user would.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

mod cases;
mod check;
mod explain;
mod hosts;
mod import;
mod logs;
mod replay;
mod simulate;

use serde_json::Value;
use std::process::{Command, Stdio};

struct Folder(tempfile::TempDir);

struct Run {
    status: i32,
    out: String,
    err: String,
}

fn folder(files: &[(&str, &str)]) -> Folder {
    let folder = Folder(tempfile::tempdir().unwrap());
    for (name, text) in files.iter() {
        folder.write(name, text);
    }
    folder
}

impl Folder {
    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// The words of `line` are the arguments, and `< FILE` at its end is standard input.
    fn run(&self, line: &str) -> Run {
        let (line, input) = line.split_once(" < ").map_or((line, Stdio::null()), |(line, file)| {
            (line, std::fs::File::open(self.0.path().join(file)).unwrap().into())
        });
        let output = Command::new(env!("CARGO_BIN_EXE_rltbe"))
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .stdin(input)
            .output()
            .unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { status: output.status.code().unwrap(), out, err }
    }
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).map_err(|_| &self.err).unwrap()
    }
}

#[test]
fn a_wrong_call_exits_2_and_says_why() {
    let here = folder(&[("r.json", r#"{"rules": []}"#)]);
    let calls = [
        ("", "Usage"),
        ("check absent.json", "absent.json: "),
        ("explain r.json / -H nocolon", "'Name: value'"),
        ("replay r.json absent.log", "absent.log"),
        ("replay r.json", "it is empty"),
        ("simulate --shape pond", "sticky, spray"),
        ("simulate --rate 1000000/s --duration 1day", "lower --duration"),
        ("simulate r.json", "no such rule"),
    ];
    for (line, wanted) in calls {
        let run = here.run(line);
        assert!(
            run.status == 2 && run.out.is_empty() && run.err.contains(wanted),
            "{line}: {}",
            run.err
        );
    }
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(folder(&[]).run(&format!("completions {shell}")).out.contains("replay"));
    }
}
