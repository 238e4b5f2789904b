//! Timers and HTTP calls, over Envoy's one tick.
//!
//! A call is sent from the next tick, and not from the request that wants it. The SDK would otherwise
//! drop its answer once that request had ended.

use futures_channel::oneshot::{Sender, channel};
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use rltbe_rules::Target;
use rltbe_service::limiter::Span;
use rltbe_service::{Fetch, IoError, Pending, Response};
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

type Answer = Result<Response, IoError>;

struct Call {
    cluster: String,
    headers: Vec<(String, String)>,
    body: Option<String>,
    deadline: Span,
    waiter: Sender<Answer>,
}

#[derive(Default)]
pub struct Reactor(RefCell<Waiting>);

#[derive(Default)]
struct Waiting {
    /// By the millisecond at which they are due.
    timers: BTreeMap<u64, Vec<Sender<()>>>,
    unsent: Vec<Call>,
    sent: HashMap<u32, Sender<Answer>>,
    next_tick: Option<u64>,
    next_second: u64,
}

pub fn now_millis() -> u64 {
    let since = hostcalls::get_current_time()
        .ok()
        .and_then(|now| now.duration_since(SystemTime::UNIX_EPOCH).ok());
    since.unwrap_or_default().as_millis() as u64
}

impl Reactor {
    /// Makes sure of a tick within `span`, and says when that is up.
    pub fn wake_in(&self, span: Span) -> u64 {
        let millis = (span.as_millis().ceil() as u64).max(1);
        let due = now_millis() + millis;
        let next_tick = &mut self.0.borrow_mut().next_tick;
        if next_tick.is_none_or(|planned| due < planned) {
            *next_tick = Some(due);
            let _ = hostcalls::set_tick_period(Duration::from_millis(millis));
        }
        due
    }

    pub fn sleep(&self, span: Span) -> Pending {
        let (waiter, woken) = channel();
        let due = self.wake_in(span);
        self.0.borrow_mut().timers.entry(due).or_default().push(waiter);
        Box::pin(async { Ok(woken.await.ok().and(None)) })
    }

    /// The call goes to the cluster that has the name of the URL's host.
    pub fn call(&self, fetch: Fetch) -> Pending<Response> {
        let Fetch { url, headers: given, body, deadline, .. } = fetch;
        let Target { authority, path, query, .. } = Target::of(url);
        let target = if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") };
        let own = [
            (":method", if body.is_some() { "POST" } else { "GET" }),
            (":authority", authority),
            (":path", &target),
        ];
        let headers = own.into_iter().chain(given.iter());
        let host = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let (waiter, answer) = channel();
        self.0.borrow_mut().unsent.push(Call {
            cluster: host.map_or(authority, |(host, _)| host).to_owned(),
            headers: headers.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            body: body.map(str::to_owned),
            deadline,
            waiter,
        });
        self.wake_in(Span::ZERO);
        Box::pin(async move { answer.await.map_err(IoError::failed)? })
    }

    /// Sends the calls, and wakes the timers that are due. True about once a second.
    pub fn tick(&self) -> bool {
        let now = now_millis();
        let mut waiting = self.0.borrow_mut();
        for Call { cluster, headers, body, deadline, waiter } in std::mem::take(&mut waiting.unsent)
        {
            let headers = headers.iter().map(|(name, value)| (&**name, &**value)).collect();
            let deadline = Duration::from_millis(deadline.as_millis() as u64);
            match hostcalls::dispatch_http_call(
                &cluster,
                headers,
                body.as_deref().map(str::as_bytes),
                Vec::new(),
                deadline,
            ) {
                Ok(token) => drop(waiting.sent.insert(token, waiter)),
                Err(_) => {
                    let why = format!("Envoy has no working cluster named {cluster}");
                    let _ = waiter.send(Err(IoError::Failed(why)));
                }
            }
        }
        let due = waiting.timers.extract_if(..=now, |_, _| true).flat_map(|(_, waiters)| waiters);
        for waiter in due {
            waiter.send(()).unwrap_or(());
        }

        let is_new_second = now >= waiting.next_second;
        if is_new_second {
            waiting.next_second = now + 1000;
        }
        let next = waiting
            .timers
            .keys()
            .next()
            .map_or(waiting.next_second, |&due| due.min(waiting.next_second));
        waiting.next_tick = None;
        drop(waiting);
        self.wake_in(Span::millis(next.saturating_sub(now).min(1000) as f64));
        is_new_second
    }

    pub fn answered(&self, token: u32, has_answer: bool, length: usize) {
        let Some(waiter) = self.0.borrow_mut().sent.remove(&token) else { return };
        let text = |bytes: Option<Vec<u8>>| {
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        let header = |name| {
            let read = || hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, name);
            has_answer.then(read)?.ok()?
        };
        let status = text(header(":status"));
        let retry_after = Some(text(header("retry-after"))).filter(|value| !value.is_empty());
        let body = || {
            if length == 0 {
                None
            } else {
                hostcalls::get_buffer(BufferType::HttpCallResponseBody, 0, length).ok()?
            }
        };
        let answer =
            status.parse().map(|status| Response { status, retry_after, body: text(body()) });
        let _ = waiter
            .send(answer.map_err(|_| IoError::failed("the call failed, or had no answer in time")));
    }
}
