//! An isolate's part in undoing a change to the rules, when the ledger's guard says so.

use crate::Hosted;
use rltbe_ledger::totals::{EndGuard, Undo};

impl Hosted<'_> {
    /// If this fails, the guard stays, and tells another isolate.
    pub(crate) async fn undo(self, Undo { watch, shares: (before, since) }: Undo) {
        let Ok(record) = self.refresh().await else { return };
        // KV may not show the change here yet.
        if record.revision < watch.revision {
            return;
        }
        let in_force = self.state().config.current().map(|edition| edition.fingerprint());
        if record.revision == watch.revision && in_force == Some(watch.fingerprint) {
            let Ok(Some(earlier)) = self.revision(&record, record.revision.saturating_sub(1)).await
            else {
                return;
            };
            if self.store(record, earlier.restored(), "guard").await.is_err() {
                return;
            }
            let message = format!(
                "Revision {} has been undone by its guard: {:.0}% of clients were refused, against {:.0}% before it.",
                watch.revision,
                100.0 * since,
                100.0 * before
            );
            self.host.error("rules_undone", &message);
            self.state().telemetry.fresh.rules_undone += 1;
        }
        let _ = self.tell(EndGuard(watch.revision)).await;
    }
}
