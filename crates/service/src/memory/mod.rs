//! A platform in memory, for the tests and the simulator: any number of isolates, a virtual clock,
//! and stores that are slow or fail on cue. The same seed gives the same run.

mod clock;

pub use clock::Clock;

use crate::{
    BuiltIn, Edits, Fetch, Host, Hosted, Incoming, Io, IoError, Level, Pending, Platform, Response,
    Service, Step, Store,
};
use rltbe_limiter::rules::{Described, Request, Target};
use rltbe_limiter::{Span, Time};
use serde_json::{Map, Value};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;

/// Isolates' clocks start well above zero, so that one which runs behind stays positive.
pub const EPOCH: Span = Span::secs(1.8e9);

/// The least and the most milliseconds.
pub const SLOW_READ: std::ops::Range<u32> = 30..300;

type Outcome = Result<Option<String>, IoError>;
type Remote = dyn FnMut(&World, Io) -> Outcome;

pub struct World {
    pub platform: Cell<Platform>,
    pub clock: Rc<Clock>,
    pub random: RefCell<fastrand::Rng>,
    pub settings: RefCell<BTreeMap<&'static str, String>>,
    /// What the cache and the config store hold, and until when. The config store also stands in
    /// for the user's KV namespaces, and for the web by URL.
    pub entries: RefCell<BTreeMap<String, (String, Option<Time>)>>,
    /// Answers for the ledger and for signatures.
    pub remote: RefCell<Box<Remote>>,
    /// The URL and the headers of each POST that has been made.
    pub posts: RefCell<Vec<(String, Edits)>>,
    /// What each of them is answered.
    pub post_answer: RefCell<Response>,
    pub log: RefCell<Vec<String>>,
    stores: RefCell<BTreeMap<u8, Conditions>>,
    written_at: RefCell<BTreeMap<String, Time>>,
}

/// How a store behaves.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    /// Until a call takes effect.
    pub there: Span,
    /// From then until it is answered.
    pub back: Span,
    /// How much longer a write takes to show.
    pub write_lag: Span,
    /// The part of all reads that find their entry evicted.
    pub evictions: f64,
    /// The part of all writes that vanish.
    pub lost_writes: f64,
    /// The part of the writes that vanish because they come within a second of the entry's last.
    pub ignored_overwrites: f64,
    /// The part of all reads whose answer takes [`SLOW_READ`] longer.
    pub slow_reads: f64,
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Fails,
    /// The call has no effect, and ends at its deadline.
    Hangs,
    /// The call takes effect, and then fails.
    LosesAnswers,
}

pub struct Isolate {
    pub host: MemoryHost,
    pub service: Service,
}

pub struct MemoryHost {
    world: Rc<World>,
    pub clock_error: Cell<Span>,
    /// An isolate that has been shut down starts no more I/O.
    pub is_alive: Cell<bool>,
}

impl World {
    /// It has no stores until they are [provided](Self::provide).
    pub fn new(seed: u64) -> Rc<Self> {
        let remote: Box<Remote> = Box::new(|_, _| Err(IoError::failed("nothing is there")));
        Rc::new(Self {
            platform: Cell::default(),
            clock: Rc::default(),
            random: fastrand::Rng::with_seed(seed).into(),
            settings: RefCell::default(),
            entries: RefCell::default(),
            remote: remote.into(),
            posts: RefCell::default(),
            post_answer: Response { status: 204, ..Response::default() }.into(),
            log: RefCell::default(),
            stores: RefCell::default(),
            written_at: RefCell::default(),
        })
    }

    pub fn provide(&self, store: Store, conditions: Conditions) {
        self.stores.borrow_mut().insert(store as u8, conditions);
    }

    pub fn remove(&self, store: Store) {
        self.stores.borrow_mut().remove(&(store as u8));
    }

    fn conditions(&self, store: Store) -> Conditions {
        self.stores.borrow().get(&(store as u8)).copied().unwrap_or_default()
    }

    pub fn start(self: &Rc<Self>, rules: &str) -> Rc<Isolate> {
        let clock_error = Span::ZERO.into();
        let is_alive = true.into();
        let host = MemoryHost { world: self.clone(), clock_error, is_alive };
        Rc::new(Isolate { service: Service::new(BuiltIn::read(rules), &host), host })
    }

