//! A strict rule is never skipped, and no failure takes down a path that has only plain limits.

use crate::client;
use crate::history::Failure;
use crate::network::Node;
use crate::scenario::Feature::*;
use crate::scenario::Scenario;
use rltbe_service::Step;
use rltbe_service::rules::Described;
use serde_json::Value;
use std::rc::Rc;

const NEVER_SKIPPED: &str = "a strict rule is never skipped";
const STAYS_UP: &str = "a plain path stays up";

fn judge(is_strict_served: bool, is_plain_served: bool, by: &str) -> Option<Failure> {
    let invariant = match (is_strict_served, is_plain_served) {
        (true, _) => NEVER_SKIPPED,
        (_, false) => STAYS_UP,
        _ => return None,
    };
    Some(Failure { invariant, message: format!("under {by}") })
}

/// Sends a made-up key to both kinds of path, from an address of its own.
pub async fn visit(node: Rc<Node>, has_locked_door: bool, visitor: usize) -> Option<Failure> {
    let is_served = async |path: &str| {
        let request = Described::new("POST", &format!("https://api.example.com{path}"))
            .from(&format!("2001:db8:{visitor}::"))
            .with("x-api-key", &format!("made-up-{visitor}"));
        matches!(client::admit(&node, &request).await, Step::Forward(_))
    };
    judge(has_locked_door && is_served("/small").await, is_served("/plain").await, "the service")
}

/// Reads the data that this isolate has given its fallback.
pub fn trap(node: &Node, scenario: &Scenario) -> Option<Failure> {
    let prepared = node.isolate.service.limiter().rules().for_fallback();
    let prepared: Value = serde_json::from_str(&prepared).unwrap();
    let is_served = |segment: &str| {
        let covers = |area: &Value| area["path"][0] == segment || area["path"][0] == "**";
        !prepared["refused"].as_array().unwrap().iter().any(covers)
    };
    let has_strict_rule = scenario.quota_refuses() || scenario.has(ExactRate);
    let is_skipped = has_strict_rule && (is_served("small") || is_served("big"));
    judge(is_skipped, is_served("plain"), "the fallback")
}
