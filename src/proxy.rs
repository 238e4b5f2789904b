//! What the ready-made Worker's `js/worker.js` calls.

use crate::host::Cloudflare;
use crate::incoming::Fetched;
use crate::platform::{Bindings, Context, NativeRequest};
use wasm_bindgen::prelude::*;

/// rules.json or rules.yaml, as build.rs validated it.
const BUILT_IN: &str = include_str!(concat!(env!("OUT_DIR"), "/rules.json"));

/// Returns a `Response`, a pass for `relay`, or a promise of either.
#[wasm_bindgen]
pub fn admit(
    request: NativeRequest,
    method: String,
    url: String,
    env: Bindings,
    ctx: Context,
) -> JsValue {
    crate::fetch::begin(BUILT_IN, Fetched::new(request, method, url), Cloudflare { env, ctx })
}
