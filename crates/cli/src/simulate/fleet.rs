//! One run: real limiters on a virtual network that jumps from event to event.

use super::args::{Args, Retry, Shape};
use super::baselines::{self, Baselines, Local};
use super::{Outcome, Subject};
use rltbe_limiter::ledger::{Answer, Call, Report};
use rltbe_limiter::{
    Bucket, Connection, Decision, Limiter, Peer, Quota, ResponseHead, Span, Time, Tokens,
};
use rltbe_rules::file::Isolates;
use std::collections::{BTreeMap, HashMap};

/// How many times its limit the neighbour offers.
pub const NEIGHBOUR_LOAD: f64 = 10.0;
/// How long the cache takes to read, and to show a write.
const CACHE: Span = Span::millis(8.0);
/// From a response to the next request of a client that sends one after another.
const TURNAROUND: Span = Span::millis(2.0);
/// Isolates' clocks start well above zero, so that one which runs behind stays positive.
const EPOCH: Span = Span::secs(1.8e9);

/// An isolate by its place in the fleet and how many have been there before it.
type Id = (usize, u64);

enum Event {
    Request,
    NeighbourRequest,
    CacheRead(Id),
    CacheWrite(Vec<Peer>),
    AtLedger(Id, Errand),
    Answered(Id, Errand, Option<Answer>),
}

enum Errand {
    Report(Report),
    Question(Call, Box<Decision>, Tokens),
}

struct Isolate {
    generation: u64,
    limiter: Limiter,
    clock_error: Span,
    baselines: Local,
}

pub struct Run<'a> {
    args: &'a Args,
    subject: &'a Subject,
    seed: u64,
    /// Traffic has a generator of its own, so that it is the same whatever the limiter does.
    traffic: fastrand::Rng,
    network: fastrand::Rng,
    now: Time,
    events: BTreeMap<(u64, u64), Event>,
    scheduled: u64,
    sent: u64,
    isolates: Vec<Option<Isolate>>,
    cache: Vec<Peer>,
    ledger: HashMap<u64, Bucket>,
    origin: Option<Bucket>,
    baselines: Baselines,
    decision: Decision,
    outcome: &'a mut Outcome,
}

fn mix(a: u64, b: u64) -> u64 {
    fastrand::Rng::with_seed(fastrand::Rng::with_seed(a).u64(..) ^ b).u64(..)
}

fn fraction(hash: u64) -> f64 {
    (hash >> 11) as f64 / (1u64 << 53) as f64
}

impl Isolate {
    fn clock(&self, now: Time) -> Time {
        Time::from_millis((now + EPOCH + self.clock_error).as_millis().floor())
    }
}

impl<'a> Run<'a> {
    /// Adds one run to `outcome`.
    pub fn play(args: &'a Args, subject: &'a Subject, seed: u64, outcome: &'a mut Outcome) {
        let mut run = Self {
            args,
            subject,
            seed,
            traffic: fastrand::Rng::with_seed(mix(seed, 1)),
            network: fastrand::Rng::with_seed(mix(seed, 2)),
            now: Time::ZERO,
            events: BTreeMap::new(),
            scheduled: 0,
            sent: 0,
            isolates: (0..args.isolates.values().map(|size| size.0).max().unwrap_or(1))
                .map(|_| None)
                .collect(),
            cache: Vec::new(),
            ledger: HashMap::new(),
            origin: None,
            baselines: Baselines::new(subject.quota, subject.rate),
            decision: Decision::default(),
            outcome,
        };
        run.after(Span::ZERO, Event::Request);
        if args.neighbour {
            run.after(Span::ZERO, Event::NeighbourRequest);
        }
        while let Some(((micros, _), event)) = run.events.pop_first() {
            run.now = Time::from_millis(micros as f64 / 1000.0);
            if run.now >= Time::ZERO + args.duration.0 {
                break;
            }
            run.handle(event);
        }
        run.outcome.end_run();
    }

