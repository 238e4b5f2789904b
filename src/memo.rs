//! What JavaScript has been told of one limiter, so that it need not ask at each request. `js/memo.js` keeps it.

use crate::platform::{self, Bindings};
use rltbe_service::LimitHeaders;
use rltbe_service::limiter::answer::Wording;
use rltbe_service::rules::{Geo, Plan, Rules};
use serde_json::json;
use std::cell::RefCell;
use wasm_bindgen::JsValue;
use worker::js_sys::Array;

/// As many as a service has in use at one time.
const WORDINGS: u32 = 128;

pub struct Memo {
    pub object: JsValue,
    /// By which JavaScript writes the facts of a request.
    plan: RefCell<Plan>,
    /// The serial number of the wording that JavaScript has in each place.
    wordings: RefCell<[Option<u32>; WORDINGS as usize]>,
    /// What JavaScript was last told that middleware has applied. It is seldom anything else.
    #[cfg(feature = "proxy")]
    applied: RefCell<String>,
}

impl Memo {
    pub fn new(limiter: usize) -> Self {
        Self {
            object: platform::new_memo(limiter),
            plan: Plan::EVERYTHING.into(),
            wordings: [None; _].into(),
            #[cfg(feature = "proxy")]
            applied: RefCell::default(),
        }
    }

    pub fn plan(&self) -> Plan {
        self.plan.borrow().clone()
    }

    /// Whether any setting that the service keeps has changed since this was last asked.
    pub fn has_new_settings(&self, env: &Bindings) -> bool {
        platform::has_new_settings(&self.object, env)
    }

    pub fn change_rules(&self, rules: &Rules, env: &Bindings) {
        let plan = &rules.plan;
        let told = json!({
            "headers": plan.headers(),
            "readsConnection": plan.reads_connection,
            "readsPlace": Geo::ALL.into_iter().any(|part| plan.reads_geo(part)),
            "jwtSecret": rules.jwt.as_ref().and_then(|jwt| jwt.secret.as_deref()),
        });
        platform::keep_plan(&self.object, &told.to_string(), env);
        self.plan.replace(plan.clone());
    }

    #[cfg(feature = "proxy")]
    pub fn tell_applied(&self, applied: String) {
        if *self.applied.borrow() != applied {
            platform::keep_applied(&self.object, &applied);
            self.applied.replace(applied);
        }
    }

    /// A list of the name and value of each header.
    pub fn list_of(&self, headers: &LimitHeaders) -> JsValue {
        let Some((serial, wording)) = headers.wording() else { return Array::new().into() };
        let numbers: Vec<f64> = headers.numbers().iter().map(|number| *number as f64).collect();
        platform::fill_wording(&self.object, self.place_of(serial, wording), &numbers, 0)
    }

    /// Where JavaScript has a wording. It is told first, if it has it nowhere.
    pub fn place_of(&self, serial: u32, wording: &Wording) -> u32 {
        let place = serial % WORDINGS;
        if let Some(known) = self.wordings.borrow_mut().get_mut(place as usize)
            && known.replace(serial) != Some(serial)
        {
            platform::keep_wording(&self.object, place, &json!(wording.headers()).to_string());
        }
        place
    }
}
