//! The event log.

use rusqlite::params;

use super::Tx;
use super::columns::Json;
use crate::error::Result;
use crate::model::{Event, Timestamp};

impl Tx<'_> {
    pub fn record(&self, at: Timestamp, event: &Event) -> Result<()> {
        let sql =
            "INSERT INTO events (at, kind, claim_id, udid, class, detail) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
        let Event { kind, claim, device, class, detail } = event;
        self.execute(sql, params![at, kind, claim, device, class, Json(detail)]).map(drop)
    }
}
