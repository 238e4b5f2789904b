//! The ledger's SQL on an embedded SQLite, for `rltbe serve` and for the tests.

use crate::{Error, Sql, Value};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use std::rc::Rc;

/// More than the ledger has statements.
const PREPARED_STATEMENTS: usize = 128;

#[derive(Clone)]
pub struct Sqlite(pub Rc<Connection>);

impl Sqlite {
    pub fn new(connection: Connection) -> Self {
        connection.set_prepared_statement_cache_capacity(PREPARED_STATEMENTS);
        Self(connection.into())
    }

    pub fn in_memory() -> Result<Self, Error> {
        Ok(Self::new(Connection::open_in_memory()?))
    }
}

impl Sql for Sqlite {
    fn run(&self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
        let mut statement = self.0.prepare_cached(statement)?;
        let columns = statement.column_count();
        let read =
            |row: &rusqlite::Row| (0..columns).map(|at| row.get_ref(at).map(Value::from)).collect();
        Ok(statement.query_map(params_from_iter(values), read)?.collect::<Result<_, _>>()?)
    }

    fn transaction(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> {
        let transaction = self.0.unchecked_transaction()?;
        work()?;
        Ok(transaction.commit()?)
    }
}

impl ToSql for Value {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Number(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }))
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef) -> Self {
        match value {
            ValueRef::Integer(whole) => Self::Number(whole as f64),
            ValueRef::Real(number) => Self::Number(number),
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into_owned()),
            ValueRef::Null | ValueRef::Blob(_) => Self::Null,
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Storage(error.to_string())
    }
}
