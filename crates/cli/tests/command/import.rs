//! What tests/nginx.test.js cannot show against real nginx: reports, fragments and bad input.

use crate::folder;
use serde_json::json;

const ZONE: &str = "limit_req_zone $binary_remote_addr zone=z:10m rate=10r/s;\n";

#[test]
fn a_fragment_becomes_readable_rules() {
    let text = format!("\u{feff}{ZONE}# caf\u{e9}\nlocation /api/ {{ limit_req zone=z burst=12 delay=8; limit_req_status 429; content_by_lua_block {{ x = {{\"}}\"}} }} }}").replace('\n', "\r\n");
    let here = folder(&[("site.conf", &text)]);
    let run = here.run("import nginx site.conf");
    let rule = json!({ "name": "z", "match": { "path": "~^/api/" }, "key": "ip:32,128", "rate": "10/s", "burst": 9, "delay": { "max": "400ms" }, "status": 429 });
    assert_eq!(
        (run.status, run.json()),
        (0, json!({ "version": 1, "paths": "strict", "rules": [rule] }))
    );
    assert!(
        run.err.contains("from site.conf:3") && run.err.contains("\"mode\": \"synced\""),
        "{}",
        run.err
    );
    assert_eq!(here.run("import nginx site.conf --tight").json()["rules"][0]["mode"], "synced");
}

#[test]
fn a_server_that_only_redirects_does_not_hide_its_twin() {
    for redirect in [
        "return 301 https://a.example;",
        "location / { return 301 https://a.example; } location /.well-known/ { }",
        "if ($host = a.example) { return 301 https://$host$request_uri; } location /.well-known/ { }",
        "root /srv;",
    ] {
        let text = format!(
            "{ZONE}server {{ listen 80; server_name a.example; {redirect} }}\nserver {{ listen 443; server_name a.example; limit_req zone=z; }}"
        );
        let run = folder(&[("n.conf", &text)]).run("import nginx n.conf");
        assert_eq!((run.status, &run.json()["rules"][0]["name"]), (0, &json!("z")), "{redirect}");
    }
}

#[test]
fn a_forwarded_address_is_the_clients() {
    let text = ZONE.replace("$binary_remote_addr", "$http_x_forwarded_for") + "limit_req zone=z;";
    assert_eq!(
        folder(&[("n.conf", &text)]).run("import nginx n.conf").json()["rules"][0]["key"],
        "ip:32,128"
    );
}

#[test]
fn a_map_with_too_many_overlapping_patterns_is_refused() {
    let entries: String = (0..10_000).map(|at| format!("~^a{at} {};\n", at % 2)).collect();
    let text = format!(
        "map $http_a $k {{ {entries} }} limit_req_zone $k zone=z:1m rate=1r/s; limit_req zone=z;"
    );
    let run = folder(&[("n.conf", &text)]).run("import nginx n.conf");
    assert!(run.status == 1 && run.err.contains("200 changes of value"), "{}", run.err);
}

