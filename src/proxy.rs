//! What the ready-made Worker's `js/worker.js` calls.

use crate::host::{Bindings, Context, NativeRequest, Scope};
use crate::incoming::Incoming;
use wasm_bindgen::prelude::*;

/// rules.json or rules.yaml, as build.rs validated it.
const BUILT_IN: &str = include_str!(concat!(env!("OUT_DIR"), "/rules.json"));

#[wasm_bindgen(raw_module = "../../src/js/fallback.js")]
extern "C" {
    #[wasm_bindgen(js_name = setFallback)]
    pub fn set_fallback(json: &str);
}

/// Returns a `Response`, a pass for `relay`, or a promise of either.
#[wasm_bindgen]
pub fn admit(
    request: NativeRequest,
    method: String,
    url: String,
    env: Bindings,
    ctx: Context,
) -> JsValue {
    crate::admit::begin(BUILT_IN, Incoming::new(request, method, url), Scope { env, ctx })
}
