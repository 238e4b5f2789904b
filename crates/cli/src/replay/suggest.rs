//! Finds the rate and burst that would have spared a given share of clients.

use rltbe_limiter::{Span, Time, Tokens};
use rltbe_rules::value::Frequency;
use std::collections::HashMap;

/// The rates tried: the limit's own, times each power of two from 1/64 to 512.
const RATES: usize = 16;
const OWN: usize = 6;

/// Each client's demand on a limit, as if nothing were refused.
pub struct Demand {
    rate: Frequency,
    per_milli: [f32; RATES],
    clients: HashMap<u64, Client>,
    most: usize,
    /// Only digests up to this are followed: a fair sample, halved whenever it outgrows `most`.
    sampled: u64,
}

#[derive(Clone, Copy, Default)]
struct Client {
    at: Time,
    used: [f32; RATES],
    /// The least burst that refuses this client nothing, at each rate.
    peak: [f32; RATES],
}

#[derive(serde::Serialize)]
pub struct Suggestion {
    pub clients: u64,
    /// The count of clients is estimated from a sample.
    pub sampled: bool,
    /// The lowest rate that is enough with the present proportion of burst to rate.
    pub rate: String,
    pub burst: Tokens,
    pub burst_at_present_rate: Tokens,
}

fn multiple(step: usize) -> f64 {
    2f64.powi(step as i32 - OWN as i32)
}

/// As a rules file would have it.
fn written(Frequency { count, period }: Frequency) -> String {
    let (count, secs) = if count < 1.0 {
        (1.0, (period.as_secs() / count * 1e3).floor() / 1e3)
    } else {
        (count.ceil(), period.as_secs())
    };
    let unit = [(1.0, "s"), (60.0, "min"), (3600.0, "h"), (86_400.0, "day")]
        .into_iter()
        .find(|(length, _)| *length == secs);
    unit.map_or_else(|| format!("{count}/{secs}s"), |(_, unit)| format!("{count}/{unit}"))
}

impl Demand {
    pub fn new(rate: Frequency, most: usize) -> Self {
        let per_milli = std::array::from_fn(|step| {
            (rate.rate().over(Span::millis(1.0)) * multiple(step)) as f32
        });
        Self { rate, per_milli, clients: HashMap::new(), most, sampled: u64::MAX }
    }

    /// The request needed `reserved` to start, and cost `real` in the end.
    pub fn note(&mut self, digest: u64, reserved: Tokens, real: Tokens, now: Time) {
        if digest > self.sampled || !reserved.is_finite() {
            return;
        }
        let client = self.clients.entry(digest).or_default();
        let elapsed = now.since(std::mem::replace(&mut client.at, now)).as_millis() as f32;
        for ((used, peak), rate) in client.used.iter_mut().zip(&mut client.peak).zip(self.per_milli)
        {
            let before = (*used - rate * elapsed).max(0.0);
            *used = before + real as f32;
            *peak = peak.max(before + reserved as f32);
        }
        if self.clients.len() > self.most {
            self.sampled /= 2;
            self.clients.retain(|digest, _| *digest <= self.sampled);
        }
    }

    pub fn suggest(&self, burst: Tokens, share: f64) -> Option<Suggestion> {
        let rank = ((self.clients.len() as f64 * share - 1e-9).ceil().max(1.0) as usize) - 1;
        let needed = |step: usize| {
            let mut peaks: Vec<f32> =
                self.clients.values().filter_map(|client| client.peak.get(step).copied()).collect();
            peaks.sort_unstable_by(f32::total_cmp);
            peaks.get(rank).map(|peak| f64::from(*peak).ceil())
        };
        let step = (0..RATES)
            .find(|&step| needed(step) <= Some((burst * multiple(step)).max(1.0)))
            .unwrap_or(RATES - 1);
        Some(Suggestion {
            clients: (self.clients.len() as f64 * (u64::MAX as f64 / self.sampled as f64)).round()
                as u64,
            sampled: self.sampled < u64::MAX,
            rate: written(Frequency { count: self.rate.count * multiple(step), ..self.rate }),
            burst: needed(step)?,
            burst_at_present_rate: needed(OWN)?,
        })
    }
}
