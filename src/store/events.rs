//! The event log.

use rusqlite::named_params;

use super::columns::Json;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Event, Timestamp};

impl Tx<'_> {
    pub fn record(&self, at: Timestamp, event: &Event) -> Result<()> {
        let sql = "INSERT INTO events (at, kind, claim_id, udid, class, detail)
                   VALUES (:at, :kind, :claim, :udid, :class, :detail)";
        let Event { kind, claim, device, class, detail } = event;
        let values = named_params! {
            ":at": at, ":kind": kind, ":claim": claim, ":udid": device, ":class": class, ":detail": Json(detail),
        };
        self.execute(sql, values).map(drop)
    }
}
