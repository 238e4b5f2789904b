//! What one isolate concludes about a key from the connections that it sees.

use rltbe_engine::{Allowance, Connection, Estimator, Rate, Span, TRUSTED_CONNECTIONS, Time};

const ALLOWANCE: Allowance = Allowance { rate: Rate::new(100.0, Span::SECOND), burst: 200.0 };

#[derive(Clone)]
struct Key {
    estimator: Estimator,
    isolates: f64,
    secs: f64,
    connections: fastrand::Rng,
}

impl Key {
    fn among(isolates: f64) -> Self {
        let estimator = Estimator::default();
        let connections = fastrand::Rng::with_seed(1);
        let key = Self { estimator, isolates, secs: 0.0, connections };
        Self { estimator: Estimator::new(key.now()), ..key }
    }

    fn now(&self) -> Time {
        Time::from_millis(1.8e12 + self.secs * 1000.0)
    }

    /// Opens `count` connections, and sends `requests` on each before the next.
    fn open(&mut self, count: u32, requests: u32, cost: f64) -> &mut Self {
        for _ in 0..count {
            let connection = Connection(self.connections.u64(..));
            for _ in 0..requests {
                self.estimator.observe(ALLOWANCE, self.isolates, connection, cost, self.now());
            }
        }
        self
    }

    /// Floods over the same `size` connections as every other pool, in turn.
    fn pool(&mut self, size: u32, cost: f64) -> &mut Self {
        for _ in 0..1000 {
            self.connections.seed(2);
            self.open(size, 1, cost);
        }
        self
    }

    fn wait(&mut self, secs: f64) -> &mut Self {
        self.secs += secs;
        self
    }

    fn share(&self) -> f64 {
        self.estimator.share(ALLOWANCE, self.isolates, self.now())
    }

    fn is_divided(&self) -> bool {
        self.share() < 1.0
    }

    /// How many equal connections the evidence is worth, worked back from the share.
    fn sample_size(&self) -> f64 {
        ((self.isolates - 1.0) / (self.isolates - 1.0 / self.share())).powi(2)
    }
}

#[track_caller]
fn assert_near(found: f64, wanted: f64, part: f64) {
    assert!((found / wanted - 1.0).abs() < part, "{found}, and not {wanted}");
}

#[test]
fn a_few_connections_or_a_lone_isolate_are_never_divided() {
    for size in [1, 8, TRUSTED_CONNECTIONS] {
        assert!(!Key::among(64.0).pool(size, 1.0).is_divided(), "{size}");
    }
    assert!(Key::among(64.0).pool(48, 1.0).is_divided());
    assert!(!Key::among(1.0).open(5000, 1, 1.0).is_divided());
    assert!(!Key::among(64.0).open(5000, 1, 0.0).pool(8, 1.0).is_divided());
}

#[test]
fn the_first_connection_past_the_trusted_number_makes_a_crowd() {
    let mut key = Key::among(64.0);
    // Evenly spaced hashes, so that no two are taken for one.
    let divided = (0..48).position(|turn| {
        let connection = Connection((turn * (u64::MAX / 48)) | (1 << 40));
        for _ in 0..10 {
            key.estimator.observe(ALLOWANCE, 64.0, connection, 1.0, key.now());
        }
        key.is_divided()
    });
    assert_eq!(divided, Some(TRUSTED_CONNECTIONS as usize));
}

#[test]
fn a_crowd_is_divided_once_its_weighted_requests_pass_the_burst_and_the_noise() {
    for (isolates, cost) in [(4.0, 1.0), (16.0, 1.0), (4.0, 3.0), (8.0, 0.5)] {
        let mut key = Key::among(isolates);
        let mut weighted = 0.0;
        for seen in (1..300).map(f64::from) {
            weighted += cost * (1.0 + (isolates - 1.0) * (1.0 - 2.5 / seen.sqrt()).max(0.0));
            let is_over = weighted > 1.25 * ALLOWANCE.burst + 8.0 * isolates * cost;
            assert_eq!(key.open(1, 1, cost).is_divided(), is_over, "{seen} among {isolates}");
        }
        assert_near(key.sample_size(), 299.0, 0.001);
    }
}

#[test]
fn a_crowd_is_divided_only_above_five_quarters_of_its_rate() {
    for (rates, divided) in [(1.2, false), (1.6, true)] {
        let mut key = Key::among(16.0);
        let gap = 16.0 / (100.0 * rates);
        assert_eq!((0..5000).any(|_| key.wait(gap).open(1, 1, 1.0).is_divided()), divided);
    }
}

#[test]
fn however_long_the_flood_a_key_is_forgiven_once_eight_of_its_typical_requests_have_drained() {
    // The typical request is weighted by cost: (1² + 3²) ÷ (1 + 3).
    for (costs, typical) in [([1.0, 1.0], 1.0), ([4.0, 4.0], 4.0), ([1.0, 3.0], 2.5)] {
        let mut key = Key::among(16.0);
        for cost in costs.repeat(1000) {
            key.open(1, 1, cost);
        }
        let secs = 8.0 * 16.0 * typical / 125.0;
        assert!(key.wait(0.99 * secs).is_divided() && !key.wait(0.02 * secs).is_divided());
    }
}

#[test]
fn a_clock_that_steps_back_drains_nothing() {
    let mut key = Key::among(16.0);
    let latest = key.wait(50.0).open(100, 1, 1.0).now();
    assert_eq!(key.wait(-9.0).open(1, 1, 1.0).estimator.last_seen(), latest);
    assert!(key.wait(9.0).is_divided());
}

#[test]
fn a_connection_that_stands_out_from_the_crowd_speaks_for_itself_alone() {
    for (requests, divided) in [(15, true), (16, false)] {
        let mut key = Key::among(16.0);
        assert_eq!(key.open(200, 2, 1.0).open(1, requests + 1, 1.0).is_divided(), divided);
    }
}

#[test]
fn uneven_connections_are_a_smaller_sample() {
    let mut key = Key::among(16.0);
    key.open(50, 1, 2.0).open(1, 3, 2.0).open(1, 7, 2.0).open(1, 5, 2.0).open(50, 1, 2.0);
    assert_near(key.sample_size(), 115.0 * 115.0 / (100.0 + 9.0 + 49.0 + 25.0), 0.001);
}

#[test]
fn evidence_fades_over_thirty_bursts_or_a_hundred_requests_for_each_isolate() {
    for (isolates, cost, horizon) in [(16.0, 1.0, 60.0), (100.0, 1.0, 100.0), (50.0, 3.0, 150.0)] {
        for horizons in [0.25, 0.5, 1.0] {
            let mut key = Key::among(isolates);
            key.open(4000, 1, cost).wait(horizons * horizon).open(400, 1, cost);
            assert_near(key.sample_size(), 4000.0 * f64::exp(-horizons) + 400.0, 0.02);
        }
    }
}

#[test]
fn a_crowd_is_forgotten_after_eight_horizons_of_use_or_of_silence() {
    for (secs, divided) in [(470, true), (490, false)] {
        let mut key = Key::among(16.0);
        key.open(100, 1, 1.0);
        assert_eq!(key.clone().wait(secs.into()).pool(12, 1.0).is_divided(), divided, "{secs}");
        for _ in 0..secs {
            key.wait(1.0).open(1, 1, 0.0);
        }
        assert_eq!(key.pool(12, 1.0).is_divided(), divided, "{secs}");
    }
}