    fn after(&mut self, wait: Span, event: Event) {
        self.scheduled += 1;
        self.events.insert(
            (((self.now + wait).as_millis() * 1000.0).round() as u64, self.scheduled),
            event,
        );
    }

    fn alive(&mut self, (place, generation): Id) -> Option<(&mut Limiter, Time)> {
        let isolate = self
            .isolates
            .get_mut(place)?
            .as_mut()
            .filter(|isolate| isolate.generation == generation)?;
        let clock = isolate.clock(self.now);
        Some((&mut isolate.limiter, clock))
    }

    /// An event for an isolate that has died comes to nothing.
    fn handle(&mut self, event: Event) -> Option<()> {
        match event {
            Event::Request => self.request()?,
            Event::NeighbourRequest => {
                let cost = self.subject.mean_cost();
                self.after(
                    self.subject.quota.rate.time_for(cost / NEIGHBOUR_LOAD),
                    Event::NeighbourRequest,
                );
                let id = self.wake(0)?;
                let mut decision = Decision::default();
                let (limit, (limiter, clock)) = (self.subject.limit, self.alive(id)?);
                limiter.select_key(limit, b"neighbour", cost, Connection(u64::MAX), &mut decision);
                limiter.reserve(&mut decision, clock);
                self.background(id)?;
            }
            Event::CacheRead(id) => {
                let list = self.cache.clone();
                let (limiter, clock) = self.alive(id)?;
                let merged = limiter.head_count.merge(list, clock);
                if self.network.f64() >= self.args.loss.0 {
                    self.after(CACHE, Event::CacheWrite(merged));
                }
            }
            Event::CacheWrite(list) => self.cache = list,
            Event::AtLedger(id, errand) => {
                let (Errand::Report(Report { call, .. }) | Errand::Question(call, ..)) = &errand;
                let answer = (self.network.f64() >= self.args.loss.0).then(|| {
                    let (answer, account) =
                        call.apply(self.ledger.get(&call.digest).copied(), self.now);
                    self.ledger.extend(account.map(|account| (call.digest, account.bucket)));
                    answer
                });
                self.outcome.ledger_call(self.now);
                self.after(self.args.delay.0 * 0.5, Event::Answered(id, errand, answer));
            }
            Event::Answered(id, Errand::Report(report), answer) => {
                let (limiter, clock) = self.alive(id)?;
                limiter.reported(&report, answer, clock);
            }
            Event::Answered(id, Errand::Question(call, mut decision, cost), answer) => {
                let isolate = self.isolates.get_mut(id.0)?.as_mut()?;
                isolate.limiter.conclude(&mut decision, &[(call, answer)], isolate.clock(self.now));
                // An isolate that is being replaced still finishes its requests.
                let id = (id.0, isolate.generation);
                self.respond(id, &mut decision, cost)?;
            }
        }
        Some(())
    }

    /// The isolate that now has this place, started if need be.
    fn wake(&mut self, place: usize) -> Option<Id> {
        let born = fraction(mix(self.seed, place as u64));
        let generation = self
            .args
            .churn
            .map_or(0, |life| (self.now.as_millis() / life.0.as_millis() + born) as u64);
        let slot = self.isolates.get_mut(place)?;
        if slot.as_ref().is_none_or(|isolate| isolate.generation != generation) {
            let mut limiter =
                Limiter::new(self.subject.rules.clone(), &self.network.u64(..).to_le_bytes());
            limiter.share_secret(Some("simulation"));
            let clock_error = self
                .args
                .clock_skew
                .map_or(Span::ZERO, |most| most.0 * (2.0 * self.network.f64() - 1.0));
            *slot = Some(Isolate { generation, limiter, clock_error, baselines: Local::default() });
        }
        Some((place, generation))
    }

