//! What a key is charged when calls to the ledger go astray.

use crate::fleet::{Fleet, get, header, json_of};
use rltbe_service::ledger::TIMEOUT;
use rltbe_service::limiter::{ResponseHead, Span};
use rltbe_service::memory::{Conditions, Fault};
use rltbe_service::rules::Described;
use rltbe_service::{Io, IoError, Step, Store};
use serde_json::{Value, json};
use std::cell::Cell;
use std::rc::Rc;

/// Sends a request, and has the origin answer it. Returns whether it was allowed.
fn round_trip(fleet: &Fleet, on: usize, request: Described, status: u16, cost: u32) -> bool {
    let Step::Forward(forward) = fleet.send(on, request) else { return false };
    if let Some(mut ticket) = forward.ticket {
        let isolate = &fleet.isolates[on];
        let head = ResponseHead { status, header: &|_| Some(cost.to_string()) };
        isolate.on().tickets().responded(&mut ticket, &head);
        isolate.on().tickets().ended(ticket, 0.0);
        isolate.start_jobs();
    }
    true
}

/// Lets every isolate send what it still owes, and returns what the ledger then says is left.
fn left_in_the_end(fleet: &Fleet) -> u64 {
    fleet.mend(Store::Ledger);
    for _ in 0..100 {
        fleet.wait(3.0);
        for isolate in fleet.isolates.iter() {
            isolate.start_jobs();
        }
    }
    let answer: Value = serde_json::from_str(&fleet.answer(0, get("/.rltbe/budget")).body).unwrap();
    answer["budgets"][0]["remaining"].as_u64().unwrap()
}

/// Drops, delays and repeats a third of the calls about keys, while the returned switch is on.
fn lead_astray(fleet: &Fleet) -> Rc<Cell<bool>> {
    let mut ledger = fleet.world.remote.replace(Box::new(|_, _| Ok(None)));
    let is_on = Rc::new(Cell::new(true));
    let mut late = Vec::<(String, String)>::new();
    let switch = is_on.clone();
    *fleet.world.remote.borrow_mut() = Box::new(move |world, io| {
        let Io::Ledger { object, message } = io else { return ledger(world, io) };
        let draw =
            |below: usize| if is_on.get() { world.random.borrow_mut().usize(..below) } else { 0 };
        while !late.is_empty() && draw(4) == 0 {
            let (object, message) = late.swap_remove(draw(late.len()));
            ledger(world, Io::Ledger { object: &object, message: &message })?;
        }
        let (arrives_now, arrives_later, is_answered) = match draw(12) {
            8 => (false, false, false),
            9 => (true, false, false),
            10 => (false, true, false),
            11 => (true, true, true),
            _ => (true, false, true),
        };
        late.extend(arrives_later.then(|| (object.to_owned(), message.to_owned())));
        let answer = if arrives_now { ledger(world, io)? } else { None };
        if is_answered { Ok(answer) } else { Err(IoError::TimedOut(TIMEOUT)) }
    });
    switch
}

#[test]
fn whatever_becomes_of_the_calls_a_key_pays_for_what_it_was_allowed_and_no_more() {
    for (seed, on_ledger_error) in (0..20).zip(["estimate", "refuse"].into_iter().cycle()) {
        let rule = json!({
            "name": "api", "rate": "1/week", "burst": 100_000, "mode": "exact",
            "cost": { "reserve": 10, "settle": "header:cost" }, "on_ledger_error": on_ledger_error,
        });
        let fleet = Fleet::new(4, rule);
        let mut random = fastrand::Rng::with_seed(seed);
        fleet.world.random.borrow_mut().seed(seed);
        let is_astray = lead_astray(&fleet);
        let mut owed = 0;
        for _ in 0..400 {
            let cost = random.u32(..30);
            owed +=
                if round_trip(&fleet, random.usize(..4), get("/"), 200, cost) { cost } else { 0 };
            fleet.wait(random.f64());
        }
        is_astray.set(false);
        assert_eq!(left_in_the_end(&fleet), u64::from(100_000 - owed), "seed {seed}");
        assert!(owed > 2000 && fleet.metric(0, "rltbe_ledger_errors_total") > 100.0);
    }
}

