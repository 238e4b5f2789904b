//! The data folder: a SQLite file for each ledger object, as on Cloudflare, and one for the live rules.
//!
//! A change is in the file's log before it is answered, so it outlives the process. To outlive a loss of
//! power it must be flushed to the disk too: an operator's change is at once, and counts each second.

use anyhow::Context;
use rltbe_ledger::{Error, Ledger, Sqlite};
use rltbe_service::limiter::Time;
use rusqlite::{Connection, OptionalExtension};
use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// 16 for keys, and one for the totals of each limiter that has a `name`.
const MOST_OBJECTS: usize = 128;

struct Object {
    sql: Sqlite,
    ledger: Ledger,
    alarm: Option<Time>,
    /// SQLite's write-ahead log, which holds every change that SQLite has not flushed itself.
    log: Arc<File>,
    /// How many rows had been changed when that was last flushed.
    flushed: u64,
}

impl Object {
    fn open(file: &Path, now: Time) -> anyhow::Result<Self> {
        let sql = Sqlite::new(connect(file, "NORMAL")?);
        let ledger = Ledger::open(Box::new(sql.clone()), Some(now), now)?;
        let log = File::options().append(true).open(file.with_extension("sqlite-wal"))?.into();
        Ok(Self { sql, ledger, alarm: Some(now), log, flushed: 0 })
    }

    fn unflushed_log(&mut self) -> Option<Arc<File>> {
        let changes = self.sql.0.total_changes();
        (std::mem::replace(&mut self.flushed, changes) != changes).then(|| self.log.clone())
    }

    fn wake(&mut self, now: Time) -> Result<(), Error> {
        self.alarm = None;
        self.alarm = self.ledger.wake(now)?.map(|wait| now + wait);
        Ok(())
    }
}

pub struct Stores {
    folder: PathBuf,
    config: Connection,
    objects: RefCell<HashMap<String, Object>>,
}

/// The file stays locked for as long as it is open.
fn connect(path: &Path, synchronous: &str) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Default::default())?;
    connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL")?;
    connection.pragma_update(None, "synchronous", synchronous)?;
    Ok(connection)
}

impl Stores {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let mut builder = std::fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(folder)?;
        let config = connect(&folder.join("config.sqlite"), "FULL")
            .context("cannot open it; is another server using it?")?;
        config.execute_batch(
            "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, text TEXT NOT NULL)",
        )?;
        Ok(Self { folder: folder.to_owned(), config, objects: RefCell::default() })
    }

    pub fn get(&self, key: &str) -> rusqlite::Result<Option<String>> {
        self.config
            .query_row("SELECT text FROM entries WHERE key = ?", [key], |row| row.get(0))
            .optional()
    }

    pub fn put(&self, key: &str, text: &str) -> rusqlite::Result<()> {
        self.config.execute("INSERT OR REPLACE INTO entries VALUES (?, ?)", [key, text]).map(drop)
    }

    pub fn answer(&self, name: &str, message: &str, now: Time) -> anyhow::Result<String> {
        let mut objects = self.objects.borrow_mut();
        let is_full = objects.len() >= MOST_OBJECTS;
        let object = match objects.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(_) if is_full => {
                anyhow::bail!("a server keeps at most {MOST_OBJECTS} ledger objects")
            }
            Entry::Vacant(place) => {
                let file = self.folder.join(format!("{}.sqlite", name.replace(':', "-")));
                place.insert(Object::open(&file, now).with_context(|| file.display().to_string())?)
            }
        };
        let answered = object.ledger.answer(message, now)?;
        object.alarm = answered.alarm.map(|wait| now + wait).or(object.alarm);
        if answered.is_urgent
            && let Some(log) = object.unflushed_log()
        {
            log.sync_data()?;
        }
        Ok(answered.text)
    }

    /// Wakes one object that is due, so that no pause is long.
    pub fn wake_one(&self, now: Time) -> Result<(), Error> {
        let mut objects = self.objects.borrow_mut();
        let due = objects.values_mut().find(|object| object.alarm.is_some_and(|at| at <= now));
        due.map_or(Ok(()), |object| object.wake(now))
    }

    /// Has every object store what it has only in memory.
    pub fn wake_all(&self, now: Time) -> Result<(), Error> {
        self.objects.borrow_mut().values_mut().try_for_each(|object| object.wake(now))
    }

    /// Flushes what has changed to the disk, on another thread, so that no request waits for it.
    pub async fn flush(&self) -> anyhow::Result<()> {
        let logs: Vec<_> =
            self.objects.borrow_mut().values_mut().filter_map(Object::unflushed_log).collect();
        if !logs.is_empty() {
            tokio::task::spawn_blocking(move || logs.iter().try_for_each(|log| log.sync_data()))
                .await??;
        }
        Ok(())
    }
}
