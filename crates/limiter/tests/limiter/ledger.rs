//! The isolate's side of the ledger, against the real one.

use crate::*;
use rltbe_ledger::calls::{Action, Answer, Call, Calls, Limit, RateLimit, Report};
use rltbe_ledger::protocol::{read_reply, write_message};
use rltbe_ledger::{Sql, Sqlite, Value};
use rltbe_limiter::rules::{BucketId, ClientId};
use rltbe_limiter::{Asked, Viewer};

struct Ledger {
    sql: Sqlite,
    /// By shard. They share one database.
    objects: Vec<rltbe_ledger::Ledger>,
    down: bool,
    /// Of each call, apart from those that undo another.
    costs: Vec<f64>,
}

impl Default for Ledger {
    fn default() -> Self {
        let sql = Sqlite::in_memory().unwrap();
        let open = |_| rltbe_ledger::Ledger::open(Box::new(sql.clone()), None, at(0.0)).unwrap();
        Self { objects: (0..16).map(open).collect(), sql, down: false, costs: Vec::new() }
    }
}

fn member(text: &str, seed: u8) -> Isolate {
    let mut limiter = Limiter::new(rules(text), &[seed]);
    limiter.share_secret(Some("fleet"));
    Isolate(limiter)
}

impl Ledger {
    fn answer(&mut self, message: &Calls, secs: f64) -> Option<Vec<Answer>> {
        self.costs.extend(message.calls.iter().filter_map(|call| match &call.action {
            Action::Read => Some(0.0),
            Action::Ask(question) => Some(question.cost),
            Action::Report(report) => Some(report.cost()),
            Action::Undo => None,
        }));
        let object = self.objects.get_mut(message.calls[0].shard()).filter(|_| !self.down)?;
        let answered = object.answer(&write_message(&message.clone().into()), at(secs)).unwrap();
        Some(read_reply::<Calls>(&answered.text).unwrap().0)
    }

    fn answer_all(&mut self, isolate: &Isolate, calls: Vec<Call>, secs: f64) -> Vec<Asked> {
        let ask = |call: Call| {
            let answers =
                self.answer(&isolate.0.link().message(call.shard(), vec![call.clone()]), secs);
            Asked { call, answer: answers.and_then(|mut answers| answers.pop()) }
        };
        calls.into_iter().map(ask).collect()
    }

    fn deliver(&mut self, isolate: &mut Isolate, secs: f64) {
        for shard in isolate.0.link().busy_shards() {
            if let Some(delivery) = isolate.0.link_mut().next_delivery(shard, at(secs)) {
                let answers = self.answer(&delivery.message, secs);
                isolate.0.delivered(delivery, answers, at(secs));
            }
        }
    }

    fn conclude(&mut self, isolate: &mut Isolate, decision: &mut Decision, secs: f64) {
        let questions = isolate.0.questions(decision, true);
        let asked = self.answer_all(isolate, questions, secs);
        isolate.0.conclude(decision, asked, true, at(secs));
    }

    fn ask(&mut self, isolate: &mut Isolate, path: &str, secs: f64) -> Decision {
        let mut decision = isolate.ask(path, secs);
        if decision.has_questions() {
            self.conclude(isolate, &mut decision, secs);
        }
        self.deliver(isolate, secs);
        decision
    }

    fn admit(&mut self, isolate: &mut Isolate, count: usize, path: &str, secs: f64) -> usize {
        (0..count).filter(|_| self.ask(isolate, path, secs).allowed()).count()
    }

    fn look(&mut self, isolate: &mut Isolate, path: &str, secs: f64) -> String {
        let mut decision = isolate.select(&get(path), secs);
        let reads = isolate.0.begin_preview(&mut decision, Viewer::Client, at(secs));
        let asked = self.answer_all(isolate, reads, secs);
        isolate.0.finish_preview(&mut decision, &asked, Viewer::Client);
        limits(&decision)
    }

    fn levels(&self) -> Vec<f64> {
        let rows = self.sql.run("SELECT level FROM levels", &[]).unwrap().concat();
        rows.iter()
            .filter_map(|it| if let Value::Number(level) = it { Some(*level) } else { None })
            .collect()
    }

    /// Leaves a key of the rule `SYNCED` at this level.
    fn drain(&mut self, bucket: BucketId, level: f64) {
        self.sql.run("DELETE FROM levels", &[]).unwrap();
        let limit = Limit::Rate(RateLimit { per_second: 1.0, burst: 150.0, exact: None });
        let action = Action::Report(Report::of(150.0 - level));
        let call =
            Call { number: 1, made_at: at(0.0), bucket, client: ClientId(bucket.0), limit, action };
        self.answer(&Calls { sender: 0, floor: 0, calls: vec![call] }, 0.0).unwrap();
    }
}

