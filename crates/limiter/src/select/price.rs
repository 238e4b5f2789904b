//! What a request costs under a limit, and what else a check takes from the request.

use crate::Check;
use crate::settle::Pricing;
use rltbe_meter::llm::{Call, Prompt};
use rltbe_rules::file::{Action, Rule};
use rltbe_rules::value::CostSource;
use rltbe_rules::{Facts, Fault};

const DEFERRED: &str = "The tokens of a call in the background, or over a WebSocket, cannot be counted. Make an ordinary call, or a stream.";

#[inline]
pub fn price(rule: &Rule, facts: &Facts, check: &mut Check) -> Result<(), Fault> {
    let is_only_billed =
        check.is_exempt() || check.counted.is_billed() && rule.action != Action::Refuse;
    let Prompt { guess, own: prompt, call } =
        match rule.cost.upfront(facts, check.counted.largest_cost()) {
            // A body that cannot be read must not make the request free.
            Err(Fault::Rejected(..)) if is_only_billed => Prompt::of(1.0),
            priced => priced?,
        };
    let needs_count = rule.cost.source() == Some(&CostSource::Llm) || guess == 0.0;
    if call == Call::Deferred && needs_count && rule.is_strict() && !is_only_billed {
        return Err(Fault::Rejected(400, DEFERRED.to_owned()));
    }
    let may_reset = rule.has_resets() && rule.may_reset(facts);
    let shares_response = rule.shares_response(facts);
    check.reservation.cost = guess;
    check.pricing = Pricing { prompt, call, may_reset, shares_response, lacks_figure: false };
    match check.counted.quota_mut() {
        Some(quota) => quota.read_request(rule, facts),
        None => Ok(()),
    }
}