    /// Moves the clock until `work` is done. `None` if it waits for something that never comes.
    pub fn finish<T: 'static>(&self, work: impl Future<Output = T> + 'static) -> Option<T> {
        let (result, finished) = std::sync::mpsc::channel();
        drop(self.clock.spawn(async move { result.send(work.await) }));
        loop {
            match finished.try_recv() {
                Err(_) if self.clock.step(Time::ZERO + EPOCH) => {}
                result => return result.ok(),
            }
        }
    }

    fn happens(&self, chance: f64) -> bool {
        chance > 0.0 && self.random.borrow_mut().f64() < chance
    }

    /// Lets `effect` happen to a store as its conditions say.
    fn call(
        self: &Rc<Self>,
        store: Store,
        io: Io,
        effect: impl FnOnce(&World) -> Outcome + 'static,
    ) -> Pending {
        let Conditions { there, mut back, write_lag, lost_writes, slow_reads, fault, .. } =
            self.conditions(store);
        let is_write = matches!(io, Io::CachePut { .. } | Io::KvPut { .. });
        let is_lost = is_write && self.random.borrow_mut().f64() < lost_writes;
        if !is_write && self.happens(slow_reads) {
            back = back + Span::millis(self.random.borrow_mut().u32(SLOW_READ).into());
        }
        let there = if is_write { there + write_lag } else { there };
        let world = self.clone();
        let deadline = io.deadline();
        self.clock.spawn(async move {
            world.clock.sleep(if fault == Some(Fault::Hangs) { deadline } else { there }).await;
            let arrives = !is_lost && matches!(fault, None | Some(Fault::LosesAnswers));
            let outcome = if arrives { effect(&world) } else { Ok(None) };
            if back > Span::ZERO {
                world.clock.sleep(back).await;
            }
            match fault {
                None => outcome,
                Some(Fault::Hangs) => Err(IoError::TimedOut(deadline)),
                Some(_) => Err(IoError::failed("out of order")),
            }
        })
    }

    fn get(self: &Rc<Self>, store: Store, io: Io, key: &str) -> Pending {
        let key = key.to_owned();
        self.call(store, io, move |world| {
            if world.happens(world.conditions(store).evictions) {
                world.entries.borrow_mut().remove(&key);
            }
            let entry = world.entries.borrow().get(&key).cloned();
            let is_fresh = |until: &Option<Time>| until.is_none_or(|end| world.clock.now() < end);
            Ok(entry.filter(|(_, until)| is_fresh(until)).map(|(text, _)| text))
        })
    }

    fn put(self: &Rc<Self>, store: Store, io: Io, entry: [&str; 2], life: Option<Span>) -> Pending {
        let [key, text] = entry.map(str::to_owned);
        self.call(store, io, move |world| {
            let now = world.clock.now();
            let last_write = world.written_at.borrow().get(&key).copied();
            let is_soon = last_write.is_some_and(|last| now.since(last) < Span::SECOND);
            if !(is_soon && world.happens(world.conditions(store).ignored_overwrites)) {
                world.written_at.borrow_mut().insert(key.clone(), now);
                world.entries.borrow_mut().insert(key, (text, life.map(|life| now + life)));
            }
            Ok(None)
        })
    }
}

impl Host for MemoryHost {
    fn platform(&self) -> Platform {
        self.world.platform.get()
    }

    fn now(&self) -> Time {
        let exact = self.world.clock.now() + EPOCH + self.clock_error.get();
        Time::from_millis(exact.as_millis().floor())
    }

    fn seed(&self) -> Vec<u8> {
        self.world.random.borrow_mut().u64(..).to_le_bytes().into()
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.world.settings.borrow().get(name).cloned()
    }

    fn log(&self, _: Level, line: &str) {
        self.world.log.borrow_mut().push(line.to_owned());
    }

    fn has(&self, store: Store) -> bool {
        self.world.stores.borrow().contains_key(&(store as u8))
    }

    fn binds(&self, name: &str) -> bool {
        self.has(Store::Config) && !name.starts_with("RLTBE_")
    }

    fn start(&self, io: Io) -> Pending {
        let world = &self.world;
        match io {
            _ if !self.is_alive.get() => Box::pin(ready(Err(IoError::failed("shut down")))),
            Io::Sleep(span) => {
                let clock = world.clock.clone();
                world.clock.spawn(async move {
                    clock.sleep(span).await;
                    Ok(None)
                })
            }
            Io::CacheGet { url } => world.get(Store::Cache, io, url),
            Io::CachePut { url, text, lifetime } => {
                world.put(Store::Cache, io, [url, text], Some(lifetime))
            }
            Io::KvGet { key, .. } => world.get(Store::Config, io, key),
            Io::KvPut { key, text, .. } => world.put(Store::Config, io, [key, text], None),
            Io::Ledger { object, message } => {
                let object = object.to_owned();
                let message = message.to_owned();
                world.call(Store::Ledger, io, move |world| {
                    world.remote.borrow_mut()(
                        world,
                        Io::Ledger { object: &object, message: &message },
                    )
                })
            }
            Io::Verify { .. } => Box::pin(ready(world.remote.borrow_mut()(world, io))),
        }
    }

    fn fetch(&self, Fetch { url, headers, body, .. }: Fetch) -> Pending<Response> {
        if body.is_some() && self.is_alive.get() {
            self.world.posts.borrow_mut().push((url.to_owned(), headers.clone()));
            return Box::pin(ready(Ok(self.world.post_answer.borrow().clone())));
        }
        let entry = self.start(Io::config_get(url));
        Box::pin(async {
            Ok(match entry.await? {
                Some(body) => Response { status: 200, body, retry_after: None },
                None => Response { status: 404, ..Response::default() },
            })
        })
    }
}

impl Isolate {
    pub fn on(&self) -> Hosted<'_> {
        self.service.on(&self.host)
    }

    /// Does what a host does with a request, up to the point of forwarding it.
    pub async fn admit(self: Rc<Self>, request: Described) -> Step {
        let step = self.on().admit(&request).await;
        self.start_jobs();
        step
    }

    pub fn start_jobs(self: &Rc<Self>) {
        for job in self.on().jobs() {
            let isolate = self.clone();
            self.host.world.clock.run(async move { isolate.on().run(job).await });
        }
    }
}

impl Incoming for Described {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    fn read_head(&self, request: &mut Request) {
        self.fill(request);
    }

    fn cf(&self, _: &[String]) -> Option<Map<String, Value>> {
        self.cf.clone()
    }

    fn id(&self) -> Option<&str> {
        None
    }

    fn read_body(&self, _: usize, _: Span) -> Pending<usize> {
        Box::pin(ready(Ok(self.body.len())))
    }

    fn copy_body(&self, start: &mut [u8]) {
        for (to, from) in start.iter_mut().zip(&self.body) {
            *to = *from;
        }
    }
}
