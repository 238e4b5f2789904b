//! The log: one JSON object to a line.

use crate::host;
use rltbe_limiter::answer::Timestamp;
use worker::web_sys::console;

fn line(event: &str, fields: &[(&str, &str)]) -> wasm_bindgen::JsValue {
    let time = Timestamp::at_or_before(host::now()).to_string();
    let all = [("event", event), ("time", &time)].into_iter().chain(fields.iter().copied());
    let members = all.map(|(name, value)| format!("\"{name}\":{}", serde_json::Value::from(value)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into()
}

pub fn info(event: &str, fields: &[(&str, &str)]) {
    console::log_1(&line(event, fields));
}

pub fn error(event: &str, message: &str) {
    console::error_1(&line(event, &[("message", message)]));
}