#[test]
fn what_cannot_be_carried_over_is_listed_with_its_line() {
    let cases = [
        ("limit_req zone=absent;", "is not defined here"),
        (
            "limit_req zone=z; location /a { } location /b { limit_req_dry_run on; }",
            "a shadow rule counts apart",
        ),
        (
            "limit_req_zone $ssl_session_id zone=s:1m rate=1r/s; limit_req zone=s;",
            "nothing like $ssl_session_id",
        ),
        (
            "map $a $b { default $a; } map $b $a { default $b; } limit_req_zone $a zone=s:1m rate=1r/s; limit_req zone=s;",
            "in a loop",
        ),
        (
            "geo $g { ranges; 10.0.0.1-10.0.0.9 1; 10.0.0.5-10.0.0.5 2; } limit_req_zone $g zone=s:1m rate=1r/s; limit_req zone=s;",
            "in a geo are not supported",
        ),
        ("location ~ ^/(?!free) { limit_req zone=z; }", "not a usable regex"),
        (
            "limit_conn_zone $host zone=c:1m; server { limit_conn c 9; location / { try_files $uri /i.php; } location ~ php$ { limit_req zone=z; } }",
            "another location",
        ),
        ("location @fallback { limit_req zone=z; }", "no request reaches this"),
        (
            "location / { rewrite ^ /api last; } location /api { limit_req zone=z; }",
            "another location",
        ),
        (
            "location / { try_files $uri /index.php; } location ~ php$ { limit_req zone=z; }",
            "another location",
        ),
        ("location / { limit_req zone=z; if ($bad) { return 403; } }", "before it counts them"),
        (
            "index index.php; location / { } location ~ \\.php$ { limit_req zone=z; }",
            "goes on to its index.php",
        ),
        (
            "error_page 404 = /app; location / { } location = /app { limit_req zone=z; }",
            "another location",
        ),
        ("limit_req zone=z; error_page 503 =429 /slow;", "changes the status of a refusal"),
        (
            "location / { auth_request /a; } location = /a { internal; limit_req zone=z; }",
            "limits of this other location",
        ),
        (
            "server { server_name a; } server { server_name $hostname; limit_req zone=z; }",
            "the name of the machine",
        ),
        (
            "underscores_in_headers on; limit_req_zone $http_api_key zone=k:1m rate=1r/s; limit_req zone=k;",
            "api_key and api-key",
        ),
        ("limit_req zone=z; merge_slashes off;", "always merge slashes"),
        ("limit_req zone=z; location / { echo_exec /b; }", "`echo_exec` is not understood"),
        ("limit_req zone=z brust=5;", "`brust=5` is not a parameter"),
        ("limit_req zone=z burst=100000;", "wait 10 minutes"),
        ("limit_rate 1m;", "does not slow a download"),
        ("include absent.conf;", "absent.conf is not a file here"),
        ("include /absent/*.conf;", "does not exist here"),
        ("stream { server { limit_conn c 1; } }", "no request reaches this"),
    ];
    for (text, wanted) in cases {
        let run = folder(&[("n.conf", &format!("{ZONE}{text}"))]).run("import nginx n.conf");
        let is_listed =
            run.err.lines().any(|line| line.starts_with("    n.conf:2: ") && line.contains(wanted));
        assert!(
            run.status == 1 && is_listed && run.json()["rules"].is_array(),
            "{text}: {}",
            run.err
        );
    }
}

#[test]
fn broken_and_endless_configurations_are_refused() {
    let bomb: Vec<(String, String)> = (0..20)
        .map(|level| (format!("{level}.conf"), format!("include {}.conf;", level + 1).repeat(9)))
        .collect();
    let cases = [
        ("server {\n listen 80\n}", "n.conf:2: `listen` does not end in a semicolon"),
        ("\nserver {", "n.conf:2: this block is never closed"),
        ("a 'b;", "quote is never closed"),
        ("}", "unexpected `}`"),
        ("include sub/*.conf;", "include loop"),
        ("include 0.conf;", "in 10000 files"),
        (&"a {".repeat(100_000), "nest more than 32 deep"),
        (&" ".repeat(17 << 20), "at most 16 MiB"),
        ("s\0e\0", "save it as UTF-8"),
    ];
    let here = folder(&[("sub/a.conf", "include n.conf;")]);
    for (name, text) in bomb.iter() {
        here.write(name, text);
    }
    for (text, wanted) in cases {
        here.write("n.conf", text);
        let run = here.run("import nginx n.conf");
        assert!(
            run.status == 2 && run.out.is_empty() && run.err.contains(wanted),
            "{wanted}: {}",
            run.err
        );
    }
}

#[test]
fn a_front_controllers_limit_is_carried_over() {
    for (fallback, location) in [("@app", "@app"), ("/index.php?$args", "= /index.php")] {
        let text = format!(
            "{ZONE}location / {{ try_files $uri {fallback}; }} location {location} {{ limit_req zone=z; }}"
        );
        let here = folder(&[("n.conf", &text)]);
        let run = here.run("import nginx n.conf");
        assert!(run.status == 1 && run.err.contains("static files now count too"), "{}", run.err);
        here.write("r.json", run.out);
        assert_eq!(here.run("explain --json r.json /users").json()["rules"][0]["applies"], true);
    }
}

