//! The data folder as a whole: which files it has, whether they are sound, and copying them.
//!
//! `config.sqlite` has the live rules, the secret, and the names of the other files. Each of those is one
//! ledger object, as on Cloudflare.

use anyhow::{Context, bail, ensure};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub const CONFIG_FILE: &str = "config.sqlite";
const IN_USE: &str = "cannot open it; is another server using it, or a backup?";

/// A folder that this process alone may write to.
pub struct Folder {
    pub path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Makes the folder if need be. One that is damaged is refused before anything in it has changed.
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        create_private(path)?;
        for name in databases(path)? {
            if let Err(why) = verify(path, &name) {
                let code = why.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
                match code {
                    Some(ErrorCode::DatabaseBusy) => bail!(IN_USE),
                    Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => bail!("{name}: {why}"),
                    _ => bail!(
                        "{name} is damaged: {why}. The folder is left as it is. Serve a backup, or give another --data to start afresh"
                    ),
                }
            }
        }
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().context(IN_USE)?;
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Fails if a new file cannot be written to it.
    pub fn probe(path: &Path) -> std::io::Result<()> {
        let file = path.join("probe");
        fs::write(&file, "probe")?;
        fs::remove_file(file)
    }
}

/// It holds the secret.
fn create_private(path: &Path) -> std::io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// The names of the databases that the folder has or should have, with `config.sqlite` last.
fn databases(folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let name = name.trim_end_matches("-wal").trim_end_matches(".partial");
        let is_ours = ["keys-", "totals", "config."].iter().any(|start| name.starts_with(start));
        if is_ours && name.ends_with(".sqlite") {
            names.push(name.to_owned());
        }
    }
    if !names.is_empty() {
        names.retain(|name| name != CONFIG_FILE);
        names.sort();
        names.dedup();
        names.push(CONFIG_FILE.to_owned());
    }
    Ok(names)
}

fn open_existing(file: &Path) -> anyhow::Result<Connection> {
    // SQLite would take an empty file for a new database, and delete its log.
    ensure!(file.metadata().is_ok_and(|it| it.len() > 0), "it is missing or empty");
    let has_log = file.with_extension("sqlite-wal").exists();
    let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Closing then leaves a log as it was found, and removes one that opening has made.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    Ok(connection)
}

fn verify(folder: &Path, name: &str) -> anyhow::Result<()> {
    let connection = open_existing(&folder.join(name))?;
    connection.busy_timeout(Default::default())?;
    // In this mode SQLite keeps its index of the log in memory, and writes no file for it.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    check(&connection, folder, name)
}

fn check(database: &Connection, folder: &Path, name: &str) -> anyhow::Result<()> {
    let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "{}", verdict.replace('\n', " "));
    if name == CONFIG_FILE && database.table_exists(None, "files")? {
        let mut listed = database.prepare("SELECT name FROM files")?;
        for file in listed.query_map([], |row| row.get::<_, String>(0))? {
            let file = file?;
            ensure!(folder.join(&file).exists(), "it lists {file}, which is missing");
        }
    }
    Ok(())
}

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
        // An empty file is one that the server is just making, unless it is listed.
        if name != CONFIG_FILE && file.metadata().is_ok_and(|it| it.len() > 0) {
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
    connection.query_row("SELECT count(*) FROM sqlite_master", [], |_| Ok(()))?;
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
    check(&target, folder, name).context("it is damaged")?;
    target.close().map_err(|(_, error)| error)?;
    Ok(fs::rename(partial, folder.join(name))?)
}
