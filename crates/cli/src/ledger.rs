//! `rltbe ledger`, which only the npm package has: it holds a ledger for other processes. `npm/ledger/` has
//! its server and its files, and `rltbe/testing` keeps the same objects in memory.

use crate::output::Output;
use crate::system;
use anyhow::anyhow;
use js_sys::Array;
use rltbe_service::ledger::{Error, Ledger, Sql, Value};
use rltbe_service::limiter::{Span, Time};
use rltbe_service::{Lender, Reply, pairs_in};
use std::net::SocketAddr;
use wasm_bindgen::prelude::*;

#[derive(clap::Args)]
#[command(after_help = "\
It needs RLTBE_SECRET. Give each process that shares it the same secret, and this server's URL as RLTBE_LEDGER_URL.
If RLTBE_LEDGER_TOKEN is set, they need that too.")]
pub struct Args {
    /// Any address but loopback needs RLTBE_LEDGER_TOKEN
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// The folder for the ledger, which `rltbe serve` can open too
    #[arg(long, value_name = "DIR", default_value = "rltbe-data")]
    data: String,
}

#[wasm_bindgen(raw_module = "rltbe:system")]
extern "C" {
    /// Ends when the server has been told to stop.
    #[wasm_bindgen(catch, js_namespace = system, js_name = holdLedger)]
    async fn hold_ledger(host: &str, port: u16, data: &str, gate: Gate) -> Result<(), JsValue>;
}

pub async fn run(Args { listen, data }: Args) -> anyhow::Result<Output> {
    let lender = Lender::new(&system::setting, listen.ip().is_loopback());
    let gate = Gate(lender.map_err(anyhow::Error::msg)?);
    let held = hold_ledger(&listen.ip().to_string(), listen.port(), &data, gate).await;
    held.map_err(|thrown| anyhow!(system::message_of(thrown)))?;
    Ok(Output::default())
}

/// Says who may send a message.
#[wasm_bindgen]
pub struct Gate(Lender);

#[wasm_bindgen]
impl Gate {
    #[wasm_bindgen(getter, js_name = largestMessage)]
    pub fn largest_message(&self) -> usize {
        Lender::LARGEST_MESSAGE
    }

    /// `headers` has a line for each name and each value. Gives the name of the object that the request is
    /// for, or else the status and the body of its refusal.
    pub fn enter(&self, headers: &str) -> JsValue {
        let header = |wanted: &str| Some(pairs_in(headers).find(|(name, _)| *name == wanted)?.1);
        match self.0.object(&header).map_err(Reply::from) {
            Ok(object) => object.into(),
            Err(reply) => Array::of2(&reply.status.into(), &reply.body.into()).into(),
        }
    }
}

#[wasm_bindgen]
extern "C" {
    /// One SQLite database, as `npm/ledger/object.js` wraps it.
    #[wasm_bindgen(typescript_type = "{ run(statement: string, values: any[]): unknown[][] }")]
    pub type Database;
    /// Gives a list of rows, each a list of values.
    #[wasm_bindgen(method, catch)]
    fn run(this: &Database, statement: &str, values: &Array) -> Result<Array, JsValue>;
}

impl Sql for Database {
    fn run(&self, statement: &str, values: &[Value]) -> Result<Vec<Vec<Value>>, Error> {
        let given = |value: &Value| match value {
            Value::Null => JsValue::NULL,
            Value::Number(number) => JsValue::from(*number),
            Value::Text(text) => JsValue::from(text),
        };
        let taken = |value: JsValue| {
            let number = value.as_f64().map(Value::Number);
            number.or_else(|| value.as_string().map(Value::Text)).unwrap_or(Value::Null)
        };
        let rows = Database::run(self, statement, &values.iter().map(given).collect())
            .map_err(|thrown| Error::Storage(system::message_of(thrown)))?;
        Ok(rows.iter().map(|row| Array::from(&row).iter().map(taken).collect()).collect())
    }

    fn transaction(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> {
        let execute = |statement| Sql::run(self, statement, &[]).map(drop);
        execute("BEGIN")?;
        let outcome = work().and_then(|()| execute("COMMIT"));
        if outcome.is_err() {
            // After some failures SQLite has rolled back by itself.
            let _ = execute("ROLLBACK");
        }
        outcome
    }
}

/// One of the ledger's objects.
#[wasm_bindgen]
pub struct LedgerObject {
    ledger: Ledger,
    alarm: Option<Time>,
    /// Whether the last message was an operator's change, which must reach the disk at once.
    #[wasm_bindgen(readonly, js_name = isUrgent)]
    pub is_urgent: bool,
}

#[wasm_bindgen]
impl LedgerObject {
    #[wasm_bindgen(constructor)]
    pub fn open(database: Database, now: f64) -> Result<Self, JsError> {
        let now = Time::from_millis(now);
        let ledger = Ledger::open(Box::new(database), Some(now), now)?;
        Ok(Self { ledger, alarm: Some(now), is_urgent: false })
    }

    pub fn answer(&mut self, message: &str, now: f64) -> Result<String, JsError> {
        let now = Time::from_millis(now);
        let answered = self.ledger.answer(message, now)?;
        self.set_alarm(answered.alarm, now);
        self.is_urgent = answered.is_urgent;
        Ok(answered.text)
    }

    #[wasm_bindgen(js_name = isDue)]
    pub fn is_due(&self, now: f64) -> bool {
        self.alarm.is_some_and(|at| at <= Time::from_millis(now))
    }

    /// Stores what is only in memory, and removes what has run out.
    pub fn wake(&mut self, now: f64) -> Result<(), JsError> {
        let now = Time::from_millis(now);
        self.alarm = None;
        let wait = self.ledger.wake(now)?;
        self.set_alarm(wait, now);
        Ok(())
    }

    fn set_alarm(&mut self, wait: Option<Span>, now: Time) {
        self.alarm = wait.map(|wait| now + wait).or(self.alarm);
    }
}