#[test]
fn a_refusal_by_one_ledger_refunds_the_other_and_the_isolate() {
    let text = "{name: a, key: path, rate: 1/h, mode: exact}, {name: b, rate: 9/9h, mode: exact}, {name: c, rate: 9/9h, concurrency: 1}";
    let mut ledger = Ledger::default();
    let [mut one, mut two] = [1, 2].map(|seed| member(text, seed));
    assert_eq!([ledger.admit(&mut one, 1, "/", 0.0), ledger.admit(&mut two, 3, "/", 0.0)], [1, 0]);
    assert_eq!(ledger.costs, [1.0, 1.0, 1.0, 1.0, -1.0]);
    assert_eq!(ledger.look(&mut two, "/x", 0.0), "a;r=1;t=0, b;r=8;t=3600, c;r=9;t=0");
    assert_eq!(ledger.admit(&mut two, 1, "/x", 0.0), 1);
}

#[test]
fn a_refusal_is_trusted_for_a_while_and_then_asked_about_once() {
    for (count, trust) in [("", 10.0), (", count: {status: 401}", 1.0)] {
        let mut ledger = Ledger::default();
        let mut isolate = member(&format!("{{name: a, rate: 1/h, mode: exact{count}}}"), 1);
        assert_eq!((ledger.admit(&mut isolate, 2, "/", 0.0), ledger.costs.len()), (1, 2));
        ledger.sql.run("DELETE FROM levels", &[]).unwrap();
        assert_eq!((ledger.admit(&mut isolate, 5, "/", trust - 0.1), ledger.costs.len()), (0, 2));
        let mut first = isolate.ask("/", trust + 0.1);
        assert!(first.has_questions() && !isolate.ask("/", trust + 0.1).has_questions());
        ledger.conclude(&mut isolate, &mut first, trust + 0.1);
        assert!(first.allowed() && first.worst().is_none());
    }
}

#[test]
fn exact_rules_share_a_bucket_queue_and_settle() {
    let text = "{name: trial, rate: 1/s, burst: 1, bucket: b, mode: exact, action: shadow}, {name: wide, rate: 1/s, burst: 6, cost: 2, bucket: b, mode: exact},
        {name: tight, match: {path: /t}, rate: 1/s, burst: 2, delay: {max: 1s}, bucket: b, mode: exact}";
    let mut ledger = Ledger::default();
    let turns = [(1, "/t"), (2, "/t"), (3, "/t"), (4, "/"), (5, "/")]
        .map(|(seed, path)| ledger.ask(&mut member(text, seed), path, 0.0));
    assert_eq!(
        turns.map(|decision| decision.allowed().then(|| decision.delay().as_secs())),
        [Some(0.0), Some(1.0), None, Some(0.0), None]
    );
    assert_eq!(ledger.costs, [[1.0, 2.0]; 5].concat(), "the shadow rule has a bucket apart");

    let mut ledger = Ledger::default();
    let mut isolate =
        member("{name: a, rate: 50/h, cost: {reserve: 10, settle: 'header:x-4'}, mode: exact}", 1);
    let mut decision = ledger.ask(&mut isolate, "/", 0.0);
    isolate.respond(&mut decision, 200, 0.0);
    ledger.deliver(&mut isolate, 0.0);
    assert_eq!(ledger.costs, [10.0, -6.0]);
}

#[test]
fn a_ledger_that_is_down_gets_one_call_after_each_longer_pause() {
    for mode in ["exact", "synced"] {
        let mut isolate = member(
            &format!("{{name: a, rate: 1000/s, burst: 1, mode: {mode}, on_ledger_error: refuse}}"),
            1,
        );
        let mut ledger = Ledger { down: true, ..Ledger::default() };
        let mut calls = Vec::new();
        for secs in (0..20_000).map(|tick| f64::from(tick) / 100.0) {
            let decision = ledger.ask(&mut isolate, "/", secs);
            assert!(secs < 0.05 || decision.refusal().unwrap().status == 503);
            calls.extend(ledger.costs.drain(..).map(|_| secs));
        }
        // One message can hold several calls, and the first few go without a pause.
        calls.dedup();
        let first_few = calls.partition_point(|secs| *secs < 0.05);
        let pauses: Vec<f64> =
            calls[first_few - 1..].windows(2).map(|pair| pair[1] - pair[0]).collect();
        let longest = [1.0, 2.0, 4.0, 8.0, 16.0, 30.0, 30.0, 30.0];
        assert!(
            (3..=4).contains(&first_few)
                && pauses.len() > 8
                && pauses
                    .iter()
                    .zip(longest)
                    .all(|(pause, most)| *pause > most / 2.0 && *pause < most + 0.02),
            "{pauses:?}"
        );
        assert_eq!(isolate.ask("/", 230.0).has_questions(), mode == "exact");
        assert!(!isolate.ask("/", 231.9).has_questions(), "a second call while the first is out");
        ledger.down = false;
        ledger.ask(&mut isolate, "/", 232.0);
        assert!(ledger.ask(&mut isolate, "/", 233.0).allowed());
    }
}

