//! The pauses that are in force.

use rusqlite::named_params;

use super::columns::Json;
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Class, Pause};

impl Tx<'_> {
    /// Oldest first.
    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.rows("SELECT class, reason, earlier_claims FROM pauses", [], |row| {
            Ok(Pause { class: row.get(0)?, reason: row.get(1)?, earlier_claims: row.get::<_, Json<_>>(2)?.0 })
        })
    }

    /// If the same thing is paused already, only the reason changes. Tells whether the pause is new.
    pub fn save_pause(&self, pause: &Pause) -> Result<bool> {
        let Pause { class, reason, earlier_claims } = pause;
        let sql = "UPDATE pauses SET reason = :reason WHERE class IS :class";
        if self.execute(sql, named_params! { ":class": class, ":reason": reason })? > 0 {
            return Ok(false);
        }
        let sql = "INSERT INTO pauses (class, reason, earlier_claims) VALUES (:class, :reason, :claims)";
        self.execute(
            sql,
            named_params! { ":class": class, ":reason": reason, ":claims": Json(earlier_claims) },
        )?;
        Ok(true)
    }

    pub fn delete_pause(&self, class: Option<&Class>) -> Result<()> {
        self.execute("DELETE FROM pauses WHERE class IS :class", named_params! { ":class": class }).map(drop)
    }
}