#[test]
fn large_configurations_fit_or_name_what_is_left_out() {
    let geo = |count: u32| {
        let block =
            |at: u32| format!("{}/24 0;\n", std::net::Ipv4Addr::from(0x0b00_0000 + (at << 9)));
        let blocks: String = (0..count).map(block).collect();
        format!(
            "{ZONE}limit_req zone=z; limit_req zone=g;\ngeo $g {{ default 1; {blocks} }}
            map $g $k {{ 1 $remote_addr; }} limit_req_zone $k zone=g:1m rate=1r/s;"
        )
    };
    let regexes = |start: &str| {
        let location = |at| {
            format!("location ~ {start}/v{at}/[a-z]+$ {{ limit_req zone=z burst={at} nodelay; }}\n")
        };
        format!("{ZONE}{}", (0..400).map(location).collect::<String>())
    };
    for (text, status, rules) in [
        (geo(52_000), 0, 2..=2),
        (geo(90_000), 1, 1..=1),
        (regexes("^"), 0, 400..=400),
        (regexes(""), 1, 1..=399),
    ] {
        let here = folder(&[("n.conf", &text)]);
        let run = here.run("import nginx n.conf");
        assert_eq!(
            (run.status, run.err.contains(": this is left out")),
            (status, status == 1),
            "{}",
            run.err
        );
        assert!(rules.contains(&run.json()["rules"].as_array().unwrap().len()));
        here.write("r.json", run.out);
        assert_eq!(here.run("check --json r.json").json()["valid"], true);
    }
}

#[test]
fn an_include_that_finds_nothing_is_a_loss_if_limits_seem_to_be_missing() {
    let used = "server { limit_req zone=z; }";
    let unused = format!("{used} limit_req_zone $host zone=other:1m rate=1r/s;");
    for (more, status) in [("", 1), (&*unused, 1), (used, 0)] {
        let text = format!("http {{ {ZONE} include sites/*.conf; {more} }}");
        let run = folder(&[("n.conf", &text), ("sites/README", "")]).run("import nginx n.conf");
        assert_eq!(run.status, status, "{more}");
        assert!(run.err.contains("n.conf:2: `sites/*.conf` matches no file"), "{}", run.err);
    }
}

#[test]
fn a_dump_is_read_as_its_files_and_nothing_comes_from_the_disk() {
    let dump = format!(
        "nginx: the configuration file nginx.conf syntax is ok
# configuration file ./nginx.conf:
http {{ {ZONE} include sites/*; include empty/*.conf; }}

# configuration file ./sites/b:
server {{ server_name b.example; include snippets/limit; }}
# configuration file ./sites/a:
server {{ server_name a.example; }}
# configuration file ./snippets/limit:

limit_req zone=z;
"
    );
    let here = folder(&[("dump.txt", &dump.replace('\n', "\r\n")), ("sites/c", "broken {")]);
    let run = here.run("import nginx dump.txt");
    assert_eq!(
        (run.status, &run.json()["rules"][0]["match"]["host"]),
        (0, &json!("b.example")),
        "{}",
        run.err
    );
    assert!(run.err.contains("from snippets/limit:2"), "{}", run.err);
}

#[test]
fn the_report_has_what_is_lost_first_and_each_sentence_once() {
    let location =
        |at| format!("location /{at} {{ limit_req zone=z burst={at}; limit_rate 1k; }}\n");
    let text = ZONE.to_owned() + &location(1) + &location(2);
    let report = folder(&[("n.conf", &text)]).run("import nginx n.conf").err;
    assert!(
        report.starts_with("Not carried over:\n    n.conf:2, n.conf:3: the limiter does not slow"),
        "{report}"
    );
    assert_eq!(report.matches("tight as nginx").count(), 1, "{report}");
}
