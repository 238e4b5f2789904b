//! A decision, as the object that a program gets.

use crate::platform::{self, Decision};
use rltbe_service::DecisionView;
use wasm_bindgen::JsValue;

/// `limits` is a list of the name and value of each limit header.
pub fn new_decision(view: DecisionView, limits: &JsValue) -> Decision {
    let figures = view.figures;
    let decision = platform::new_decision(
        view.allowed,
        figures.map(|it| it.limit),
        figures.map(|it| it.remaining),
        figures.map(|it| it.used),
        view.reset_time.0 as f64,
        limits,
    );
    if let Some(reason) = view.reason {
        // Each text that crosses is decoded apart, and a flood is all refusals.
        let words = view
            .violated
            .iter()
            .fold(String::with_capacity(64) + reason, |words, name| words + " " + name);
        platform::add_refusal(&decision, &words, view.retry_after.map(|secs| secs as f64));
    }
    if let Some(detail) = &view.detail {
        decision.set_detail(detail);
    }
    if let Some(secs) = view.delay {
        decision.set_delay(secs);
    }
    if let Some(names) = &view.degraded {
        decision.set_degraded(names);
    }
    decision
}