#[test]
fn a_failed_call_follows_the_rule_and_waives_only_that_rule() {
    for (policy, admitted, shown) in [
        ("estimate", 2, "a;r=0;t=1800, b;r=3;t=1440"),
        ("allow", 5, "b;r=0;t=720"),
        ("refuse", 0, ""),
    ] {
        let mut isolate = member(
            &format!(
                "{{name: a, rate: 2/h, mode: exact, on_ledger_error: {policy}}}, {{name: b, rate: 5/h}}"
            ),
            1,
        );
        let mut ledger = Ledger { down: true, ..Ledger::default() };
        assert_eq!(ledger.admit(&mut isolate, 9, "/", 0.0), admitted);
        assert_eq!(limits(&ledger.ask(&mut isolate, "/", 0.0)), shown);
    }
}

const SYNCED: &str = "{name: a, rate: 1/s, burst: 100, mode: synced}";

#[test]
fn reports_are_whole_steps_and_unbiased_however_little_an_isolate_admits() {
    let mut ledger = Ledger::default();
    for seed in 0..250 {
        assert_eq!(
            ledger.admit(&mut member(&SYNCED.replace("1/s", "1000/s"), seed), 4, "/", seed.into()),
            4
        );
    }
    assert!(ledger.costs.iter().all(|cost| [0.0, 10.0].contains(cost)));
    assert!((800.0..1200.0).contains(&ledger.costs.iter().sum::<f64>()));
}

#[test]
fn a_failed_report_is_sent_again() {
    let mut ledger = Ledger::default();
    let mut isolate = member(SYNCED, 1);
    ledger.admit(&mut isolate, 10, "/", 0.0);
    for _ in 0..10 {
        drop(isolate.ask("/", 0.0));
    }
    for down in [true, true, false, false] {
        ledger.down = down;
        ledger.deliver(&mut isolate, 0.0);
    }
    assert_eq!(ledger.costs, [0.0, 10.0, 10.0, 10.0, 10.0]);
    assert_eq!(ledger.levels()[0], 130.0);
}

#[test]
fn a_new_isolate_learns_of_a_debt_at_once_and_stays_wary_after_it() {
    let mut ledger = Ledger::default();
    let mut isolate = member(SYNCED, 1);
    ledger.admit(&mut member(SYNCED, 2), 1, "/", 0.0);
    let bucket = isolate.ask("/", 0.0).checks().next().unwrap().2.bucket();
    ledger.drain(bucket, -50.0);
    isolate.ask("/", 0.0);
    let delivery =
        isolate.0.link_mut().next_delivery(rltbe_ledger::shard(bucket), at(0.0)).unwrap();
    let answers = ledger.answer(&delivery.message, 0.0);
    isolate.0.delivered(delivery, answers, at(2.0));
    assert_eq!(limits(&isolate.ask("/", 2.0)), "a;r=0;t=51");
    let mut is_wary =
        |secs| header(&isolate.look(&get("/"), secs), "X-RateLimit-Remaining") == "10";
    assert_eq!([is_wary(1051.0), is_wary(1053.0)], [true, false]);
    assert_eq!(ledger.look(&mut member(SYNCED, 3), "/", 80.0), "a;r=30;t=70");
}

#[test]
fn a_synced_rule_that_settles_reports_the_real_cost_alone() {
    let mut ledger = Ledger::default();
    let mut isolate = member(
        "{name: a, rate: 100/h, cost: {reserve: 50, settle: 'header:x-30'}, mode: synced}",
        1,
    );
    let mut decision = ledger.ask(&mut isolate, "/", 0.0);
    isolate.respond(&mut decision, 200, 0.0);
    ledger.deliver(&mut isolate, 0.0);
    assert_eq!(ledger.costs, [30.0]);
}

#[test]
fn a_debt_or_a_refund_is_sent_again_until_the_ledger_is_down_and_once_more_when_it_is_back() {
    for (real, difference) in [(30, 20.0), (4, -6.0)] {
        let rule = format!(
            "{{name: a, rate: 50/h, cost: {{reserve: 10, settle: 'header:x-{real}'}}, mode: exact}}"
        );
        let mut ledger = Ledger::default();
        let mut isolate = member(&rule, 1);
        let mut decision = ledger.ask(&mut isolate, "/", 0.0);
        ledger.down = true;
        isolate.respond(&mut decision, 200, 0.0);
        for _ in 0..9 {
            ledger.deliver(&mut isolate, 0.0);
        }
        assert_eq!(ledger.costs[1..], [difference; 3]);
        ledger.down = false;
        for _ in 0..9 {
            ledger.deliver(&mut isolate, 1.0);
        }
        assert_eq!(ledger.costs[1..], [difference; 4]);
    }
}

