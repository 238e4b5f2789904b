//! The services of this isolate: one for each rules text.

use crate::flags::Flags;
use crate::host::Cloudflare;
use crate::platform::{self, Bindings, Context};
use rltbe_service::limiter::Span;
use rltbe_service::{BuiltIn, Hosted, Incoming, Reply, Service};
use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use wasm_bindgen::JsValue;
use wasm_bindgen_futures::future_to_promise;
use worker::js_sys::Object;

/// Each has tables of its own, and none is ever freed.
pub struct Resident {
    pub number: usize,
    text: Cow<'static, str>,
    pub flags: Flags,
    pub built_in: BuiltIn,
    /// Random numbers are not to be had at global scope, so the first request makes it.
    service: OnceCell<Service>,
    /// The settings as last seen. A deploy can change them in a running isolate.
    settings: Object,
    /// Another limiter has been made since, so `RLTBE_RULES` may now be for that one.
    has_new_neighbour: Cell<bool>,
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

impl Resident {
    #[cfg(feature = "proxy")]
    pub fn numbered(number: usize) -> Option<&'static Self> {
        RESIDENTS.with_borrow(|residents| residents.get(number).copied())
    }

    pub fn with(text: &str, flags: Flags) -> Option<&'static Self> {
        let has_it = |known: &&Self| {
            known.flags == flags && (std::ptr::eq(&*known.text, text) || known.text == text)
        };
        RESIDENTS.with_borrow(|residents| residents.iter().copied().find(has_it))
    }

    /// `None` if there is no room for another.
    pub fn add(
        text: Cow<'static, str>,
        flags: Flags,
        most: usize,
        built_in: impl FnOnce() -> BuiltIn,
    ) -> Option<&'static Self> {
        RESIDENTS.with_borrow_mut(|residents| {
            let number = Some(residents.len()).filter(|&count| count < most)?;
            let (service, settings) = (OnceCell::new(), Object::new());
            residents.iter().for_each(|other| other.has_new_neighbour.set(true));
            residents.push(Box::leak(Box::new(Self {
                number,
                text,
                flags,
                built_in: built_in(),
                service,
                settings,
                has_new_neighbour: Cell::new(false),
            })));
            residents.last().copied()
        })
    }

    pub fn names_of_others(&self) -> Vec<Option<String>> {
        let name = |other: &&Self| Some(other.built_in.rules().ok()?.name.as_ref()?.to_string());
        RESIDENTS
            .with_borrow(|all| all.iter().filter(|it| it.number != self.number).map(name).collect())
    }

    pub fn enter(&'static self, env: Bindings, ctx: Context) -> Scope {
        let host = Cloudflare { env, ctx, limiter: self };
        if platform::has_changed(&self.settings, &host.env) | self.has_new_neighbour.take() {
            self.service.get().inspect(|service| service.on(&host).configure());
        }
        Scope {
            service: self.service.get_or_init(|| Service::new(self.built_in.clone(), &host)),
            host,
        }
    }
}

impl Scope {
    pub fn on(&self) -> Hosted<'_> {
        self.service.on(&self.host)
    }

    /// Starts the jobs that are due. They go on after the response.
    pub fn start_jobs(&self, request: Option<&dyn Incoming>) {
        for mut job in self.on().jobs(request) {
            if self.host.ctx.freezes() == Some(true) {
                job.after = Span::ZERO;
            }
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

/// The draft of a `Response`. The work of making one is kept while the service may give the same reply again.
pub fn respond(reply: Rc<Reply>) -> JsValue {
    let draft = || platform::draft(reply.status, reply.headers.as_lines(), &reply.body);
    if Rc::strong_count(&reply) == 1 {
        return draft();
    }
    LAST_REPLY.with_borrow_mut(|last| {
        last.take_if(|(known, _)| !Rc::ptr_eq(known, &reply));
        last.get_or_insert_with(|| (reply.clone(), draft())).1.clone()
    })
}
