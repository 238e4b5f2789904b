//! `GET usage`.

use crate::fleet::{ADMIN, Fleet, get, header, json_of, with_customers, with_key};
use rltbe_service::memory::{EPOCH, Fault};
use rltbe_service::{Reply, Store};
use serde_json::json;
use std::collections::BTreeSet;
use std::rc::Rc;

fn fleet_with_users(count: usize) -> Fleet {
    let fleet =
        Fleet::new(1, json!({ "name": "daily", "key": "user", "label": "user", "quota": "9/day" }));
    fleet.world.provide(Store::Ledger, Default::default());
    for at in 0..count {
        let mut request = get("/");
        request.user = Some(format!("customer-{at}@example.com"));
        fleet.serve(0, request);
    }
    fleet
}

fn csv(fleet: &Fleet, path: &str) -> Rc<Reply> {
    let request = get(path).with("authorization", &format!("Bearer {ADMIN}"));
    fleet.answer(0, request.with("accept", "text/csv"))
}

#[test]
#[ignore = "at full size, so `make test` runs it and `make check` does not"]
fn it_is_whole_at_a_hundred_thousand_customers_even_if_the_day_ends_between_pages() {
    let fleet = fleet_with_users(100_000);
    let whole = csv(&fleet, "/.rltbe/usage?rule=daily");
    assert_eq!((whole.body.lines().count(), header(&whole.headers, "Link")), (100_001, None));

    let mut labels = BTreeSet::new();
    let mut rows = 0;
    let mut query = String::new();
    loop {
        let page = json_of(&fleet.admin(0, &format!("GET usage?rule=daily{query}"), ""));
        let usage = page["usage"].as_array().unwrap();
        assert!(usage.len() <= 5000 && usage.iter().all(|row| row["used"] == 1));
        rows += usage.len();
        labels.extend(usage.iter().map(|row| row["label"].to_string()));
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&cursor={next}");
        fleet.wait(3600.0);
    }
    assert_eq!((rows, labels.len()), (100_000, 100_000));
    assert!(fleet.usage("daily", "current").is_empty());
}

#[test]
fn pages_of_csv_are_linked() {
    let fleet = fleet_with_users(400);
    let mut path = Some("/.rltbe/usage?rule=daily&limit=7".to_owned());
    let mut lines = Vec::new();
    while let Some(page) = path.map(|path| csv(&fleet, &path)) {
        assert!(page.body.lines().count() <= 8);
        lines.extend(page.body.lines().skip(1).map(str::to_owned));
        path =
            header(&page.headers, "Link").map(|link| link.split(['<', '>']).nth(1).unwrap().into());
    }
    let whole = csv(&fleet, "/.rltbe/usage?rule=daily");
    assert_eq!(lines, whole.body.lines().skip(1).collect::<Vec<_>>());
    assert_eq!(lines.len(), 400);
}

#[test]
fn a_label_stays_text_in_a_spreadsheet() {
    let cases = [("=2+3", "\"'=2+3\""), (" @x", "\"' @x\""), ("a,\"b\"\nc", "\"a,\"\"b\"\"\nc\"")];
    for (label, cell) in cases {
        let rule =
            json!({ "name": "m", "quota": "9/month", "label": "customer:name", "cost": 0.1 });
        let fleet = Fleet::new(1, with_customers(rule));
        fleet.enrol("key-1", json!({ "name": label }));
        for _ in 0..3 {
            _ = fleet.forward(0, with_key("key-1"));
        }
        let row = &fleet.usage("m", "current")[0];
        assert_eq!(row["label"], label);
        let hash = row["hash"].as_str().unwrap();
        assert_eq!(
            csv(&fleet, "/.rltbe/usage?rule=m").body,
            format!(
                "hash,label,used,limit,period_start,period_end,forgiven\r\n{hash},{cell},0.3,9,2027-01-01T00:00:00Z,2027-02-01T00:00:00Z,0\r\n"
            )
        );
    }
}

