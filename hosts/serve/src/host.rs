//! This machine's side of `Host`: the environment, the log, HTTP and the files in the data folder.

use crate::store::Stores;
use anyhow::Context;
use reqwest::{Client, RequestBuilder, redirect::Policy};
use rltbe_service::limiter::answer::Timestamp;
use rltbe_service::limiter::{Span, Time};
use rltbe_service::{Edits, Host, Io, Level, Pending, Sight, Store, TIMED_OUT};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::future::ready;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

const USUAL_FOLDER: &str = "rltbe-data";
pub const NO_FOLDER: &str = "With a quota, give --data. A server that is started in another folder would otherwise count every quota afresh. To keep what an earlier run without it has counted, give --data rltbe-data.";
const LARGEST_LEDGER_ANSWER: usize = 64 * 1024 * 1024;

pub struct Machine {
    variables: HashMap<String, String>,
    stores: Stores,
    seed: Vec<u8>,
    client: OnceCell<Result<Client, String>>,
    is_private: bool,
    is_folder_given: bool,
    sight: Sight,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

pub fn duration(span: Span) -> Duration {
    Duration::try_from_secs_f64(span.as_secs()).unwrap_or_default()
}

pub async fn within<T>(
    span: Span,
    work: impl Future<Output = Result<T, String>>,
) -> Result<T, String> {
    let late = || Err(format!("{TIMED_OUT} {} ms", span.as_millis()));
    tokio::time::timeout(duration(span), work).await.unwrap_or_else(|_| late())
}

fn random_hex() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

impl Machine {
    /// With no `RLTBE_SECRET`, one is made and kept with the data.
    pub fn open(given: Option<&Path>, is_private: bool, sight: Sight) -> anyhow::Result<Self> {
        let folder = given.unwrap_or(Path::new(USUAL_FOLDER));
        let stores = Stores::open(folder).with_context(|| folder.display().to_string())?;
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut variables: HashMap<_, _> =
            names.filter_map(|name| Some((name.clone(), variable(&name)?))).collect();
        if !variables.contains_key("RLTBE_SECRET") {
            let secret = stores.get("secret")?.map_or_else(random_hex, Ok)?;
            stores.put("secret", &secret)?;
            variables.insert("RLTBE_SECRET".to_owned(), secret);
        }
        Ok(Self {
            variables,
            stores,
            seed: random_hex()?.into(),
            client: OnceCell::new(),
            is_private,
            is_folder_given: given.is_some(),
            sight,
        })
    }

    /// Tends the ledger's files. It is called each second, and once more before the server stops.
    pub async fn tend(&self, is_last: bool) {
        let woken = match is_last {
            true => self.stores.wake_all(self.now()),
            false => self.stores.wake_one(self.now()),
        };
        if let Err(error) = self.stores.flush().await.and(woken.map_err(Into::into)) {
            self.complain("ledger_error", &format!("{error:#}"));
        }
    }

    pub fn complain(&self, event: &str, message: &str) {
        let time = Timestamp::at_or_before(self.now()).to_string();
        self.log(
            Level::Error,
            &serde_json::json!({ "event": event, "time": time, "message": message }).to_string(),
        );
    }

    /// Starts a call, which reads as much of the answer as shows it to be over `most` bytes.
    fn call(
        &self,
        io: Io,
        headers: &Edits,
        most: usize,
        request: impl FnOnce(&Client) -> RequestBuilder,
    ) -> Pending {
        let new = || {
            Client::builder().redirect(Policy::none()).build().map_err(|error| error.to_string())
        };
        let request = self.client.get_or_init(new).as_ref().map(request).map_err(String::clone);
        let request = request
            .map(|it| headers.iter().fold(it, |it, (_, name, value)| it.header(name, value)));
        let fetch = async move {
            // The error would otherwise repeat the URL, which may hold a secret.
            let describe =
                |error: reqwest::Error| format!("{:#}", anyhow::Error::new(error.without_url()));
            let (mut response, mut body) = (request?.send().await.map_err(describe)?, Vec::new());
            while body.len() <= most
                && let Some(chunk) = response.chunk().await.map_err(describe)?
            {
                body.extend_from_slice(&chunk);
            }
            Ok((response.status().as_u16(), String::from_utf8_lossy(&body).into_owned()))
        };
        let (task, judge) = (tokio::task::spawn_local(within(io.deadline(), fetch)), io.judge());
        Box::pin(async move { task.await.map_err(|error| error.to_string())?.and_then(judge) })
    }
}

impl Host for Machine {
    fn now(&self) -> Time {
        Time::from_millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as f64)
    }

    fn seed(&self) -> Vec<u8> {
        self.seed.clone()
    }

    fn setting(&self, name: &str) -> Option<String> {
        self.variables.get(name).cloned()
    }

    fn log(&self, level: Level, line: &str) {
        let _ = match level {
            Level::Info => writeln!(std::io::stdout(), "{line}"),
            Level::Error => writeln!(std::io::stderr(), "{line}"),
        };
    }

    fn has(&self, store: Store) -> bool {
        match store {
            Store::Cache => false,
            Store::Config => true,
            Store::Ledger => !self.variables.contains_key("RLTBE_LEDGER_URL"),
        }
    }

    fn binds(&self, _: &str) -> bool {
        false
    }

    fn is_private(&self) -> bool {
        self.is_private
    }

    fn sight(&self) -> Sight {
        self.sight
    }

    fn lacks_for_quotas(&self) -> Option<&str> {
        (self.has(Store::Ledger) && !self.is_folder_given).then_some(NO_FOLDER)
    }

    fn start(&self, io: Io) -> Pending {
        let done = match io {
            Io::Sleep(span) => {
                let sleep = tokio::time::sleep(duration(span));
                return Box::pin(async {
                    sleep.await;
                    Ok(None)
                });
            }
            Io::Post { url, headers, body } => {
                return self.call(io, headers, 0, |it| it.post(url).body(body.to_owned()));
            }
            Io::FarLedger { url, headers, message } => {
                return self.call(io, headers, LARGEST_LEDGER_ANSWER, |it| {
                    it.post(url).body(message.to_owned())
                });
            }
            Io::Get { url, service: None, headers, most } => {
                return self.call(io, headers, most, |it| it.get(url));
            }
            Io::Verify { algorithm, key, signed, signature } => {
                Ok(rltbe_signatures::is_genuine(algorithm, key, signed, signature)
                    .then(String::new))
            }
            Io::ConfigGet { key } => self.stores.get(key).map_err(|error| error.to_string()),
            Io::ConfigPut { key, text } => {
                self.stores.put(key, text).map(|()| None).map_err(|error| error.to_string())
            }
            Io::Ledger { object, message } => {
                let answer = self.stores.answer(object, message, self.now());
                answer.map(Some).map_err(|error| format!("{error:#}"))
            }
            _ => Err("that needs a binding, which only a Worker has".to_owned()),
        };
        Box::pin(ready(done))
    }
}
