//! The machine that the command runs on.

#[path = "network.rs"]
mod network;

pub use network::Network;

use anyhow::Context;
use rltbe_limiter::Time;
use rltbe_rules::Document;
use std::{path::Path, time::SystemTime};

pub fn now() -> Time {
    Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64)
}

pub fn setting(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

/// Says something on standard error, before the command has ended.
pub fn announce(text: &str) {
    eprint!("{text}");
}

pub fn exists(path: &Path) -> bool {
    path.exists()
}

pub fn open(path: &Path) -> anyhow::Result<Document> {
    Document::open(path).map_err(anyhow::Error::msg)
}

pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
