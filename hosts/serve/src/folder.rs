//! The data folder as a whole: which files it has, and whether they are sound.
//!
//! `config.sqlite` has the live rules, the secret, and the names of the other files. Each of those is one
//! ledger object, as on Cloudflare.

use anyhow::{Context, anyhow, ensure};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

pub const CONFIG_FILE: &str = "config.sqlite";
const IN_USE: &str = "cannot open it; is another server using it, or a backup?";

/// A folder that this process alone may write to.
pub struct Folder {
    pub path: PathBuf,
    /// The names of the ledger's files, as they were found.
    pub files: Vec<String>,
    _lock: File,
}

impl Folder {
    /// Makes the folder if need be. One that is damaged is refused before anything in it has changed.
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        create_private(path)?;
        let files = sound_files(path)?;
        let lock = File::create(path.join("lock"))?;
        lock.try_lock().context(IN_USE)?;
        Ok(Self { path: path.to_owned(), files, _lock: lock })
    }

    /// Fails if a new file cannot be written to it.
    pub fn probe(path: &Path) -> std::io::Result<()> {
        let file = path.join("probe");
        fs::write(&file, "probe")?;
        fs::remove_file(file)
    }
}

/// It holds the secret.
pub fn create_private(path: &Path) -> std::io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// The names of the databases that the folder has, or has some trace of, in order.
pub fn databases(folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let name = name.trim_end_matches("-wal").trim_end_matches(".partial");
        if name.strip_suffix(".sqlite").is_some_and(is_ours) {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names.dedup();
    Ok(names)
}

/// Whether a server gives a database this name. An operator may keep other files in the folder.
fn is_ours(stem: &str) -> bool {
    let is_shard = stem.strip_prefix("keys-").is_some_and(|number| number.parse::<u8>().is_ok());
    is_shard || matches!(stem, "config" | "totals") || stem.starts_with("totals-")
}

pub fn open_existing(file: &Path) -> anyhow::Result<Connection> {
    // SQLite would take an empty file for a new database, and delete its log.
    ensure!(file.metadata().is_ok_and(|it| it.len() > 0), "it is missing or empty");
    let has_log = file.with_extension("sqlite-wal").exists();
    let connection = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    // Closing then leaves a log as it was found, and removes one that opening has made.
    connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, has_log)?;
    Ok(connection)
}

/// A server leaves such a file if it is stopped, or its disk fills, as it makes one.
pub fn is_unwritten(file: &Path) -> bool {
    let length = |file: &Path| file.metadata().map(|it| it.len()).ok();
    length(file) == Some(0) && length(&file.with_extension("sqlite-wal")).unwrap_or(0) == 0
}

/// The names of the ledger's files. Fails if any database is damaged or lost.
fn sound_files(folder: &Path) -> anyhow::Result<Vec<String>> {
    let mut names = databases(folder)?;
    let has_config = names.iter().any(|name| name == CONFIG_FILE);
    names.retain(|name| name != CONFIG_FILE);
    if !has_config && names.is_empty() {
        return Ok(names);
    }
    let listed = match open_sound(&folder.join(CONFIG_FILE)).map_err(refusal(CONFIG_FILE))? {
        Some(config) => listed(&config)?,
        None if names.is_empty() => None,
        None => return Err(refusal(CONFIG_FILE)(anyhow!("it is empty"))),
    };
    names.extend(listed.iter().flatten().cloned());
    names.sort();
    names.dedup();

    let mut sound = Vec::new();
    for name in names {
        // A file is listed once it has its tables. An earlier release kept no list.
        let may_be_empty = listed.as_ref().is_some_and(|listed| !listed.contains(&name));
        match open_sound(&folder.join(&name)).map_err(refusal(&name))? {
            Some(_) => sound.push(name),
            None if may_be_empty => {}
            None => return Err(refusal(&name)(anyhow!("it is empty"))),
        }
    }
    Ok(sound)
}

/// Turns what is wrong with a file into what the operator is told.
fn refusal(name: &str) -> impl Fn(anyhow::Error) -> anyhow::Error {
    move |why| match why.downcast_ref().and_then(rusqlite::Error::sqlite_error_code) {
        Some(ErrorCode::DatabaseBusy) => anyhow!(IN_USE),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly) => anyhow!("{name}: {why}"),
        _ => anyhow!(
            "{name} is damaged: {why}. The folder is left as it is. Serve a backup, or give another --data to start afresh"
        ),
    }
}

/// `None` if the file has no tables.
fn open_sound(file: &Path) -> anyhow::Result<Option<Connection>> {
    if is_unwritten(file) {
        return Ok(None);
    }
    let database = open_existing(file)?;
    database.busy_timeout(Default::default())?;
    // In this mode SQLite keeps its index of the log in memory, and writes no file for it.
    database.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    check(&database)?;
    Ok(has_tables(&database)?.then_some(database))
}

pub fn has_tables(database: &Connection) -> rusqlite::Result<bool> {
    database.query_row("SELECT count(*) > 0 FROM sqlite_master", [], |row| row.get(0))
}

pub fn check(database: &Connection) -> anyhow::Result<()> {
    let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "{}", verdict.replace('\n', " "));
    Ok(())
}

/// The files that a database lists, as `config.sqlite` does.
pub fn listed(database: &Connection) -> rusqlite::Result<Option<Vec<String>>> {
    if !database.table_exists(None, "files")? {
        return Ok(None);
    }
    let mut names = database.prepare("SELECT name FROM files")?;
    names.query_map([], |row| row.get(0))?.collect::<Result<_, _>>().map(Some)
}
