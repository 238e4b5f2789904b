//! The Prometheus text format.

use super::metrics::{Metric, Point, metrics};
use crate::checks::Check;
use rltbe_ledger::totals::Board;

/// With `isolate`, every series is labelled as that isolate's own. No label needs escaping:
/// validation holds rule names to letters, digits and `-_.:`.
pub fn prometheus(board: &Board, isolate: Option<&str>) -> String {
    let heading = match isolate {
        Some(_) => {
            "# These series are of the one isolate that answered. With a ledger they are fleet totals.\n"
        }
        None => "# These series are totals of the fleet.\n",
    };
    let series = metrics(board).into_iter().map(|metric| written(metric, isolate));
    [heading.to_owned()].into_iter().chain(series).collect()
}

pub(crate) fn prometheus_checks(checks: &[Check]) -> String {
    let points = checks.iter().map(|check| Point {
        label: Some(("check", &*check.name)),
        value: (check.state as u8).into(),
    });
    let help = "0 if the check is ok, 1 for a warning, and 2 if it has failed.";
    written(Metric { name: "check_state", help, is_counter: false, points: points.collect() }, None)
}

fn written(metric: Metric, isolate: Option<&str>) -> String {
    let (ending, kind) = if metric.is_counter { ("_total", "counter") } else { ("", "gauge") };
    let name = format!("rltbe_{}{ending}", metric.name);
    let mut text = format!("# HELP {name} {}\n# TYPE {name} {kind}\n", metric.help);
    for Point { label, value } in metric.points {
        let labels = label.into_iter().chain(isolate.map(|id| ("isolate", id)));
        let labels = labels
            .map(|(label, value)| format!("{label}=\"{value}\""))
            .collect::<Vec<_>>()
            .join(",");
        text += &if labels.is_empty() {
            format!("{name} {value}\n")
        } else {
            format!("{name}{{{labels}}} {value}\n")
        };
    }
    text
}
