//! The services of this isolate: one for each rules text.

use crate::host::Cloudflare;
use crate::platform;
use rltbe_service::{Hosted, Incoming, Reply, Service};
use std::cell::RefCell;
use std::rc::Rc;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;

/// Each has tables of its own, and none is ever freed.
pub const MOST_SERVICES: usize = 8;

struct Resident {
    built_in: &'static str,
    service: Service,
    /// `RLTBE_RULES` and `RLTBE_SECRET` as last seen. A deploy can change them in a running isolate.
    settings: RefCell<(JsValue, JsValue)>,
}

thread_local! {
    static RESIDENTS: RefCell<Vec<&'static Resident>> = const { RefCell::new(Vec::new()) };
    static LAST_REPLY: RefCell<Option<(Rc<Reply>, JsValue)>> = const { RefCell::new(None) };
}

/// A service, for as long as one request lasts.
#[derive(Clone)]
pub struct Scope {
    service: &'static Service,
    pub host: Cloudflare,
}

impl Scope {
    /// Random numbers are not to be had at global scope, so a service is made by its first request.
    /// `None` if there is no room for another.
    pub fn enter(built_in: &'static str, host: Cloudflare) -> Option<Self> {
        let settings = (host.env.rules(), host.env.secret());
        let resident = RESIDENTS.with_borrow_mut(|residents| {
            let has_text = |text| std::ptr::eq(text, built_in) || text == built_in;
            let found = residents.iter().find(|resident| has_text(resident.built_in)).copied();
            if found.is_some() || residents.len() == MOST_SERVICES {
                return found;
            }
            let (service, settings) = (Service::new(built_in, &host), settings.clone().into());
            residents.push(Box::leak(Box::new(Resident { built_in, service, settings })));
            residents.last().copied()
        })?;
        if *resident.settings.borrow() != settings {
            resident.settings.replace(settings);
            resident.service.on(&host).configure();
        }
        Some(Self { service: &resident.service, host })
    }

    pub fn on(&self) -> Hosted<'_> {
        self.service.on(&self.host)
    }

    /// Starts the jobs that are due. They go on after the response.
    pub fn start_jobs(&self, request: Option<&dyn Incoming>) {
        for job in self.on().jobs(request) {
            let scope = self.clone();
            let done = future_to_promise(async move {
                scope.on().run(job).await;
                Ok(JsValue::UNDEFINED)
            });
            // This fails only once the request is over, and then there is nobody to tell.
            let _ = self.host.ctx.wait_until(&done);
        }
    }
}

/// A `Response`. The work of making one is kept while the service may give the same reply again.
pub fn respond(reply: Rc<Reply>) -> JsValue {
    let draft = || platform::draft(reply.status, reply.headers.as_lines(), &reply.body);
    if Rc::strong_count(&reply) == 1 {
        return platform::reply(&draft());
    }
    LAST_REPLY.with_borrow_mut(|last| {
        last.take_if(|(known, _)| !Rc::ptr_eq(known, &reply));
        platform::reply(&last.get_or_insert_with(|| (reply.clone(), draft())).1)
    })
}
