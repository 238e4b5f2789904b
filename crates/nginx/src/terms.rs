//! The rate, burst, delay and status of a `limit_req` or `limit_conn`, as fields of a rule.

use crate::Report;
use crate::routing::Region;
use crate::syntax::Directive;
use serde_json::{Map, Value, json};

const LONGEST_DELAY_MILLIS: u64 = 600_000;

fn number(text: &str) -> Result<u64, String> {
    text.parse::<u32>().map(u64::from).map_err(|_| format!("`{text}` is not a whole number"))
}

/// nginx keeps a rate in whole thousandths a second, so `1r/m` is really one in 62.5 seconds.
fn rate(zone: &Directive) -> Result<(u64, String), String> {
    let text = zone.setting("rate").unwrap_or("1r/s");
    let (count, secs) =
        text.strip_suffix("r/m").map_or((text.trim_end_matches("r/s"), 1), |count| (count, 60));
    let count =
        number(count).ok().filter(|&count| count > 0).ok_or(format!("`{text}` is not a rate"))?;
    let thousandths = count * 1000 / secs;
    let written = if secs == 60 && thousandths * 60 == count * 1000 {
        format!("{count}/min")
    } else {
        format!("{}/s", thousandths as f64 / 1000.0)
    };
    Ok((thousandths, written))
}

/// `burst=B delay=D` passes D + 1 at once, and holds B − D more in a queue.
pub fn of(
    limit: &Directive,
    zone: &Directive,
    region: &Region,
    report: &mut Report,
) -> Result<Map<String, Value>, String> {
    let mut terms = Vec::new();
    if limit.name == "limit_conn" {
        terms.push(("concurrency", json!(number(limit.arg(1))?.max(1))));
    } else {
        let is_known = |arg: &&String| {
            *arg == "nodelay"
                || ["zone=", "burst=", "delay="].iter().any(|name| arg.starts_with(name))
        };
        if let Some(arg) = limit.args.iter().find(|arg| !is_known(arg)) {
            return Err(format!("`{arg}` is not a parameter of limit_req"));
        }
        let (thousandths, written) = rate(zone)?;
        let burst = number(limit.setting("burst").unwrap_or("0"))?;
        let at_once = if limit.args.iter().any(|arg| arg == "nodelay") {
            burst
        } else {
            number(limit.setting("delay").unwrap_or("0"))?.min(burst)
        };
        terms.extend([("rate", json!(written)), ("burst", json!(at_once + 1))]);
        let millis = ((burst - at_once) * 1_000_000).div_ceil(thousandths);
        if millis > LONGEST_DELAY_MILLIS {
            report.lose(
                limit,
                format!(
                    "requests could wait {} s here; the rule lets them wait 10 minutes",
                    millis / 1000
                ),
            );
        }
        terms.extend((millis > 0).then(|| {
            ("delay", json!({ "max": format!("{}ms", millis.min(LONGEST_DELAY_MILLIS)) }))
        }));
    }
    let setting = |ending| {
        region
            .inherited(&format!("{}_{ending}", limit.name))
            .last()
            .map(|setting| setting.arg(0).to_owned())
    };
    terms.push(("status", json!(number(setting("status").as_deref().unwrap_or("503"))?)));
    terms
        .extend((setting("dry_run").as_deref() == Some("on")).then(|| ("action", json!("shadow"))));
    Ok(terms.into_iter().map(|(field, value)| (field.to_owned(), value)).collect())
}
