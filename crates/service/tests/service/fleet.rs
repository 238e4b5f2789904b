//! Isolates in one world, with a cache, a config store, and real ledgers on SQLite.

use rltbe_service::ledger::{Cell, Ledger, Sql};
use rltbe_service::limiter::Span;
use rltbe_service::memory::{Conditions, EPOCH, Fault, Isolate, World};
use rltbe_service::rules::Described;
use rltbe_service::{Edit, Edits, Forward, Io, Reply, Step, Store};
use rusqlite::types::Value as SqlValue;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

pub const ADMIN: &str = "a-token-that-is-too-long-to-be-guessed";
const LATENCY: Span = Span::millis(10.0);

#[derive(Clone)]
pub struct Sqlite(pub Rc<rusqlite::Connection>);

impl Sqlite {
    pub fn new() -> Self {
        Self(rusqlite::Connection::open_in_memory().unwrap().into())
    }
}

impl Sql for Sqlite {
    fn run(&self, statement: &str, values: Vec<Cell>) -> Result<Vec<Cell>, String> {
        let values = values.into_iter().map(|cell| match cell {
            Cell::Number(number) => SqlValue::Real(number),
            Cell::Text(text) => SqlValue::Text(text),
        });
        let mut statement = self.0.prepare_cached(statement).unwrap();
        let (columns, mut cells) = (statement.column_count(), Vec::new());
        let mut rows = statement.query(rusqlite::params_from_iter(values)).unwrap();
        while let Some(row) = rows.next().unwrap() {
            cells.extend((0..columns).filter_map(|at| match row.get_unwrap(at) {
                SqlValue::Integer(whole) => Some(Cell::Number(whole as f64)),
                SqlValue::Real(number) => Some(Cell::Number(number)),
                SqlValue::Text(text) => Some(Cell::Text(text)),
                _ => None,
            }));
        }
        Ok(cells)
    }
}

pub struct Fleet {
    pub world: Rc<World>,
    pub isolates: Vec<Rc<Isolate>>,
    /// The URL and the headers of everything posted to a collector.
    pub posts: Rc<RefCell<Vec<(String, Edits)>>>,
}

impl Fleet {
    /// `rules` is a rules file, a list of rules or one rule.
    pub fn new(size: usize, rules: Value) -> Self {
        let (world, posts) = (World::new(1), Rc::<RefCell<Vec<_>>>::default());
        let secrets = [("RLTBE_SECRET", "secret"), ("RLTBE_ADMIN_TOKEN", ADMIN)];
        world.settings.borrow_mut().extend(secrets.map(|(name, value)| (name, value.to_owned())));
        let (mut ledgers, posted) = (HashMap::new(), posts.clone());
        *world.remote.borrow_mut() = Box::new(move |world, io| match io {
            Io::Ledger { object, message } => {
                let open = || Ledger::open(Box::new(Sqlite::new()), None).unwrap();
                let ledger = ledgers.entry(object.to_owned()).or_insert_with(open);
                Ok(Some(ledger.answer(message, world.clock.now() + EPOCH)?.text))
            }
            Io::Post { url, headers, .. } => {
                posted.borrow_mut().push((url.to_owned(), headers.clone()));
                Ok(None)
            }
            _ => Err("not in this world".to_owned()),
        });
        let file = if rules.get("rules").is_some() { rules } else { json!({ "rules": rules }) };
        let mut fleet = Self { world, isolates: Vec::new(), posts };
        [Store::Cache, Store::Config, Store::Ledger]
            .into_iter()
            .for_each(|store| fleet.mend(store));
        fleet.isolates = (0..size).map(|_| fleet.world.start(&file.to_string())).collect();
        fleet
    }

    pub fn mend(&self, store: Store) {
        self.world.provide(store, Conditions { there: LATENCY, ..Conditions::default() });
    }

    pub fn spoil(&self, store: Store, fault: Fault) {
        let conditions = Conditions { there: LATENCY, fault: Some(fault), ..Conditions::default() };
        self.world.provide(store, conditions);
    }

    pub fn secs(&self) -> f64 {
        self.world.clock.now().as_millis() / 1000.0
    }

    pub fn wait(&self, secs: f64) {
        let clock = self.world.clock.clone();
        self.world.finish(async move { clock.sleep(Span::secs(secs)).await });
    }

    pub fn send(&self, on: usize, request: Described) -> Step {
        self.world.finish(self.isolates[on].clone().admit(request)).unwrap()
    }

    /// 200 stands for a request that is forwarded.
    pub fn status(&self, on: usize, request: Described) -> u16 {
        match self.send(on, request) {
            Step::Answer(reply) => reply.status,
            Step::Forward(_) => 200,
        }
    }

    pub fn forward(&self, on: usize, request: Described) -> Forward {
        match self.send(on, request) {
            Step::Answer(reply) => panic!("not forwarded: {reply:?}"),
            Step::Forward(forward) => forward,
        }
    }

    pub fn answer(&self, on: usize, request: Described) -> Rc<Reply> {
        match self.send(on, request) {
            Step::Answer(reply) => reply,
            Step::Forward(_) => panic!("forwarded"),
        }
    }

    /// `route` is a method and a name, as in `PUT rules`.
    pub fn admin(&self, on: usize, route: &str, body: &str) -> Rc<Reply> {
        let (method, name) = route.split_once(' ').unwrap();
        let request = Described { method: method.to_owned(), ..get(&format!("/.rltbe/{name}")) };
        let request = request.with("authorization", &format!("Bearer {ADMIN}"));
        self.answer(on, Described { body: body.into(), ..request })
    }

    /// The value of a series, as the whole fleet counts it.
    pub fn metric(&self, on: usize, series: &str) -> f64 {
        let text = &self.admin(on, "GET metrics", "").body;
        let line = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        line.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    }

    pub fn logged(&self, event: &str) -> Vec<Value> {
        let log = self.world.log.borrow();
        let lines = log.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line["event"] == event).collect()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.world.clock.stop();
    }
}

pub fn get(path: &str) -> Described {
    Described::new("GET", &format!("https://api.example.com{path}")).from("192.0.2.1")
}

pub fn header<'a>(edits: &'a Edits, wanted: &str) -> Option<&'a str> {
    let mut written = edits.iter().filter(|(edit, ..)| matches!(edit, Edit::Set | Edit::Append));
    written.find(|(_, name, _)| *name == wanted).map(|(.., value)| value)
}