#[test]
fn the_usage_token_opens_nothing_else_and_mistakes_are_named() {
    let fleet = fleet_with_users(1);
    fleet
        .world
        .settings
        .borrow_mut()
        .insert("RLTBE_USAGE_TOKEN", "the-token-of-the-billing-job".to_owned());
    let ask = |route: &str| {
        fleet.status(
            0,
            get(&format!("/.rltbe/{route}"))
                .with("authorization", "Bearer the-token-of-the-billing-job"),
        )
    };
    assert_eq!(["usage?rule=daily", "metrics", "rules", "status"].map(ask), [200, 401, 401, 401]);
    let wrong =
        ["", "rule=daily&period=last", "rule=daily&limit=0", "rule=daily&cursor=x", "rule=dialy"];
    assert_eq!(wrong.map(|query| ask(&format!("usage?{query}"))), [400, 400, 400, 400, 404]);
    fleet.admin(0, "PUT rules", r#"{ "rules": [] }"#);
    assert_eq!(fleet.usage("daily", "current").len(), 1);
    fleet.spoil(Store::Ledger, Fault::Fails);
    assert_eq!(ask("usage?rule=daily"), 503);
}

#[test]
fn a_row_is_the_previous_through_the_next_period_and_is_kept_for_as_long_as_the_rule_says() {
    for (keep, days) in [(None, 62), (Some("3days"), 3), (Some("800days"), 800)] {
        let mut rule = json!({ "name": "daily", "quota": "9/day" });
        if let Some(keep) = keep {
            rule["keep"] = keep.into();
        }
        let fleet = Fleet::new(1, rule);
        fleet.serve(0, get("/"));
        let after = |days: u32| {
            fleet.wait(f64::from(days) * 86_400.0);
            let now = fleet.world.clock.now() + EPOCH;
            for (_, it) in fleet.ledgers.borrow_mut().values_mut() {
                _ = it.wake(now).unwrap();
            }
            let since = json_of(&fleet.admin(0, "GET usage?rule=daily&since=2027-01-16", ""));
            (fleet.usage("daily", "previous").len(), since["usage"].as_array().unwrap().len())
        };
        assert_eq!([1, 1, days - 2, 1].map(after), [(1, 1), (0, 1), (0, 1), (0, 0)], "{keep:?}");
    }
}

#[test]
fn a_late_job_pages_through_every_period_and_a_filter_gives_one_client() {
    let rule = json!({ "name": "daily", "key": "customer:id", "quota": "9/day" });
    let fleet = Fleet::new(1, with_customers(rule));
    fleet.enrol("k1", json!({ "id": "acme" }));
    fleet.enrol("k2", json!({ "id": "a&b c" }));
    for _ in 0..40 {
        assert_eq!(["k1", "k2", "k1"].map(|key| fleet.serve(0, with_key(key))), [200; 3]);
        fleet.wait(86_400.0);
    }
    let used = |query: &str| -> Vec<String> {
        let mut path = Some(format!("/.rltbe/usage?rule=daily&limit=7&{query}"));
        let mut used = vec![];
        while let Some(page) = path.map(|path| csv(&fleet, &path)) {
            used.extend(
                page.body.lines().skip(1).map(|line| line.split(',').nth(2).unwrap().into()),
            );
            let link = header(&page.headers, "Link");
            path = link.map(|link| link.split(['<', '>']).nth(1).unwrap().into());
        }
        used
    };
    assert_eq!(used("since=2027-01-01").len(), 80);
    assert_eq!(used("since=2027-02-23T01:00:00%2B01:00").len(), 4);
    assert_eq!(used("since=2027-01-01&label=acme"), ["2"; 40]);
    assert_eq!(used("since=2027-01-01&key=a%26b%20c"), ["1"; 40]);
    let row = &fleet.usage("daily", "previous&label=acme")[0];
    assert_eq!(used(&format!("period=previous&hash={}", row["hash"].as_str().unwrap())), ["2"]);
    assert!(used("since=2027-01-01&label=nobody").is_empty());
    for wrong in
        ["since=yesterday", "since=2027-01-01&period=current", "key=a&key=b", "key=a&label=a"]
    {
        assert_eq!(
            fleet.admin(0, &format!("GET usage?rule=daily&{wrong}"), "").status,
            400,
            "{wrong}"
        );
    }
}
