//! The server's variables and secrets: the environment, and the files that it names.

use anyhow::{Context, ensure};
use rltbe_service::TOKENS;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;

const LARGEST_SECRET: u64 = 64 * 1024;

pub struct Settings(HashMap<String, String>);

impl Settings {
    /// `NAME_FILE` gives `NAME` from a file.
    pub fn read() -> anyhow::Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let given: HashMap<_, _> =
            variables.filter(|(_, value)| !value.trim().is_empty()).collect();
        let mut all = given.clone();
        for (variable, path) in &given {
            // `RLTBE_RULES_FILE` is for the Worker's build.
            let Some(name) = variable.strip_suffix("_FILE").filter(|name| *name != "RLTBE_RULES")
            else {
                continue;
            };
            let read = secret_in(path, name).with_context(|| format!("{variable}: {path}"));
            if name.starts_with("RLTBE_") {
                ensure!(!given.contains_key(name), "set {name} or {variable}, but not both");
                all.extend(read?.map(|secret| (name.to_owned(), secret)));
            } else if let Ok(Some(secret)) = read {
                // It may be another program's variable. If the rules need it and lack it, a check says so.
                all.entry(name.to_owned()).or_insert(secret);
            }
        }
        Ok(Self(all))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.0.insert(name.to_owned(), value);
    }

    pub fn has_token(&self) -> bool {
        TOKENS.iter().any(|name| self.0.contains_key(*name))
    }
}

/// Only a previous token's file may be empty, as it is between rotations.
fn secret_in(path: &str, name: &str) -> anyhow::Result<Option<String>> {
    // Opening a pipe could block for ever.
    ensure!(std::fs::metadata(path)?.is_file(), "this is not a file");
    let mut text = String::new();
    let length = File::open(path)?.take(LARGEST_SECRET + 1).read_to_string(&mut text)?;
    ensure!(length as u64 <= LARGEST_SECRET, "a secret may be at most 64 KiB");
    let secret = text.trim_start_matches('\u{feff}').trim();
    ensure!(!secret.contains(char::is_control), "a secret must be one line of UTF-8 text");
    ensure!(!secret.is_empty() || name.ends_with("_PREVIOUS"), "the file is empty");
    Ok((!secret.is_empty()).then(|| secret.to_owned()))
}
