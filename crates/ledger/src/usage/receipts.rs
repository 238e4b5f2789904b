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
/// A call that is sent again after its page has gone is taken for a new one. So pages outlast any
/// outage, unless they would fill the object.
const DAYS_KEPT: f64 = 62.0;
const MOST_PAGES: u64 = 100_000;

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
        let id = store_page(turn, self)?;
        self.own = Receipts::default();
        self.earlier = Some(Page { id, newest: self.newest });
        Ok(())
    }
}

/// Ids count up from the time of the first, so a link to a page that has gone never leads to another.
fn store_page(turn: &mut Turn, receipts: &StoredReceipts) -> Result<u64, Error> {
    let last: Option<u64> = turn.sql.value("SELECT max(id) FROM receipt_pages", &[])?;
    let id = last.map_or(turn.now.as_millis() as u64, |last| last + 1);
    let keep_until = turn.now + DAY * DAYS_KEPT;
    let page = values![id, keep_until, Json(receipts)];
    turn.sql.execute("INSERT INTO receipt_pages VALUES (?, ?, ?)", page)?;
    turn.sql.execute(
        "DELETE FROM receipt_pages WHERE id = ?",
        values![id.saturating_sub(MOST_PAGES)],
    )?;
    turn.sweep_at(keep_until);
    Ok(id)
}

/// Pages end in the order of their ids, so this needs no index.
pub fn sweep(turn: &mut Turn) -> Result<(), Error> {
    let query = "SELECT id, keep_until FROM receipt_pages WHERE keep_until > ? ORDER BY id LIMIT 1";
    let first_kept =
        turn.sql.row(query, values![turn.now], |row| Ok((row.next::<u64>()?, row.next()?)))?;
    let Some((id, keep_until)) = first_kept else {
        return turn.sql.execute("DELETE FROM receipt_pages", &[]);
    };
    turn.sweep_at(keep_until);
    turn.sql.execute("DELETE FROM receipt_pages WHERE id < ?", values![id])
}
