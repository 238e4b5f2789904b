//! The Durable Object.

use super::store::Store;
use super::{Message, Totals};
use crate::host;
use rltbe_limiter::{Span, Time};
use std::cell::{Cell, OnceCell};
use std::time::Duration;
use worker::{DurableObject, Env, Request, Response, Result, State, durable_object};

/// A sweep reads every row, so sweeps are at least this far apart, and further for each row left.
const SWEEP: Span = Span::secs(10.0);
const SWEEP_PER_ROW: Span = Span::millis(10.0);

/// Holds the buckets of `synced` and `exact` rules, and the fleet's counters. Bind it as
/// `RLTBE_LEDGER`, with SQLite storage.
#[durable_object(alarm)]
pub struct Ledger {
    state: State,
    store: OnceCell<Store>,
    next_sweep: Cell<Option<Time>>,
}

impl DurableObject for Ledger {
    fn new(state: State, _: Env) -> Self {
        Self { state, store: OnceCell::new(), next_sweep: Cell::new(None) }
    }

    async fn fetch(&self, mut request: Request) -> Result<Response> {
        let message = super::parse(&request.text().await?)?;
        // Nothing is awaited between a read and its write, so no other call comes between them.
        let (store, now) = (self.store()?, host::now());
        Response::ok(match message {
            Message::Call(call) => {
                let (answer, account) = call.apply(store.bucket(call.digest)?, now);
                if let Some(account) = account {
                    store.put_account(call.digest, account)?;
                    self.sweep_by(account.full_at.max(now + SWEEP), now).await?;
                }
                serde_json::to_string(&answer)?
            }
            Message::Count(batch) => {
                let mut board = store.board()?;
                let closed = board.add(&batch, now);
                store.put_board(&board, closed)?;
                String::new()
            }
            Message::Totals(history) => {
                let history = if history { store.history()? } else { Vec::new() };
                serde_json::to_string(&Totals { board: store.board()?, history })?
            }
        })
    }

    async fn alarm(&self) -> Result<Response> {
        let now = host::now();
        self.next_sweep.set(None);
        if let Some((rows, first_full)) = self.store()?.remove_full(now)? {
            self.set_alarm(first_full.max(now + SWEEP + SWEEP_PER_ROW * rows), now).await?;
        }
        Response::empty()
    }
}

impl Ledger {
    fn store(&self) -> Result<&Store> {
        match self.store.get() {
            Some(store) => Ok(store),
            None => Store::open(self.state.storage().sql())
                .map(|store| self.store.get_or_init(|| store)),
        }
    }

    /// Setting the alarm is a write, so it is only moved by a large part of the wait.
    async fn sweep_by(&self, due: Time, now: Time) -> Result<()> {
        if self.next_sweep.get().is_none() {
            self.next_sweep.set(
                self.state.storage().get_alarm().await?.map(|at| Time::from_millis(at as f64)),
            );
        }
        let is_too_late =
            |planned: Time| planned.since(now) > due.since(now) * 2.0 + Span::secs(3600.0);
        if self.next_sweep.get().is_none_or(is_too_late) {
            self.set_alarm(due, now).await
        } else {
            Ok(())
        }
    }

    async fn set_alarm(&self, at: Time, now: Time) -> Result<()> {
        let wait = at.since(now).min(Span::secs(86_400.0));
        self.next_sweep.set(Some(now + wait));
        self.state.storage().set_alarm(Duration::from_millis(wait.as_millis() as u64)).await
    }
}
