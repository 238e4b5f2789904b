//! Every shard's copy of each key's state, so that a question meets an override or a reset at
//! once, whether or not its isolate has heard.

use crate::calls::{KnownOverrides, Stamp};
use crate::object::Turn;
use crate::overrides::{ClientState, KEPT_FOR_POLLS, Spread};
use crate::sql::{Json, Sql, values};
use crate::{Error, usage};
use rltbe_engine::Time;
use rltbe_rules::ClientId;

#[derive(Default)]
pub struct Copied {
    pub state: Option<ClientState>,
    /// The last reset, and when it arrived here.
    pub reset: Stamp,
}

impl Copied {
    pub fn read(sql: &dyn Sql, hash: ClientId) -> Result<Self, Error> {
        let query = "SELECT state, reset, reset_at FROM copies WHERE hash = ?";
        let copy = sql.row(query, values![hash], |row| {
            let Json(state) = row.next()?;
            let reset = Stamp { reset: row.next()?, at: row.next()? };
            Ok(Self { state: Some(state), reset })
        })?;
        Ok(copy.unwrap_or_default())
    }

    pub fn write(sql: &dyn Sql, state: &ClientState, reset: Stamp) -> Result<(), Error> {
        let ClientState { hash, keep_until, .. } = *state;
        let row = values![hash, Json(state), reset.reset, reset.at, keep_until];
        sql.execute("INSERT OR REPLACE INTO copies VALUES (?, ?, ?, ?, ?)", row)
    }

    /// The key's state, if an isolate that knows this much is behind.
    pub fn newer_than(
        &self,
        known: KnownOverrides,
        hash: ClientId,
        now: Time,
    ) -> Option<ClientState> {
        if let Some(state) = &self.state {
            return (state.version > known.version).then(|| state.clone());
        }
        // A version is the time of its change. So this override is not on its way here: it was
        // removed so long ago that the removal has been swept.
        let applied = known.applied?;
        let is_gone = now.since(Time::from_millis(applied as f64)) > KEPT_FOR_POLLS;
        is_gone.then(|| ClientState { hash, version: applied + 1, ..ClientState::default() })
    }
}

pub fn spread(turn: &mut Turn, Spread { states, reset }: Spread) -> Result<(), Error> {
    for offered in states {
        let mut copy = Copied::read(turn.sql, offered.hash)?;
        // Only the operator's own message resets a key. A state that is sent again never does.
        if let Some(reset) = reset.filter(|_| offered.reset > copy.reset.reset) {
            copy.reset = Stamp { reset: offered.reset, at: turn.now };
            if let Some((rule, period)) = reset.quota {
                usage::reset(turn, rule, offered.hash, period, copy.reset)?;
            }
        }
        let state = copy.state.filter(|it| it.version > offered.version).unwrap_or(offered);
        Copied::write(turn.sql, &state, copy.reset)?;
        turn.sweep_at(state.keep_until);
    }
    Ok(())
}

pub fn sweep(turn: &mut Turn) -> Result<(), Error> {
    turn.sweep_table("copies", "keep_until")
}
