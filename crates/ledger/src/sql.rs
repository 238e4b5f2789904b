//! The database that a host provides, and typed reading and writing of its rows.

use crate::Error;
use rltbe_engine::Time;
use rltbe_rules::{BucketId, ClientId, LimitId, RuleId};
use serde::{Serialize, de::DeserializeOwned};

/// A SQLite database that belongs to one ledger object.
pub trait Sql {
    /// Runs one statement, and returns its rows.
    fn run(&self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, Error>;

    /// Stores all that `work` writes, or none of it if it fails or the process dies.
    fn transaction(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error>;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Number(f64),
    Text(String),
}

/// What a statement can be given.
pub(crate) trait ToValue {
    fn to_value(&self) -> Value;
}

/// What a column can be read as.
pub(crate) trait FromValue: Sized {
    fn from_value(value: Value) -> Option<Self>;
}

pub(crate) struct Json<T>(pub T);

/// The values of a statement's parameters.
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::ToValue::to_value(&$value)),*] };
}
pub(crate) use values;

/// The columns of one row that have not been read yet.
pub(crate) struct Row(std::vec::IntoIter<Value>);

impl Row {
    pub fn next<T: FromValue>(&mut self) -> Result<T, Error> {
        self.0.next().and_then(T::from_value).ok_or(Error::Damaged)
    }
}

impl dyn Sql + '_ {
    pub(crate) fn execute(&self, statement: &str, values: &[Value]) -> Result<(), Error> {
        self.run(statement, values).map(drop)
    }

    pub(crate) fn rows<T>(
        &self,
        query: &str,
        values: &[Value],
        read: impl Fn(&mut Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let rows = self.run(query, values)?;
        rows.into_iter().map(|row| read(&mut Row(row.into_iter()))).collect()
    }

    /// The row of a query that gives one at most.
    pub(crate) fn row<T>(
        &self,
        query: &str,
        values: &[Value],
        read: impl Fn(&mut Row) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        Ok(self.rows(query, values, read)?.pop())
    }

    /// The value of a query for one value, unless it has none or is null.
    pub(crate) fn value<T: FromValue>(
        &self,
        query: &str,
        values: &[Value],
    ) -> Result<Option<T>, Error> {
        Ok(self.row(query, values, Row::next::<Option<T>>)?.flatten())
    }

    /// One of the documents in the table `facts`.
    pub(crate) fn fact<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T, Error> {
        let stored = self.value("SELECT json FROM facts WHERE name = ?", values![name])?;
        Ok(stored.map(|Json(fact)| fact).unwrap_or_default())
    }

    pub(crate) fn put_fact(&self, name: &str, fact: &impl Serialize) -> Result<(), Error> {
        let write = "INSERT INTO facts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET json = ?2";
        self.execute(write, values![name, Json(fact)])
    }
}

impl ToValue for f64 {
    fn to_value(&self) -> Value {
        Value::Number(*self)
    }
}

impl FromValue for f64 {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Number(number) = value { Some(number) } else { None }
    }
}

/// Versions and ids, which are below 2⁵³.
impl ToValue for u64 {
    fn to_value(&self) -> Value {
        Value::Number(*self as f64)
    }
}

impl FromValue for u64 {
    fn from_value(value: Value) -> Option<Self> {
        f64::from_value(value).map(|number| number as u64)
    }
}

impl ToValue for bool {
    fn to_value(&self) -> Value {
        Value::Number(f64::from(*self))
    }
}

impl FromValue for bool {
    fn from_value(value: Value) -> Option<Self> {
        f64::from_value(value).map(|number| number != 0.0)
    }
}

impl ToValue for Time {
    fn to_value(&self) -> Value {
        Value::Number(self.as_millis())
    }
}

impl FromValue for Time {
    fn from_value(value: Value) -> Option<Self> {
        f64::from_value(value).map(Time::from_millis)
    }
}

impl ToValue for &str {
    fn to_value(&self) -> Value {
        Value::Text((*self).to_owned())
    }
}

impl ToValue for String {
    fn to_value(&self) -> Value {
        Value::Text(self.clone())
    }
}

impl FromValue for String {
    fn from_value(value: Value) -> Option<Self> {
        if let Value::Text(text) = value { Some(text) } else { None }
    }
}

/// Ids are stored as text, since a Durable Object passes numbers as doubles.
macro_rules! stored_as_hex {
    ($($id:ident),*) => {$(
        impl ToValue for $id {
            fn to_value(&self) -> Value {
                Value::Text(self.to_string())
            }
        }

        impl FromValue for $id {
            fn from_value(value: Value) -> Option<Self> {
                u64::from_str_radix(&String::from_value(value)?, 16).ok().map(Self)
            }
        }
    )*};
}
stored_as_hex!(RuleId, LimitId, ClientId, BucketId);

impl<T: Serialize> ToValue for Json<T> {
    fn to_value(&self) -> Value {
        serde_json::to_string(&self.0).map_or(Value::Null, Value::Text)
    }
}

impl<T: DeserializeOwned> FromValue for Json<T> {
    fn from_value(value: Value) -> Option<Self> {
        serde_json::from_str(&String::from_value(value)?).ok().map(Self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value) -> Option<Self> {
        if value == Value::Null { Some(None) } else { T::from_value(value).map(Some) }
    }
}
