//! HTTP calls from the native command.

use crate::doctor::{Answer, Call, DEADLINE, MOST_BYTES};
use reqwest::{Client, Method, RequestBuilder, redirect::Policy};
use rltbe_limiter::Span;
use std::cell::RefCell;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

pub struct Network {
    /// Each has one connection, and is held for as long as a call lasts.
    clients: RefCell<BTreeMap<usize, Arc<Mutex<Client>>>>,
    runtime: Runtime,
}

fn duration(span: Span) -> Duration {
    Duration::from_secs_f64(span.as_secs())
}

impl Network {
    pub fn new() -> anyhow::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { clients: RefCell::default(), runtime })
    }

    fn client(&self, connection: usize) -> anyhow::Result<Arc<Mutex<Client>>> {
        Ok(match self.clients.borrow_mut().entry(connection) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let client = Client::builder().redirect(Policy::none()).no_proxy();
                let client = client.user_agent("rltbe-doctor").build()?;
                place.insert(Arc::new(client.into())).clone()
            }
        })
    }

    /// Gives each call's answer, or why it has none. This blocks, and is `async` only as the Wasm's must be.
    pub async fn send_all(&self, calls: &[Call]) -> anyhow::Result<Vec<Result<Answer, String>>> {
        let clients = calls.iter().map(|call| self.client(call.connection));
        let clients = clients.collect::<anyhow::Result<Vec<_>>>()?;
        let start = Instant::now();
        let mut tasks = Vec::new();
        for (call, client) in calls.iter().cloned().zip(clients) {
            let due = start + duration(call.after);
            let method = Method::from_bytes(call.method.as_bytes())?;
            tasks.push(self.runtime.spawn(async move {
                sleep_until(due).await;
                let in_turn = async {
                    let client = client.lock().await;
                    send(client.request(method, &call.url), call).await
                };
                match timeout_at(due + duration(DEADLINE), in_turn).await {
                    Ok(answer) => answer.map_err(|error| cause(error.without_url())),
                    Err(_) => Err(format!("no answer in {} s", DEADLINE.as_secs())),
                }
            }));
        }
        Ok(tasks.into_iter().map(|task| self.runtime.block_on(task)).collect::<Result<_, _>>()?)
    }
}

fn cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error).root_cause().to_string()
}

async fn send(mut request: RequestBuilder, call: Call) -> reqwest::Result<Answer> {
    if let Some(token) = call.token {
        request = request.bearer_auth(token);
    }
    if let Some(body) = call.body {
        request = request.header("content-type", "application/json").body(body);
    }
    let mut response = request.send().await?;
    let mut body = Vec::new();
    while body.len() < MOST_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let headers = response.headers().iter();
    Ok(Answer {
        status: response.status().as_u16(),
        headers: headers.map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect(),
        body: text(&body),
    })
}
