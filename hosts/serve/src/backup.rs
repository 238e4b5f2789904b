//! Copying a data folder while its server runs.

use crate::folder::{
    CONFIG_FILE, check, create_private, databases, has_tables, is_unwritten, listed, open_existing,
};
use anyhow::{Context, ensure};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};
use std::fs;
use std::path::Path;

/// Copies a data folder, which a server may be using, to a new one. Gives how many files that has.
pub fn backup(data: &Path, copy: &Path) -> anyhow::Result<usize> {
    let in_data = || data.display().to_string();
    let config_file = data.join(CONFIG_FILE);
    ensure!(
        config_file.exists(),
        "{}: this is not a data folder, as it has no {CONFIG_FILE}",
        in_data()
    );
    // The list of files is fixed first, so that the copy has each file that it lists.
    let config = snapshot(&config_file).with_context(|| config_file.display().to_string())?;
    let mut snapshots = Vec::new();
    for name in databases(data).with_context(in_data)? {
        let file = data.join(&name);
        if name != CONFIG_FILE && !is_unwritten(&file) {
            snapshots.push((snapshot(&file).with_context(|| file.display().to_string())?, name));
        }
    }
    // Without this file no server takes the copy, so one that was cut short is never served.
    snapshots.push((config, CONFIG_FILE.to_owned()));

    let in_copy = || copy.display().to_string();
    create_private(copy).with_context(in_copy)?;
    let is_empty = fs::read_dir(copy).with_context(in_copy)?.next().is_none();
    ensure!(is_empty, "{}: the folder is not empty; give a new one", in_copy());
    for (source, name) in &snapshots {
        write_copy(source, copy, name)
            .with_context(|| format!("cannot copy {name} to {}", in_copy()))?;
    }
    Ok(snapshots.len())
}

/// A connection that goes on seeing the file as it is now, and holds up no writer.
fn snapshot(file: &Path) -> anyhow::Result<Connection> {
    let connection = open_existing(file)?;
    connection.execute_batch("BEGIN")?;
    // The first read is what fixes the snapshot.
    has_tables(&connection)?;
    Ok(connection)
}

/// The file gets its name only once it is whole and sound.
fn write_copy(source: &Connection, folder: &Path, name: &str) -> anyhow::Result<()> {
    let partial = folder.join(format!("{name}.partial"));
    let mut target = Connection::open(&partial)?;
    #[cfg(unix)]
    fs::set_permissions(&partial, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    let outcome = Backup::new(source, &mut target)?.step(-1)?;
    ensure!(outcome == StepResult::Done, "it is locked");
    check(&target).context("it is damaged")?;
    for file in listed(&target)?.unwrap_or_default() {
        ensure!(folder.join(&file).exists(), "it lists {file}, which is missing or empty");
    }
    target.close().map_err(|(_, error)| error)?;
    Ok(fs::rename(partial, folder.join(name))?)
}
