//! Facts: a request as the rules see it. Each is fetched from JavaScript when first asked for.

use crate::host::{self, Headers, NativeRequest};
use rltbe_limiter::rules::{Described, Fault, Geo, Request, Target};
use serde_json::{Map, Value};
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use wasm_bindgen::JsValue;
use worker::js_sys::{Reflect, Uint8Array};

thread_local! {
    /// Making a JavaScript string costs more than reading a header with it. Only the rules and this
    /// crate supply names, so there are few.
    static NAMES: RefCell<BTreeMap<String, JsValue>> = const { RefCell::new(BTreeMap::new()) };
}

pub struct Incoming {
    native: NativeRequest,
    native_headers: Headers,
    pub method: String,
    pub url: String,
    /// Set when the request only carries a question about another.
    described: Option<Described>,
    headers: Memo,
    geo: [OnceCell<Result<Option<String>, Fault>>; 3],
    tls_random: OnceCell<String>,
    pub claims: OnceCell<Option<Map<String, Value>>>,
    body: OnceCell<Result<Vec<u8>, Fault>>,
}

/// The headers read so far: a list that can grow while its values are borrowed.
#[derive(Default)]
struct Memo(OnceCell<Box<(String, Option<String>, Memo)>>);

impl Incoming {
    pub fn new(native: NativeRequest, method: String, url: String) -> Self {
        let (headers, geo, tls_random, claims, body) = Default::default();
        Self {
            native_headers: native.headers(),
            native,
            method,
            url,
            described: None,
            headers,
            geo,
            tls_random,
            claims,
            body,
        }
    }

    /// Makes this stand for another request, which has no body.
    pub fn describe(&mut self, described: Described) {
        (self.method, self.url) = (described.method.clone(), described.url.clone());
        (self.described, self.body) = (Some(described), OnceCell::from(Ok(Vec::new())));
    }

    /// Reads up to one chunk more than `most` bytes, from a copy: the origin still gets them all.
    pub async fn read_body(&self, most: usize) -> Result<&[u8], Fault> {
        let unreadable = |why| Fault::Rejected(400, format!("The body could not be read: {why}."));
        let read = host::settled(host::read_body(&self.native, most)).await.map_err(unreadable);
        self.body.get_or_init(|| read.map(|bytes| Uint8Array::new(&bytes).to_vec()));
        self.body()
    }

    fn read_geo(&self, part: Geo) -> Result<Option<String>, Fault> {
        let Some(cf) = self.native.cf() else { return Ok(None) };
        let value = Reflect::get(&cf, &part.name().into()).unwrap_or(JsValue::UNDEFINED);
        let text = if part == Geo::Asn {
            value.as_f64().map(|asn| (asn as u32).to_string())
        } else {
            value.as_string()
        };
        if text.is_none() && !value.is_null_or_undefined() {
            Err(Fault::Unreadable(part))
        } else {
            Ok(text)
        }
    }
}

pub fn read_header(headers: &Headers, name: &str) -> Option<String> {
    NAMES.with_borrow_mut(|names| match names.get(name) {
        Some(known) => headers.get(known),
        None => headers.get(names.entry(name.to_owned()).or_insert(name.into())),
    })
}

impl Request for Incoming {
    fn method(&self) -> &str {
        &self.method
    }

    fn target(&self) -> Target<'_> {
        Target::of(&self.url)
    }

    fn header(&self, name: &str) -> Option<&str> {
        if let Some(described) = &self.described {
            return described.header(name);
        }
        let mut memo = &self.headers;
        loop {
            let (known, value, rest) = &**memo.0.get_or_init(|| {
                Box::new((
                    name.to_owned(),
                    read_header(&self.native_headers, name),
                    Memo::default(),
                ))
            });
            if known == name {
                return value.as_deref();
            }
            memo = rest;
        }
    }

    fn geo(&self, part: Geo) -> Result<Option<&str>, Fault> {
        let Some(cell) = self.geo.get(part as usize).filter(|_| self.described.is_none()) else {
            return Ok(None);
        };
        cell.get_or_init(|| self.read_geo(part))
            .as_ref()
            .map(Option::as_deref)
            .map_err(Fault::clone)
    }

    fn tls_random(&self) -> &str {
        self.tls_random.get_or_init(|| {
            self.native.cf().and_then(|cf| cf.tls_client_random().as_string()).unwrap_or_default()
        })
    }

    fn claims(&self) -> Result<Option<&Map<String, Value>>, Fault> {
        self.claims.get().map(Option::as_ref).ok_or(Fault::NeedsClaims)
    }

    fn body(&self) -> Result<&[u8], Fault> {
        self.body.get().ok_or(Fault::NeedsBody)?.as_deref().map_err(Fault::clone)
    }

    fn user(&self) -> Option<&str> {
        self.described.as_ref()?.user()
    }
}