    /// Requests arrive at the peak rate, at random, and are thinned to the rate of the moment.
    fn is_sent(&mut self) -> bool {
        let peak = self.args.load.values().map(|load| load.0).fold(0.0, f64::max);
        let gap = self.subject.quota.rate.time_for(self.subject.mean_cost() / peak)
            * -(1.0 - self.traffic.f64()).ln();
        self.after(gap, Event::Request);
        let resting = matches!(self.args.on_off[..], [on, off] if self.now.as_millis() % (on.0 + off.0).as_millis() >= on.0.as_millis());
        self.traffic.f64() * peak < self.args.load.at(self.now).0 && !resting
    }

    fn request(&mut self) -> Option<()> {
        if self.args.retry.is_none() && !self.is_sent() {
            return None;
        }
        self.sent += 1;
        let number = match self.args.shape.at(self.now) {
            Shape::Pool(size) => self.traffic.u64(..size),
            Shape::Every(requests) => u64::MAX - self.sent / requests,
        };
        let (hash, size) = (mix(self.seed, number), self.args.isolates.at(self.now).0);
        let place = match (fraction(hash), self.args.skew) {
            _ if self.args.pinned || size == 1 => 0,
            (draw, Some(skew)) if draw < skew.0 => 0,
            (_, Some(_)) => 1 + mix(hash, 0) as usize % (size - 1),
            (_, None) => mix(hash, 0) as usize % size,
        };
        let cost = *self.traffic.choice(&self.subject.costs)?;
        let id = self.wake(place)?;
        let isolate = self.isolates.get_mut(place)?.as_mut()?;
        self.outcome.offer(
            self.now,
            cost,
            self.baselines.admit(&mut isolate.baselines, size, cost, self.now),
        );

        // A connection dies with its isolate, and its successor is a new one.
        let (connection, clock) = (Connection(mix(hash, id.1 + 1)), isolate.clock(self.now));
        let mut decision = std::mem::take(&mut self.decision);
        isolate.limiter.select_key(self.subject.limit, b"client", cost, connection, &mut decision);
        isolate.limiter.reserve(&mut decision, clock);
        if decision.has_questions() {
            let call = decision.questions().pop()?;
            self.after(
                self.args.delay.0 * 0.5,
                Event::AtLedger(id, Errand::Question(call, Box::new(decision), cost)),
            );
        } else {
            self.respond(id, &mut decision, cost)?;
            self.decision = decision;
        }
        Some(())
    }

    fn respond(&mut self, id: Id, decision: &mut Decision, cost: Tokens) -> Option<()> {
        let refusal = decision
            .checks()
            .find_map(|(_, _, check)| check.over.map(|_| check.retry_after().unwrap_or(1)));
        match (self.args.retry, refusal) {
            (Some(Retry::Obey), Some(secs)) => {
                self.after(Span::secs(secs as f64) + TURNAROUND, Event::Request)
            }
            (Some(_), _) => self.after(decision.delay() + TURNAROUND, Event::Request),
            (None, _) => {}
        }
        let served = refusal.is_some()
            || self.args.origin.as_ref().is_none_or(|capacity| {
                let rate = self.subject.quota.rate * capacity.at(self.now).0;
                baselines::take(
                    &mut self.origin,
                    Quota { rate, burst: rate.over(Span::SECOND).max(cost) },
                    cost,
                    self.now,
                )
            });
        self.outcome.answer(self.now + decision.delay(), cost, refusal.is_none(), served);
        if decision.awaits_response() {
            let status = if served { self.subject.counted_status } else { 503 };
            let (limiter, clock) = self.alive(id)?;
            limiter.responded(decision, &ResponseHead { status, header: &|_| None }, clock);
            limiter.ended(decision, None, clock);
        }
        self.background(id)
    }

    /// What the Worker starts after a response.
    fn background(&mut self, id: Id) -> Option<()> {
        while let Some(report) = self.alive(id)?.0.next_report() {
            self.after(self.args.delay.0 * 0.5, Event::AtLedger(id, Errand::Report(report)));
        }
        let (limiter, clock) = self.alive(id)?;
        if limiter.rules().fleet.isolates == Isolates::Auto && limiter.head_count.beat_is_due(clock)
        {
            self.after(CACHE, Event::CacheRead(id));
        }
        Some(())
    }
}