#[test]
fn good_logins_count_for_nothing_when_the_ledger_answers_too_late() {
    for on_ledger_error in ["estimate", "refuse"] {
        let rule = json!({
            "name": "login", "rate": "5/week", "mode": "exact",
            "count": { "status": 401 }, "on_ledger_error": on_ledger_error,
        });
        let fleet = Fleet::new(2, rule);
        let late = Span::secs(2.2);
        let fault = Some(Fault::LosesAnswers);
        fleet.world.provide(Store::Ledger, Conditions { back: late, fault, ..Default::default() });
        for turn in 0..6 {
            _ = round_trip(&fleet, turn % 2, get("/"), 200, 0);
        }
        assert_eq!(left_in_the_end(&fleet), 5, "{on_ledger_error}");
    }
}

#[test]
fn a_cost_that_settles_while_the_ledger_is_down_is_sent_when_it_is_back() {
    let cost = json!({ "reserve": 10, "settle": "header:cost" });
    let fleet = Fleet::new(
        1,
        json!({ "name": "api", "rate": "1/week", "burst": 500, "cost": cost, "mode": "exact" }),
    );
    let tickets = [0; 6].map(|_| fleet.forward(0, get("/")).ticket.unwrap());
    fleet.spoil(Store::Ledger, Fault::Fails);
    for mut ticket in tickets {
        let head = ResponseHead { status: 200, header: &|_| Some("50".to_owned()) };
        fleet.isolates[0].on().tickets().responded(&mut ticket, &head);
        fleet.isolates[0].start_jobs();
        fleet.wait(0.1);
    }
    assert_eq!(left_in_the_end(&fleet), 200);
}

#[test]
fn through_an_outage_an_isolate_goes_on_from_the_last_level_and_reports_afterwards() {
    let fleet = Fleet::new(
        4,
        json!({ "name": "api", "rate": "200/week", "mode": "exact", "on_ledger_error": "estimate" }),
    );
    let admit =
        |turns: usize| (0..turns).filter(|turn| fleet.status(turn % 4, get("/")) == 200).count();
    assert_eq!(admit(160), 160);
    fleet.spoil(Store::Ledger, Fault::Fails);
    assert_eq!(admit(20), 20);
    assert_eq!(left_in_the_end(&fleet), 20);

    assert_eq!(admit(4), 4);
    fleet.spoil(Store::Ledger, Fault::Fails);
    assert_eq!(admit(800), 19 + 18 + 17 + 16);
    assert_eq!((left_in_the_end(&fleet), admit(8)), (0, 0));
}

#[test]
fn a_ledger_that_is_overloaded_is_left_alone_at_once() {
    let fleet = Fleet::new(
        1,
        json!({ "name": "api", "rate": "200/week", "mode": "exact", "on_ledger_error": "refuse" }),
    );
    let calls = Rc::new(Cell::new(0));
    let counted = calls.clone();
    *fleet.world.remote.borrow_mut() = Box::new(move |_, io| {
        let is_key = matches!(io, Io::Ledger { object, .. } if object.starts_with("keys"));
        counted.set(counted.get() + u32::from(is_key));
        Err(IoError::Overloaded)
    });
    assert_eq!([0; 9].map(|on| fleet.status(on, get("/"))), [503; 9]);
    fleet.wait(0.4);
    assert_eq!(calls.get(), 1);
}

#[test]
fn what_a_key_has_used_stays_the_same_when_its_exact_limit_changes() {
    let file = |rate| json!({ "rules": { "name": "api", "rate": rate, "mode": "exact" } });
    let fleet = Fleet::new(1, file("20/30day"));
    assert_eq!((0..30).filter(|_| fleet.status(0, get("/")) == 200).count(), 20);
    for (rate, left) in [("100/30day", "79"), ("50/30day", "28")] {
        fleet.admin(0, "PUT rules", &file(rate).to_string());
        let response = fleet.forward(0, get("/")).response.to_edits();
        assert_eq!(header(&response, "X-RateLimit-Remaining"), Some(left));
    }
}

#[test]
fn a_quiet_isolate_shows_a_budget_again_once_an_outage_is_long_past() {
    let fleet = Fleet::new(1, json!({ "name": "bill", "quota": "10/month", "mode": "exact" }));
    assert_eq!(fleet.serve(0, get("/")), 200);
    let budget = || json_of(&fleet.answer(0, get("/.rltbe/budget")))["budgets"][0].clone();
    let ledger = fleet.world.remote.replace(Box::new(|_, _| Err(IoError::Overloaded)));
    assert_eq!(budget()["reason"], "ledger_down");
    drop(fleet.world.remote.replace(ledger));
    fleet.wait(61.0);
    assert_eq!(budget()["remaining"], 9);
}
