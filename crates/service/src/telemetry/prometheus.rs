//! The Prometheus text format.

use super::metrics::{Point, metrics};
use rltbe_ledger::totals::Board;

/// With `isolate`, every series is labelled as that isolate's own. No label needs escaping:
/// validation holds rule names to letters, digits and `-_.:`.
pub fn prometheus(board: &Board, isolate: Option<&str>) -> String {
    let mut text = match isolate {
        Some(_) => "# These series are of the one isolate that answered. Bind RLTBE_LEDGER for fleet totals.\n",
        None => "# These series are totals of the fleet.\n",
    }
    .to_owned();
    for metric in metrics(board) {
        let (ending, kind) = if metric.is_counter { ("_total", "counter") } else { ("", "gauge") };
        let name = format!("rltbe_{}{ending}", metric.name);
        text += &format!("# HELP {name} {}\n# TYPE {name} {kind}\n", metric.help);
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
    }
    text
}
