//! A clock that jumps from event to event, and runs the tasks that wait for it.

use rltbe_limiter::{Span, Time};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

type TaskId = u64;
type Task = Pin<Box<dyn Future<Output = ()>>>;

/// A task may wait for only one thing at a time: a [sleep](Self::sleep), or another task.
#[derive(Default)]
pub struct Clock {
    micros: Cell<u64>,
    counter: Cell<u64>,
    tasks: RefCell<BTreeMap<TaskId, Task>>,
    /// By time, and then in the order in which they were set.
    timers: RefCell<BTreeMap<(u64, u64), TaskId>>,
    running: Cell<TaskId>,
}

impl Clock {
    pub fn now(&self) -> Time {
        Time::from_millis(self.micros.get() as f64 / 1000.0)
    }

    fn next_number(&self) -> u64 {
        self.counter.replace(self.counter.get() + 1)
    }

    fn micros_in(&self, span: Span) -> u64 {
        ((self.now() + span).as_millis() * 1000.0).round() as u64
    }

    pub async fn sleep(&self, span: Span) {
        let timer = (self.micros_in(span), self.next_number());
        self.timers.borrow_mut().insert(timer, self.running.get());
        let mut has_slept = false;
        poll_fn(|_| {
            if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    /// Runs `work` until it first waits. Another task may await the result, or nobody.
    pub fn spawn<T: 'static>(
        self: &Rc<Self>,
        work: impl Future<Output = T> + 'static,
    ) -> Pin<Box<dyn Future<Output = T>>> {
        let (id, shared) = (self.next_number(), Rc::new((Cell::new(None), Cell::new(None))));
        let (clock, ours) = (self.clone(), shared.clone());
        let task = async move {
            let (result, waiter) = &*ours;
            result.set(Some(work.await));
            waiter.get().into_iter().for_each(|waiter| clock.resume(waiter));
        };
        self.tasks.borrow_mut().insert(id, Box::pin(task));
        self.resume(id);
        let clock = self.clone();
        Box::pin(poll_fn(move |_| {
            let (result, waiter) = &*shared;
            waiter.set(Some(clock.running.get()));
            result.take().map_or(Poll::Pending, Poll::Ready)
        }))
    }

    fn resume(&self, id: TaskId) {
        let Some(mut task) = self.tasks.borrow_mut().remove(&id) else { return };
        let outer = self.running.replace(id);
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.tasks.borrow_mut().insert(id, task);
        }
        self.running.set(outer);
    }

    /// Moves to the next timer and runs its task. False if there is none before `end`.
    pub fn step(&self, end: Time) -> bool {
        let end = self.micros_in(end - self.now());
        let due = self.timers.borrow_mut().extract_if(..(end, 0), |_, _| true).next();
        let Some(((micros, _), task)) = due else { return false };
        self.micros.set(micros);
        self.resume(task);
        true
    }

    /// Drops every task, and with them whatever they hold.
    pub fn stop(&self) {
        drop((self.tasks.take(), self.timers.take()));
    }
}
