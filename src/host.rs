//! The platform, as plain JavaScript objects.
//!
//! workers-rs's own wrappers convert whole requests, fold unknown methods into GET and unwrap in
//! their getters. These read only what is asked for, and leave bodies where they are.

use rltbe_limiter::{Span, Time};
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, future_to_promise};
use worker::js_sys::{Date, Promise, Reflect};

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "Request")]
    pub type NativeRequest;
    #[wasm_bindgen(method, getter)]
    pub fn headers(this: &NativeRequest) -> Headers;
    #[wasm_bindgen(method, getter)]
    pub fn cf(this: &NativeRequest) -> Option<Cf>;

    #[wasm_bindgen(typescript_type = "Headers")]
    pub type Headers;
    #[wasm_bindgen(method)]
    pub fn get(this: &Headers, name: &JsValue) -> Option<String>;

    pub type Cf;
    #[wasm_bindgen(method, getter, js_name = tlsClientRandom)]
    pub fn tls_client_random(this: &Cf) -> JsValue;

    #[derive(Clone)]
    pub type Bindings;
    #[wasm_bindgen(method, getter, js_name = RLTBE_RULES)]
    pub fn rules(this: &Bindings) -> JsValue;
    #[wasm_bindgen(method, getter, js_name = RLTBE_SECRET)]
    pub fn secret(this: &Bindings) -> JsValue;
    #[wasm_bindgen(method, getter, js_name = RLTBE_LEDGER)]
    pub fn ledger(this: &Bindings) -> Option<Namespace>;
    #[wasm_bindgen(method, getter, js_name = RLTBE_CONFIG)]
    pub fn config(this: &Bindings) -> Option<Kv>;

    pub type Namespace;
    pub type Kv;

    #[derive(Clone)]
    pub type Context;
    #[wasm_bindgen(method, catch, js_name = waitUntil)]
    pub fn wait_until(this: &Context, task: &Promise) -> Result<(), JsValue>;

    #[wasm_bindgen(js_name = String)]
    fn to_text(value: &JsValue) -> String;
}

#[wasm_bindgen(module = "/src/js/io.js")]
extern "C" {
    pub fn sleep(millis: f64) -> Promise;
    #[wasm_bindgen(js_name = readBody)]
    pub fn read_body(request: &NativeRequest, most: usize) -> Promise;
    #[wasm_bindgen(js_name = callObject)]
    pub fn call_object(namespace: &Namespace, name: &str, body: &str, timeout: f64) -> Promise;
    #[wasm_bindgen(js_name = postJson)]
    pub fn post_json(url: &str, headers: &str, body: &str) -> Promise;
    #[wasm_bindgen(js_name = cacheGet)]
    pub fn cache_get(url: &str) -> Promise;
    #[wasm_bindgen(js_name = cachePut)]
    pub fn cache_put(url: &str, text: &str, secs: f64) -> Promise;
    #[wasm_bindgen(js_name = kvGet)]
    pub fn kv_get(kv: &Kv, key: &str) -> Promise;
    #[wasm_bindgen(js_name = kvPut)]
    pub fn kv_put(kv: &Kv, key: &str, text: &str) -> Promise;
    pub fn verify(algorithm: &str, key: &str, signed: &str, signature: Vec<u8>) -> Promise;
}

#[wasm_bindgen(module = "/src/js/relay.js")]
extern "C" {
    pub fn draft(status: u16, lines: &str) -> JsValue;
    pub fn reply(draft: &JsValue) -> JsValue;
    pub fn ticketed(lines: &str, ticket: crate::ticket::Ticket) -> JsValue;
    pub fn guard(step: &JsValue, request: &JsValue, ctx: &Context, send: &JsValue) -> Promise;
}

/// What belongs to one request, and must not be kept for another.
#[derive(Clone)]
pub struct Scope {
    pub env: Bindings,
    pub ctx: Context,
}

impl Scope {
    /// Runs `task` after the response. Every task has a timeout, so none is dropped half done.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let task: std::pin::Pin<Box<dyn Future<Output = ()>>> = Box::pin(task);
        // This fails only once the request is over, and then there is nobody to tell.
        let _ = self.ctx.wait_until(&promise(task));
    }

    /// A variable or a secret, unless it is unset or blank.
    pub fn text(&self, binding: &str) -> Option<String> {
        text_of(&Reflect::get(&self.env, &binding.into()).ok()?)
    }
}

fn promise(task: std::pin::Pin<Box<dyn Future<Output = ()>>>) -> Promise {
    future_to_promise(async {
        task.await;
        Ok(JsValue::UNDEFINED)
    })
}

pub fn text_of(value: &JsValue) -> Option<String> {
    value.as_string().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

pub fn now() -> Time {
    Time::from_millis(Date::now())
}

pub async fn wait(span: Span) {
    let _ = settled(sleep(span.as_millis())).await;
}

/// The promise's value, or its error as text.
pub async fn settled(promise: Promise) -> Result<JsValue, String> {
    JsFuture::from(promise).await.map_err(|error| to_text(&error))
}
