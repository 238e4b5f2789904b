//! How limit headers join those of a response. tests/headers.test.js holds JavaScript to the same cases.

use crate::fleet::{Fleet, get};
use rltbe_service::{Editable, Reader};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const SHARED: &str = include_str!("../../../../tests/support/limit-headers.json");

struct Headers(BTreeMap<String, String>);

impl Editable for Headers {
    fn get(&self, name: &str) -> Option<String> {
        self.0.get(&name.to_lowercase()).cloned()
    }

    fn set(&mut self, name: &str, value: Option<&str>) {
        match value {
            Some(value) => self.0.insert(name.to_lowercase(), value.to_owned()),
            None => self.0.remove(&name.to_lowercase()),
        };
    }

    fn append(&mut self, name: &str, value: &str) {
        let joined = self.get(name).map_or(value.to_owned(), |first| format!("{first}, {value}"));
        self.set(name, Some(&joined));
    }
}

#[test]
fn limit_headers_join_a_response_as_the_shared_cases_say() {
    let shared: Value = serde_json::from_str(SHARED).unwrap();
    let fleet =
        Fleet::without_live_rules(1, json!({ "name": "api", "rate": "5/h", "mode": "estimated" }));
    let mut ours = fleet.forward(0, get("/")).response;
    assert_eq!(Value::from_iter(ours.to_edits().iter()), shared["ours"]);

    for case in shared["cases"].as_array().unwrap() {
        ours.reader = Reader {
            is_page: false,
            is_authorized: case["isAuthorized"] == true,
            may_be_anyone: case["mayBeAnyone"] == true,
        };
        let mut response = Headers(serde_json::from_value(case["origin"].clone()).unwrap());
        ours.add_to(&mut response);
        for (name, wanted) in case["wanted"].as_object().unwrap() {
            assert_eq!(response.get(name).as_deref(), wanted.as_str(), "{}: {name}", case["name"]);
        }
    }
}
