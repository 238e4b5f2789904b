//! The Durable Object: a ledger over the object's SQLite storage and alarm.

use crate::host::now;
use rltbe_service::ledger::{self, Cell, Sql};
use rltbe_service::limiter::{Span, Time};
use std::cell::{OnceCell, RefCell};
use std::time::Duration;
use worker::{DurableObject, Env, Request, Response, Result, State, durable_object};
use worker::{SqlStorage, SqlStorageValue as Value};

/// Holds the buckets of `synced` and `exact` rules, and the fleet's counters. Bind it as
/// `RLTBE_LEDGER`, with SQLite storage.
#[durable_object(alarm)]
pub struct Ledger {
    state: State,
    opened: OnceCell<RefCell<ledger::Ledger>>,
}

impl DurableObject for Ledger {
    fn new(state: State, _: Env) -> Self {
        Self { state, opened: OnceCell::new() }
    }

    async fn fetch(&self, mut request: Request) -> Result<Response> {
        let message = request.text().await?;
        let answered = self.open().await?.borrow_mut().answer(&message, now())?;
        self.set_alarm(answered.alarm).await?;
        Response::ok(answered.text)
    }

    async fn alarm(&self) -> Result<Response> {
        let next = self.open().await?.borrow_mut().sweep(now())?;
        self.set_alarm(next).await?;
        Response::empty()
    }
}

impl Ledger {
    async fn open(&self) -> Result<&RefCell<ledger::Ledger>> {
        if let Some(opened) = self.opened.get() {
            return Ok(opened);
        }
        let storage = self.state.storage();
        let alarm = storage.get_alarm().await?.map(|at| Time::from_millis(at as f64));
        let opened = ledger::Ledger::open(Box::new(Storage(storage.sql())), alarm)?;
        Ok(self.opened.get_or_init(|| opened.into()))
    }

    async fn set_alarm(&self, wait: Option<Span>) -> Result<()> {
        let Some(wait) = wait else { return Ok(()) };
        self.state.storage().set_alarm(Duration::from_millis(wait.as_millis() as u64)).await
    }
}

struct Storage(SqlStorage);

impl Sql for Storage {
    fn run(&self, statement: &str, values: Vec<Cell>) -> Result<Vec<Cell>, String> {
        let to_value = |cell| match cell {
            Cell::Number(number) => Value::Float(number),
            Cell::Text(text) => Value::String(text),
        };
        let to_cell = |value| match value {
            Value::Integer(whole) => Some(Cell::Number(whole as f64)),
            Value::Float(number) => Some(Cell::Number(number)),
            Value::String(text) => Some(Cell::Text(text)),
            _ => None,
        };
        let cursor = self.0.exec(statement, values.into_iter().map(to_value).collect::<Vec<_>>());
        let rows = cursor.and_then(|cursor| cursor.raw().collect::<Result<Vec<_>>>());
        Ok(rows
            .map_err(|error| error.to_string())?
            .into_iter()
            .flatten()
            .filter_map(to_cell)
            .collect())
    }
}
