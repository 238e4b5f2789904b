//! A client that keeps within its limit, in as many ways as it can.
//!
//! It goes through *spells*. Each has its own rest beforehand, its own length and pace, and perhaps new
//! connections. No request is sent before one exact bucket would admit it.

use super::args::Shape;
use rltbe_limiter::{Allowance, Bucket, Span, Time, Tokens};

/// Requests a second, at the quickest pace.
const QUICKEST: f64 = 2000.0;

pub struct GoodClient {
    allowance: Allowance,
    bucket: Bucket,
    /// What the spell has yet to spend.
    left: Tokens,
    /// The mean time between its requests.
    gap: Span,
    pub connections: Connections,
}

#[derive(Clone, Copy)]
pub struct Connections {
    pub shape: Shape,
    /// Tells them from the client's earlier ones.
    pub name: u64,
    /// They all lead to this many isolates, or to any.
    pub isolates: Option<u64>,
}

/// Each factor of ten between the two is as likely as any other.
fn between(least: f64, most: f64, random: &mut fastrand::Rng) -> f64 {
    least * (most / least).powf(random.f64())
}

impl Connections {
    fn random(random: &mut fastrand::Rng) -> Self {
        let shape = match random.u8(..4) {
            0 => Shape::Pool(1),
            1 => Shape::Pool(between(2.0, 300.0, random) as u64),
            2 => Shape::Every(1),
            _ => Shape::Every(between(2.0, 200.0, random) as u64),
        };
        let isolates = (random.u8(..4) == 0).then(|| random.u64(1..=3));
        Self { shape, name: random.u64(..), isolates }
    }
}

impl GoodClient {
    pub fn new(allowance: Allowance, random: &mut fastrand::Rng) -> Self {
        let bucket = Bucket::full(allowance, Time::ZERO);
        let connections = Connections::random(random);
        Self { allowance, bucket, left: 0.0, gap: Span::ZERO, connections }
    }

    /// How long it waits before its next request, which costs `cost`. That is a whole number of
    /// milliseconds, as an isolate's clock counts no finer.
    pub fn wait(&mut self, cost: Tokens, now: Time, random: &mut fastrand::Rng) -> Span {
        let rest = if self.left <= 0.0 { self.begin_spell(cost, random) } else { Span::ZERO };
        let pause = rest + self.gap * -(1.0 - random.f64()).ln();
        let wanted = Time::from_millis((now + pause).as_millis().round());
        let at = wanted + self.bucket.wait(self.allowance, cost, wanted);
        self.bucket.charge(self.allowance, cost, at);
        self.left -= cost;
        at.since(now)
    }

    /// Gives the rest that comes before it.
    fn begin_spell(&mut self, cost: Tokens, random: &mut fastrand::Rng) -> Span {
        let Allowance { rate, burst } = self.allowance;
        let at_limit = rate.time_for(cost).as_secs();
        self.left = burst * between(0.05, 10.0, random);
        self.gap = Span::secs(between(at_limit.min(1.0 / QUICKEST), 2.0 * at_limit, random));
        if random.u8(..3) > 0 {
            self.connections = Connections::random(random);
        }
        match random.u8(..3) {
            0 => Span::ZERO,
            1 => Span::secs(between(0.1, 10.0, random)),
            _ => rate.time_for(burst) * between(0.05, 2.0, random),
        }
    }
}
