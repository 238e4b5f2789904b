//! Devices come to the rule `door`, which takes a pass, while the rest of a scenario goes on around them.
//!
//! The model keeps a bucket for each account and for each pass. It knows a pass only as a cookie that a
//! device was given for an account at some time.

use crate::client;
use crate::history::Failure;
use crate::network::Node;
use crate::scenario::Feature::*;
use crate::scenario::{DAY, Scenario};
use rltbe_service::limiter::ResponseHead;
use rltbe_service::rules::Described;
use rltbe_service::{Response, Step};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::rc::Rc;

const BURST: f64 = 2.0;
const REFILL: f64 = 30.0 * DAY;
const LIFETIME: f64 = 10.0 * DAY;
/// No isolate's clock is further off.
const LARGEST_SKEW: f64 = 3.1 * DAY;

/// One request to the door.
#[derive(Clone, Copy, Debug)]
pub struct Knock {
    device: usize,
    account: usize,
    /// It has the password, and passes any challenge.
    is_genuine: bool,
    alters_cookie: bool,
}

/// What the run knows of the stores.
#[derive(Clone, Copy)]
pub struct Stores {
    pub work: bool,
    /// The ledger has restarted while calls were going astray.
    pub have_forgotten: bool,
}

#[derive(Default)]
pub struct Door {
    devices: BTreeMap<usize, Device>,
    /// By the account, and by the number of the pass if there is one.
    buckets: BTreeMap<(usize, Option<usize>), Levels>,
    knocks: usize,
}

#[derive(Default)]
struct Device {
    cookie: Option<String>,
    /// For each account, the number of its pass and when that ends.
    passes: BTreeMap<usize, (usize, f64)>,
}

/// The least and the most that a bucket can hold.
struct Levels {
    least: f64,
    most: f64,
    /// What refills that are late may add to the most.
    late: f64,
    at: f64,
}

struct Answer {
    status: u16,
    cookie: Option<String>,
    /// What a challenge page carries.
    wanted: Option<String>,
    has_leaked: bool,
}

pub fn rule(scenario: &Scenario) -> Option<Value> {
    let kinds = [(LoginPass, "login"), (ChallengePass, "challenge"), (AdmissionPass, "admission")];
    let (_, kind) = kinds.into_iter().find(|(feature, _)| scenario.has(*feature))?;
    Some(json!({
        "name": "door", "match": { "path": "/door" }, "key": "body:account", "mode": "exact",
        "rate": format!("{BURST}/{REFILL}s"), "pass": { "by": kind, "for": format!("{LIFETIME}s") },
        "count": scenario.has(LoginPass).then(|| json!({ "reset": 200 })),
    }))
}

impl Knock {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        Self {
            device: random.usize(..3),
            account: random.usize(..2),
            is_genuine: random.u32(..3) == 0,
            alters_cookie: random.u32(..6) == 0,
        }
    }
}

impl Door {
    pub fn knock(
        &mut self,
        knock: Knock,
        node: &Rc<Node>,
        scenario: &Scenario,
        stores: Stores,
    ) -> Result<(), Failure> {
        let fail = |invariant| Err(Failure { invariant, message: format!("{knock:?}") });
        self.knocks += 1;
        let now = node.network.now();
        let device = self.devices.entry(knock.device).or_default();
        let doubt = if scenario.has(SkewedClocks) { 2.0 * LARGEST_SKEW } else { 30.0 };
        if device.passes.values().any(|(_, end)| (end - now).abs() < doubt) {
            *device = Device::default();
        }
        let held = device.passes.get(&knock.account).filter(|(_, end)| now < *end);
        let held = held.map(|(number, _)| *number).filter(|_| !knock.alters_cookie);
        let request = knock.request(device.cookie.as_deref(), self.knocks);
        let answer = send(node, request.clone(), knock.is_genuine);

        let is_served = answer.status == 200;
        let has_logged_in = scenario.has(LoginPass) && is_served && knock.is_genuine;
        let full = Levels { least: BURST, most: BURST, late: 0.0, at: now };
        let levels = self.buckets.entry((knock.account, held)).or_insert(full);
        levels.fill_until(now);
        if is_served && levels.most + levels.late < 0.99 && !stores.have_forgotten {
            return fail("a pass gives only its own bucket's tries");
        }
        if !is_served && levels.least > 1.01 && stores.work && !stores.have_forgotten {
            return fail("nobody spends a holder's tries");
        }
        levels.charge(is_served, has_logged_in, stores);

        let mut cookie = answer.cookie;
        let mut has_earned = has_logged_in || scenario.has(AdmissionPass) && is_served;
        if let Some(wanted) = answer.wanted {
            has_earned = knock.is_genuine;
            cookie = answer_challenge(node, request, &wanted, knock.is_genuine);
        }
        if answer.has_leaked {
            return fail("a pass never reaches the origin");
        }
        if cookie.is_some() && !has_earned || cookie.is_none() && has_earned && held.is_none() {
            return fail("a pass is given when it is earned, and only then");
        }
        if let Some(mut cookie) = cookie {
            // The new pass comes first. The altered ones go, or altering them again could mend them.
            if knock.alters_cookie {
                device.passes.clear();
                cookie.truncate(cookie.find('.').unwrap_or(cookie.len()));
            }
            device.passes.insert(knock.account, (held.unwrap_or(self.knocks), now + LIFETIME));
            device.cookie = Some(cookie);
        }
        Ok(())
    }
}