#[test]
fn only_so_many_calls_wait_for_a_ledger_that_is_down() {
    let mut isolate =
        member("{name: a, key: path, rate: 5/h, mode: exact, on_ledger_error: estimate}", 1);
    let mut ledger = Ledger { down: true, ..Ledger::default() };
    for key in 0..20_000 {
        drop(ledger.ask(&mut isolate, &format!("/{key}"), 0.0));
    }
    ledger.down = false;
    for _ in 0..2000 {
        ledger.deliver(&mut isolate, 60.0);
    }
    assert!((16 * 500..=16 * 515).contains(&ledger.levels().len()), "{}", ledger.levels().len());
}

#[test]
fn a_synced_rule_estimates_only_while_its_ledger_is_down() {
    for (down, passed) in [(false, 500..501), (true, 55..75)] {
        let mut isolate =
            member("fleet: {isolates: 16}\nrules: [{name: r, rate: 100/s, mode: synced}]", 1);
        let mut ledger = Ledger { down, ..Ledger::default() };
        let admitted = estimate::spray(|request, secs| {
            let allowed = isolate.decide(request, secs).allowed();
            ledger.deliver(&mut isolate, secs);
            allowed
        });
        assert!(passed.contains(&admitted), "{admitted}");
    }
}

#[test]
fn backoff_counts_a_request_that_waits_for_the_ledger_once() {
    let mut isolate = member("{name: r, rate: 10/s, mode: exact, backoff: {base: 5s}}", 1);
    let mut ledger = Ledger::default();
    let waits = (0..3000).filter_map(|turn| {
        Some(ledger.ask(&mut isolate, "/", f64::from(turn) / 19.0).worst()?.2.wait().as_secs())
    });
    assert!((0.01..1.0).contains(&waits.fold(0.0, f64::max)));
}

#[test]
fn each_synced_key_keeps_its_own_place_in_a_step_after_a_reload() {
    let text = "max_keys: 800\nrules: [{name: a, key: path, rate: 1/s, burst: 100, mode: synced}]";
    let mut ledger = Ledger::default();
    let mut isolate = member(text, 1);
    isolate.0.reload(rules(text));
    for turn in 0..1000 {
        ledger.ask(&mut isolate, &format!("/{}", turn % 100), 0.0);
    }
    assert_eq!(ledger.levels().into_iter().filter(|level| *level == 140.0).count(), 100);
}

#[test]
fn a_refusal_for_want_of_the_ledger_says_when_it_will_be_tried_again() {
    let text = "{name: a, rate: 9/s, cost: {header: x}, mode: exact, on_ledger_error: refuse}";
    let mut ledger = Ledger { down: true, ..Ledger::default() };
    let mut isolate = member(text, 1);
    for minute in 0..8 {
        drop(ledger.ask(&mut isolate, "/", f64::from(minute) * 60.0));
    }
    let refused = isolate.ask("/", 420.0);
    assert!((15..=30).contains(&header(&refused, "Retry-After").parse::<u32>().unwrap()));
    assert!(refused.refusal().unwrap().detail.contains("cannot be checked just now"));
    assert_eq!(isolate.decide(&get("/").with("x", "10"), 420.0).refusal().unwrap().status, 429);
}

#[test]
fn a_budget_is_the_ledgers_if_exact_and_the_lesser_of_the_two_if_synced() {
    for (mode, shown) in [("exact", "a;r=100;t=0"), ("synced", "a;r=70;t=30")] {
        let mut isolate = member(&SYNCED.replace("synced", mode), 1);
        Ledger::default().admit(&mut isolate, 30, "/", 0.0);
        assert_eq!(Ledger::default().look(&mut isolate, "/", 0.0), shown);
    }
}

#[test]
fn a_synced_key_in_debt_outlasts_a_flood_of_others() {
    let text = "max_keys: 64\nrules: [{name: a, key: path, rate: 1/s, burst: 100, cost: 10, mode: synced}]";
    let mut ledger = Ledger::default();
    let mut isolate = member(text, 1);
    let bucket = isolate.look(&get("/"), 0.0).checks().next().unwrap().2.bucket();
    ledger.drain(bucket, -500.0);
    assert_eq!(ledger.admit(&mut isolate, 1, "/", 0.0), 1);
    for key in 0..500 {
        assert_eq!(ledger.admit(&mut isolate, 1, &format!("/{key}"), 200.0), 1);
    }
    assert_eq!(limits(&isolate.look(&get("/"), 200.0)), "a;r=0;t=320");
    assert_eq!(limits(&isolate.look(&get("/"), 900.0)), "a;r=10;t=0");
}
