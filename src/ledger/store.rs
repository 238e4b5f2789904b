//! The ledger's tables. A later format must migrate these in [`Store::open`].

use rltbe_limiter::ledger::Account;
use rltbe_limiter::telemetry::{BINS, Bin, Board, hex};
use rltbe_limiter::{Bucket, Time};
use worker::{Result, SqlStorage, SqlStorageValue as Value};

const FORMAT: f64 = 1.0;

/// Times are milliseconds since 1970, and a key is its digest in hexadecimal. `full_at` has no
/// index, which would double the rows written.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS format (version INTEGER NOT NULL);
    INSERT INTO format SELECT 1 WHERE NOT EXISTS (SELECT * FROM format);
    CREATE TABLE IF NOT EXISTS accounts (key TEXT PRIMARY KEY, level REAL NOT NULL, at REAL NOT NULL, full_at REAL NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS board (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS history (at INTEGER PRIMARY KEY, json TEXT NOT NULL);
    SELECT version FROM format";

pub struct Store(SqlStorage);

fn number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(whole) => Some(whole as f64),
        Value::Float(number) => Some(number),
        _ => None,
    }
}

impl Store {
    pub fn open(sql: SqlStorage) -> Result<Self> {
        let store = Self(sql);
        match store.numbers(TABLES, Vec::new())?[..] {
            [FORMAT] => Ok(store),
            _ => {
                Err("the ledger was written by a later release of R-LTBE, and is left as it is"
                    .into())
            }
        }
    }

    /// Every value of every row, in one list.
    fn run(&self, query: &str, values: Vec<Value>) -> Result<Vec<Value>> {
        Ok(self.0.exec(query, values)?.raw().collect::<Result<Vec<_>>>()?.concat())
    }

    fn numbers(&self, query: &str, values: Vec<Value>) -> Result<Vec<f64>> {
        Ok(self.run(query, values)?.iter().filter_map(number).collect())
    }

    fn documents<T: serde::de::DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let parse = |value| match value {
            Value::String(text) => super::parse(&text),
            _ => Err("the ledger holds something other than JSON".into()),
        };
        self.run(query, Vec::new())?.into_iter().map(parse).collect()
    }

    pub fn bucket(&self, digest: u64) -> Result<Option<Bucket>> {
        Ok(
            match self
                .numbers("SELECT level, at FROM accounts WHERE key = ?", vec![hex(digest).into()])?
                [..]
            {
                [level, at] => Some(Bucket { level, at: Time::from_millis(at) }),
                _ => None,
            },
        )
    }

    pub fn put_account(&self, digest: u64, Account { bucket, full_at }: Account) -> Result<()> {
        let row = vec![
            hex(digest).into(),
            bucket.level.into(),
            bucket.at.as_millis().into(),
            full_at.as_millis().into(),
        ];
        self.run("INSERT OR REPLACE INTO accounts VALUES (?, ?, ?, ?)", row).map(drop)
    }

    /// Returns how many accounts are left and when the first will be full, unless none is.
    pub fn remove_full(&self, now: Time) -> Result<Option<(f64, Time)>> {
        self.run("DELETE FROM accounts WHERE full_at <= ?", vec![now.as_millis().into()])?;
        Ok(match self.numbers("SELECT count(*), min(full_at) FROM accounts", Vec::new())?[..] {
            [rows, first_full] => Some((rows, Time::from_millis(first_full))),
            _ => None,
        })
    }

    pub fn board(&self) -> Result<Board> {
        Ok(self.documents("SELECT json FROM board")?.pop().unwrap_or_default())
    }

    pub fn history(&self) -> Result<Vec<Bin>> {
        self.documents("SELECT json FROM history ORDER BY at")
    }

    pub fn put_board(&self, board: &Board, closed: Option<Bin>) -> Result<()> {
        self.run(
            "INSERT OR REPLACE INTO board VALUES (1, ?)",
            vec![serde_json::to_string(board)?.into()],
        )?;
        if let Some(bin) = closed {
            self.run(
                "INSERT OR REPLACE INTO history VALUES (?, ?)",
                vec![bin.at.into(), serde_json::to_string(&bin)?.into()],
            )?;
            self.run(
                "DELETE FROM history WHERE at < ?",
                vec![(bin.at - BINS as f64 * Bin::LENGTH.as_millis()).into()],
            )?;
        }
        Ok(())
    }
}
