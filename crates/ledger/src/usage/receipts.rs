//! The receipts of one row of usage. They are written with the count, so they outlast a restart at no
//! further cost.
//!
//! When a row has too many, they move to a page of their own, and the row starts afresh with a link to
//! it. Only a call that was made before then can be on such a page, so few calls read one.

use crate::object::Turn;
use crate::receipts::{CallId, Receipt, Receipts};
use crate::sql::{Json, Sql, values};
use crate::{DAY, Error};
use rltbe_engine::Time;
use serde::{Deserialize, Serialize};

const MOST_IN_A_ROW: usize = 64;
/// A call that is sent again after its page has gone is taken for a new one.
const DAYS_KEPT: f64 = 2.0;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredReceipts {
    own: Receipts,
    /// When the newest call was made that is here or on an earlier page.
    newest: Time,
    earlier: Option<Page>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Page {
    /// The time at which it is swept.
    id: u64,
    newest: Time,
}

impl StoredReceipts {
    pub fn find(&self, sql: &dyn Sql, id: CallId, made_at: Time) -> Result<Option<Receipt>, Error> {
        let mut found = self.own.find(id);
        let mut earlier = self.earlier;
        while found.is_none()
            && let Some(page) = earlier.take().filter(|page| made_at <= page.newest)
        {
            let query = "SELECT json FROM receipt_pages WHERE id = ?";
            if let Some(Json::<Self>(page)) = sql.value(query, values![page.id])? {
                found = page.own.find(id);
                earlier = page.earlier;
            }
        }
        Ok(found)
    }

    pub fn keep(
        &mut self,
        turn: &mut Turn,
        id: CallId,
        made_at: Time,
        receipt: Receipt,
    ) -> Result<(), Error> {
        self.own.keep(id, receipt);
        self.newest = self.newest.max(made_at);
        if self.own.len() <= MOST_IN_A_ROW {
            return Ok(());
        }
        let last: Option<u64> = turn.sql.value("SELECT max(id) FROM receipt_pages", &[])?;
        let sweep_at = turn.now + DAY * DAYS_KEPT;
        let id = (sweep_at.as_millis() as u64).max(last.unwrap_or(0) + 1);
        turn.sql.execute("INSERT INTO receipt_pages VALUES (?, ?)", values![id, Json(&*self)])?;
        turn.sweep_at(sweep_at);
        self.own = Receipts::default();
        self.earlier = Some(Page { id, newest: self.newest });
        Ok(())
    }
}
