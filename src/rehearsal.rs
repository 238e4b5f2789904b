//! V8 compiles each Wasm function when it is first called, which would cost an isolate's first
//! request more CPU than the free plan allows. So a made-up request goes first, at global scope,
//! through a service that is then thrown away.

use crate::incoming::Fetched;
use crate::platform;
use rltbe_service::limiter::Time;
use rltbe_service::{BuiltIn, Fetch, Host, Io, Level, Pending, Platform, Response, Service, Store};
use std::future::pending;

/// Global scope allows no I/O and no random numbers. This host has neither.
struct Offline;

impl Host for Offline {
    fn platform(&self) -> Platform {
        Platform::Worker
    }

    fn now(&self) -> Time {
        Time::from_millis(1.8e12)
    }

    fn seed(&self) -> Vec<u8> {
        Vec::new()
    }

    fn setting(&self, _: &str) -> Option<String> {
        None
    }

    fn log(&self, _: Level, _: &str) {}

    fn has(&self, _: Store) -> bool {
        false
    }

    fn binds(&self, _: &str) -> bool {
        false
    }

    fn nfkc(&self, text: &str) -> String {
        platform::nfkc(text)
    }

    fn start(&self, _: Io) -> Pending {
        Box::pin(pending())
    }

    fn fetch(&self, _: Fetch) -> Pending<Response> {
        Box::pin(pending())
    }
}

/// Goes as far as it can without waiting.
pub fn rehearse(built_in: BuiltIn, request: &Fetched) {
    let service = Service::new(built_in, &Offline);
    let on = service.on(&Offline);
    let _ = on.begin(request);
    on.jobs();
}