impl Levels {
    fn fill_until(&mut self, now: f64) {
        let gained = (now - self.at) * BURST / REFILL;
        self.least = (self.least + gained).min(BURST);
        self.most = (self.most + gained).min(BURST);
        self.at = now;
    }

    /// While the stores fail, a refused request may stay charged, and a refill may come late or never.
    fn charge(&mut self, is_served: bool, has_logged_in: bool, stores: Stores) {
        if is_served || !stores.work {
            self.least -= 1.0;
        }
        if is_served {
            let own = self.most.min(1.0);
            self.most -= own;
            self.late = (self.late - (1.0 - own)).max(0.0);
        }
        if has_logged_in {
            self.most = BURST;
            self.late = if stores.work { 0.0 } else { self.late + BURST };
            self.least = if stores.work { BURST } else { self.least };
        }
    }
}

impl Knock {
    /// Each comes from an address of its own.
    fn request(self, cookie: Option<&str>, number: usize) -> Described {
        let request = Described::new("POST", "https://api.example.com/door")
            .from(&format!("2001:db8:f:{number}::"))
            .with("accept", "text/html")
            .with_body(&format!("account={}", self.account));
        match cookie {
            Some(cookie) if self.alters_cookie => request.with("cookie", &altered(cookie)),
            Some(cookie) => request.with("cookie", cookie),
            None => request,
        }
    }
}

/// With the first character of each pass changed.
fn altered(cookie: &str) -> String {
    let (name, value) = cookie.split_once('=').unwrap();
    let alter = |pass: &str| {
        let (first, rest) = pass.split_at(1);
        format!("{}{rest}", if first == "A" { "B" } else { "A" })
    };
    format!("{name}={}", value.split('.').map(alter).collect::<Vec<_>>().join("."))
}

fn answer_challenge(
    node: &Rc<Node>,
    request: Described,
    wanted: &str,
    passes: bool,
) -> Option<String> {
    let verdict = json!({ "success": passes, "hostname": "api.example.com", "action": "rltbe" });
    let verdict = Response { status: 200, body: verdict.to_string(), retry_after: None };
    node.network.world.post_answer.replace(verdict);
    send(node, request.with("x-rltbe-challenge", &format!("{wanted} token")), false).cookie
}

/// The status is 200 for whatever reaches the origin, which itself answers 200 only to a right password.
fn send(node: &Rc<Node>, request: Described, is_right: bool) -> Answer {
    let pair = |set_cookie: &str| set_cookie.split(';').next().unwrap().to_owned();
    let node = node.clone();
    let world = node.network.world.clone();
    let played = async move {
        let forward = match client::admit(&node, &request).await {
            Step::Forward(forward) => forward,
            Step::Answer(reply) => {
                let wanted = reply.body.split("data-wanted=\"").nth(1);
                return Answer {
                    status: reply.status,
                    cookie: reply.headers.get("Set-Cookie").map(pair),
                    wanted: wanted.map(|rest| rest.split('"').next().unwrap().to_owned()),
                    has_leaked: false,
                };
            }
        };
        let is_removed = forward.request.iter().any(|edit| edit == ("cookie", ""));
        let mut cookie = None;
        if let Some(mut ticket) = forward.ticket {
            let head = ResponseHead { status: if is_right { 200 } else { 401 }, header: &|_| None };
            let limits = node.on().tickets().responded(&mut ticket, &head).unwrap();
            cookie = limits.passes.first().map(|it| pair(it));
            node.on().tickets().ended(ticket, 0.0);
            node.start_jobs();
        }
        node.network.sleep(0.5).await;
        let has_leaked = request.header("cookie").is_some() && !is_removed;
        Answer { status: 200, cookie, wanted: None, has_leaked }
    };
    world.finish(played).unwrap()
}
