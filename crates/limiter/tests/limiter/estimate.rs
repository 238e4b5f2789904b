//! What the limiter shows the estimator, and when it heeds it.

use crate::*;

/// A new connection for each request, at half of 100 a second. Returns how many of the last 500 pass.
pub fn spray(mut ask: impl FnMut(&Described, f64) -> bool) -> usize {
    let answers = (0..1500).map(|turn| {
        ask(&Described { connection: turn.to_string(), ..get("/") }, f64::from(turn) / 50.0)
    });
    answers.collect::<Vec<_>>()[1000..].iter().filter(|&&allowed| allowed).count()
}

#[test]
fn a_spray_gets_one_isolates_share_of_what_it_really_costs() {
    for (isolates, cost, passed) in [
        (1, "1", 500..501),
        (16, "1", 55..75),
        (16, "{reserve: 1, settle: 'header:x-1'}", 55..75),
        (16, "{reserve: 1, settle: 'header:x-0'}", 500..501),
    ] {
        let mut isolate = isolate(&format!(
            "fleet: {{isolates: {isolates}}}\nrules: [{{name: r, rate: 100/s, cost: {cost}}}]"
        ));
        let admitted = spray(|request, secs| {
            let mut decision = isolate.decide(request, secs);
            isolate.respond(&mut decision, 200, secs);
            decision.allowed()
        });
        assert!(passed.contains(&admitted), "{admitted} of {isolates} at {cost}");
    }
}
