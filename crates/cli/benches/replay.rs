//! How fast `rltbe replay` reads made-up logs from disk, and how much memory it takes. Linux only.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const RULES: &str = r#"{ "rules": [{ "name": "ip", "rate": "10/s", "burst": 20 }, { "name": "all", "key": [], "rate": "5000/s" },
    { "name": "search", "match": { "path": "/v1/search" }, "key": ["ip", "header:user-agent"], "rate": "30/min" }] }"#;

/// A thousand lines a second, up to two seconds out of order, from a million clients of which a few are loud.
fn write_log(file: impl Write, format: &str, lines: u64) {
    let mut file = BufWriter::new(file);
    let mut random = fastrand::Rng::with_seed(1);
    for line in 0..lines {
        let millis = 1_800_000_000_000 + line + random.u64(..2000);
        let client = std::net::Ipv4Addr::from(0x0a00_0000 + (random.f64().powi(6) * 1e6) as u32);
        let path = ["/v1/items/17", "/v1/search?q=rate+limit", "/static/app.js"][random.usize(..3)];
        let bytes = random.u32(..50_000);
        let agent = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
        if format == "combined" {
            let time = jiff::Timestamp::from_millisecond(millis as i64)
                .unwrap()
                .strftime("%d/%b/%Y:%H:%M:%S %z");
            writeln!(file, r#"{client} - - [{time}] "GET {path} HTTP/1.1" 200 {bytes} "https://example.com/" "{agent}""#).unwrap();
        } else if format == "Caddy" {
            let request = format!(
                r#""remote_ip":"{client}","remote_port":"4711","client_ip":"{client}","proto":"HTTP/2.0","method":"GET","host":"api.example.com","uri":"{path}","headers":{{"User-Agent":["{agent}"],"Accept":["*/*"]}}"#
            );
            let time = millis as f64 / 1000.0;
            writeln!(file, r#"{{"level":"info","ts":{time:.6},"logger":"http.log.access","msg":"handled request","request":{{{request}}},"bytes_read":0,"user_id":"","duration":0.001,"size":{bytes},"status":200,"resp_headers":{{"Server":["Caddy"]}}}}"#).unwrap();
        } else {
            let request = format!(
                r#""ClientRequestHost":"api.example.com","ClientRequestMethod":"GET","ClientRequestURI":"{path}","ClientRequestUserAgent":"{agent}""#
            );
            writeln!(file, r#"{{"ClientIP":"{client}",{request},"EdgeResponseBytes":{bytes},"EdgeResponseStatus":200,"EdgeStartTimestamp":{millis}000000}}"#).unwrap();
        }
    }
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let [rules, log] = ["rules.json", "access.log"].map(|name| folder.path().join(name));
    std::fs::write(&rules, RULES).unwrap();
    println!(
        "\n| Log | Lines | Lines a second | ÷ 500,000 | Peak memory, MiB |\n| --- | --- | --- | --- | --- |"
    );
    for (format, lines) in [
        ("combined", 1_000_000),
        ("combined", 10_000_000),
        ("Logpush", 3_000_000),
        ("Caddy", 3_000_000),
    ] {
        write_log(std::fs::File::create(&log).unwrap(), format, lines);
        let start = Instant::now();
        let mut peak = 0;
        let mut child = Command::new(env!("CARGO_BIN_EXE_rltbe"))
            .arg("replay")
            .args([&rules, &log])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while child.try_wait().unwrap().is_none() {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
            let kib = status.lines().find_map(|line| {
                line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok()
            });
            peak = kib.unwrap_or(peak);
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(child.wait().unwrap().success());
        let speed = lines as f64 / start.elapsed().as_secs_f64();
        println!("| {format} | {lines} | {speed:.0} | {:.2} | {} |", speed / 5e5, peak / 1024);
    }
}
