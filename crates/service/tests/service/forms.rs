//! Multipart forms, and the key parts that give one spelling to a mailbox, a phone number or a user's name.

use crate::fleet::{Fleet, get, json_of, post};
use rltbe_service::rules::Described;
use serde_json::json;

const MULTIPART: &str = "multipart/form-data; boundary=XyZ";

fn fleet(key: &str) -> Fleet {
    let rule = json!({ "name": "a", "key": key, "label": key, "missing": "reject", "rate": "1/h" });
    Fleet::new(1, json!({ "max_body": "4MiB", "rules": rule }))
}

fn part(headers: &str, content: &str) -> String {
    format!("--XyZ\r\nContent-Disposition: form-data; {headers}\r\n\r\n{content}\r\n")
}

fn form(parts: &str) -> Described {
    post("/", &format!("{parts}--XyZ--\r\n")).with("content-type", MULTIPART)
}

#[test]
fn a_field_of_a_multipart_form_is_the_same_key_as_in_any_other_body() {
    let fleet = fleet("body:user.name");
    assert_eq!(fleet.serve(0, post("/", "user[name]=ada")), 200);
    let ada = part(r#"name="user[name]""#, " Ada ");
    let forms = [
        ada.clone(),
        ada.repeat(2),
        part("name=user.name\r\nContent-Type: text/plain; charset=UTF-8", "ａｄａ"),
        part(r#"name="USER[name]"; filename="""#, "ada"),
        part(r#"name="photo"; filename="é; b.png""#, "\0\r\n--Xy\r\n") + &ada,
        part(r#"name="a;b"; filename="cv; names.pdf""#, "")
            + &part(r#"name="App\User[x]""#, "")
            + &ada,
        part(r#"name="operations""#, r#"{ "user": { "name": "ada" } }"#),
    ];
    for parts in forms {
        assert_eq!(fleet.serve(0, form(&parts)), 429, "{parts}");
    }
    assert_eq!(fleet.serve(0, form(&part(r#"name="user[name]""#, "bob"))), 200);
}

#[test]
fn a_file_spoils_only_the_rules_that_read_its_name_and_a_boundary_may_be_unquoted() {
    let login = json!({ "name": "a", "match": { "path": "/" }, "key": "body:user", "rate": "9/h" });
    let other =
        json!({ "name": "b", "match": { "path": "/b" }, "key": "body:photo", "rate": "9/h" });
    let fleet = Fleet::new(1, json!([login, other]));
    let body = (part("name=user", "ada") + &part("name=photo", "\0") + "--XyZ--")
        .replace("XyZ", "===1===");
    let send = |path| {
        fleet.serve(
            0,
            post(path, &body).with("content-type", "multipart/form-data; boundary====1==="),
        )
    };
    assert_eq!([send("/"), send("/b")], [200, 415]);
}

#[test]
fn a_field_is_found_wherever_it_lies_among_large_files() {
    let fleet = fleet("body:user");
    assert_eq!(fleet.serve(0, post("/", "user=ada")), 200);
    let file = |bytes| {
        part(
            r#"name="file"; filename="f""#,
            &"\r\n-".chars().cycle().take(bytes).collect::<String>(),
        )
    };
    for bytes in (16_150..16_400).chain([3_000_000]) {
        let parts = file(bytes) + &part(r#"name="user""#, "ada") + &file(16_250);
        assert_eq!(fleet.serve(0, form(&parts)), 429, "{bytes}");
    }
    assert_eq!(fleet.serve(0, form(&file(4 << 20))), 413);
}

#[test]
fn a_form_in_which_some_parser_could_find_another_value_is_not_forwarded() {
    let fleet = fleet("body:user");
    let decoy = part(r#"name="user""#, "decoy");
    let hidden = "Content-Disposition: form-data; name=\"user\"\r\n\r\nada";
    let beside_decoy = [
        (part(r#"name="user""#, "ada"), 400),
        (part(r#"name="x""#, &format!("\n--XyZ\r\n{hidden}")), 400),
        (part(r#"name="x"; name="user""#, "ada"), 400),
        (part(r#"name="x"; NAME*=utf-8''user"#, "ada"), 400),
        (part(r#"x="a name=b"; name="user""#, "ada"), 400),
        (part(r#"name="us\er""#, "ada"), 400),
        (part("name='user'", "ada"), 400),
        (part(r#"name=""user"""#, "ada"), 400),
        (part(r#"name="user;x""#, "ada"), 400),
        (part(r#"name="us%65r""#, "ada"), 400),
        (part("name=\"x\"\r\nContent-Disposition: form-data; name=user", "ada"), 400),
        (part(&format!("name=\"x\"\r\nX-Long: {}", "x".repeat(70_000)), "ada"), 400),
        (part(r#"name="x""#, "").repeat(1000), 400),
        (part(r#"name="operations""#, "{}").repeat(2), 400),
        (part("name=\"user\"\r\nContent-Transfer-Encoding: base64", "decoy"), 415),
        (part("name=\"user\"\r\nContent-Type: text/plain; charset=utf-7", "decoy"), 415),
    ];
    for (other, status) in beside_decoy {
        assert_eq!(fleet.serve(0, form(&format!("{decoy}{other}"))), status, "{other:.200}");
    }
    let bodies = [
        (format!("{hidden}\r\n{decoy}--XyZ--"), MULTIPART, 400),
        (format!("{decoy}--XyZ--\r\n{hidden}"), MULTIPART, 400),
        (format!("{decoy}--XyZ--\r\n--XyZ\r\n{hidden}\r\n--XyZ--"), MULTIPART, 400),
        (format!("{decoy}--XyZ--"), "multipart/form-data; boundary=XyZ; boundary=b", 400),
        (format!("{decoy}--XyZ--"), "multipart/form-data; xboundary=1; boundary*=XyZ", 400),
        (format!("{decoy}--XyZ--"), "multipart/form-data; boundary=XyZ; charset=utf-7", 415),
        (format!("{decoy}--XyZ--"), "multipart/mixed; boundary=XyZ", 415),
        (format!("{decoy}--XyZ--"), MULTIPART, 200),
    ];
    for (body, kind, status) in bodies {
        assert_eq!(
            fleet.serve(0, post("/", &body).with("content-type", kind)),
            status,
            "{kind} {body}"
        );
    }
}

/// The status of each value in turn, under a limit of 1.
fn statuses<const N: usize>(key: &str, values: [&str; N]) -> [u16; N] {
    let fleet = fleet(key);
    values.map(|value| fleet.serve(0, post("/", &json!({ "to": value }).to_string())))
}

#[test]
fn a_phone_number_is_one_key_in_any_spelling_and_none_if_origins_could_differ() {
    let same = [
        "+1 (202) 555-0143",
        "2025550143",
        "tel:001-202-555-0143",
        "٢٠٢٥٥٥٠١٤٣",
        "２０２５５５０１４３",
        "202\u{200b}555\u{2011}0143",
    ];
    assert_eq!(statuses("phone:to", same), [200, 429, 429, 429, 429, 429]);
    let unclear =
        ["2025550143 x1", "2025550143;1", "2025550143١", "2025550143²", "1-800-FLOWERS", "none"];
    assert_eq!(statuses("phone:to", unclear), [400; 6]);
    assert_eq!(statuses("phone:to", ["2025550143", "2025550144"]), [200, 200]);
    assert_eq!(
        statuses("phone_block:to", ["2025550000", "+12025550999", "2025551000"]),
        [200, 429, 200]
    );
}

#[test]
fn a_mailbox_is_one_key_with_any_tag() {
    let addresses = [
        "ada@example.com",
        " Ada+1@Example.com",
        "a da++@example.com.",
        "ada@example.org",
        "a.da@example.com",
    ];
    assert_eq!(statuses("email:to", addresses), [200, 429, 429, 200, 200]);
    let unclear =
        ["Ada <ada@example.com>", "\"ada\"@example.com", "ada(1)@example.com", "ada@example.com,"];
    assert_eq!(statuses("email:to", unclear), [400; 4]);
}

#[test]
fn an_operator_can_name_them_in_any_spelling_and_a_block_as_it_is_shown() {
    let named = [
        ("phone:to", "202-555-0143"),
        ("phone_block:to", "025550xxx"),
        ("phone_block:to", "2025550999"),
    ];
    for (key, value) in named {
        let fleet = fleet(key);
        let order = json!({ "rule": "a", "key": value, "block": true }).to_string();
        assert_eq!(fleet.admin(0, "POST overrides", &order).status, 201);
        assert_eq!(fleet.serve(0, post("/", "to=%2B12025550143")), 403, "{value}");
    }
}

#[test]
fn a_basic_user_is_one_key_with_any_password_and_has_no_budget_to_ask_for() {
    let fleet = fleet("basic:user");
    // ada:one, ADA:two, bob:one, and ada:one with a character that is not base64.
    let credentials = [
        "Basic YWRhOm9uZQ==",
        "basic  QURBOnR3bw",
        "Basic Ym9iOm9uZQ==",
        "Basic YW!RhOm9uZQ==",
        "Bearer x",
    ];
    assert_eq!(
        credentials.map(|it| fleet.serve(0, get("/").with("authorization", it))),
        [200, 429, 200, 400, 400]
    );
    assert_eq!(
        fleet.logged("decision").iter().find(|it| it["reason"] == "spent").unwrap()["label"],
        "ada"
    );
    let budget = fleet.answer(0, get("/.rltbe/budget").with("authorization", credentials[0]));
    assert_eq!(json_of(&budget)["budgets"], json!([]));
}
