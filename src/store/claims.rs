//! Claims. Every update names a live claim by its id, so a late one can't touch a successor.

use std::time::Duration;

use rusqlite::{Row, params};

use super::Tx;
use super::columns::{Json, Millis};
use crate::error::{Code, Result};
use crate::model::{Awake, Claim, ClaimId, Ending, Now, Process};

macro_rules! columns {
    () => {
        "id, udid, device, class, label, hostname, holder, maker, runner, boot_id, ttl_ms, granted, deadline,
         created_at, renewed_at, expires_at, waited_ms, warm, ended_at, end_reason, end_note, held_ms,
         in_the_way, agent_pid"
    };
}
pub(super) use columns;

/// A live claim, with what the clocks say of it.
pub struct Standing {
    pub claim: Claim,
    pub rebooted: bool,
    /// Its deadline and the grace have passed.
    pub lapsed: bool,
}

impl Tx<'_> {
    /// The live claims, oldest first. With no `grace`, none has lapsed.
    pub fn standings(&self, now: &Now, grace: Option<Duration>) -> Result<Vec<Standing>> {
        // Where a boot id is hidden, a clock that has gone back still proves a reboot.
        let sql = concat!(
            "SELECT ",
            columns!(),
            ", coalesce(boot_id <> ?1, granted > ?2), deadline < ?3 FROM claims WHERE ended_at IS NULL"
        );
        let lapsed_before = grace.map_or(Awake(i64::MIN), |grace| now.awake - grace);
        let mut standings = self.rows(sql, params![now.boot, now.awake, lapsed_before], |row| {
            Ok(Standing { claim: read(row)?, rebooted: row.get(24)?, lapsed: row.get(25)? })
        })?;
        // Not in SQL, where an ORDER BY tempts the planner away from the index of live claims.
        standings.sort_by_key(|standing| standing.claim.granted);
        Ok(standings)
    }

    pub fn claim(&self, id: &ClaimId) -> Result<Option<Claim>> {
        self.first(concat!("SELECT ", columns!(), " FROM claims WHERE id = ?1"), [id], read)
    }

    /// Adds a claim. The statement itself checks the capacity, and the schema that the device is free.
    pub fn insert_claim(&self, claim: &Claim, capacity: usize) -> Result<()> {
        let sql = concat!(
            "INSERT INTO claims (",
            columns!(),
            ") SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?14, ?15, ?16, ?17,
                      NULL, NULL, NULL, NULL, ?19, ?20
             WHERE (SELECT count(*) FROM claims WHERE ended_at IS NULL AND class = ?4) < ?18"
        );
        let Claim { id, device, device_name, class, label, hostname, holder, maker, runner, boot, .. } =
            claim;
        let Claim { ttl, granted, deadline, created_at, expires_at, waited, warm, .. } = claim;
        let (waited, capacity, in_the_way) = (Millis(*waited), capacity as i64, Json(&claim.in_the_way));
        let values = params![
            id,
            device,
            device_name,
            class,
            label,
            hostname,
            holder,
            maker,
            runner,
            boot,
            ttl,
            granted,
            deadline,
            created_at,
            expires_at,
            waited,
            warm,
            capacity,
            in_the_way,
            claim.agent_pid
        ];
        match self.execute(sql, values)? {
            1 => Ok(()),
            _ => Err(Code::Internal.because(format!("a grant would have taken {class} above its capacity"))),
        }
    }

    /// Frees a claim from its maker, and gives it any new `holder`. Tells whether it was live.
    pub fn confirm_claim(&self, id: &ClaimId, holder: Option<Process>) -> Result<bool> {
        let sql = "UPDATE claims SET maker = NULL, holder = coalesce(?2, holder) WHERE id = ?1 AND ended_at IS NULL";
        Ok(self.execute(sql, params![id, holder])? == 1)
    }

    /// Saves a live claim's deadline.
    pub fn save_deadline(&self, claim: &Claim) -> Result<()> {
        let sql = "UPDATE claims SET deadline = ?2, expires_at = ?3, renewed_at = ?4 WHERE id = ?1 AND ended_at IS NULL";
        self.execute(sql, params![claim.id, claim.deadline, claim.expires_at, claim.renewed_at]).map(drop)
    }

    /// Tells whether the claim was live.
    pub fn end_claim(&self, id: &ClaimId, ending: &Ending) -> Result<bool> {
        let sql = "UPDATE claims SET ended_at = ?2, end_reason = ?3, end_note = ?4, held_ms = ?5
                   WHERE id = ?1 AND ended_at IS NULL";
        Ok(self.execute(sql, params![id, ending.at, ending.reason, ending.note, Millis(ending.held)])? == 1)
    }
}

pub(super) fn read(row: &Row) -> rusqlite::Result<Claim> {
    let ending = |at| -> rusqlite::Result<Ending> {
        Ok(Ending { at, reason: row.get(19)?, note: row.get(20)?, held: row.get::<_, Millis>(21)?.0 })
    };
    Ok(Claim {
        id: row.get(0)?,
        device: row.get(1)?,
        device_name: row.get(2)?,
        class: row.get(3)?,
        label: row.get(4)?,
        hostname: row.get(5)?,
        holder: row.get(6)?,
        maker: row.get(7)?,
        runner: row.get(8)?,
        agent_pid: row.get(23)?,
        boot: row.get(9)?,
        ttl: row.get(10)?,
        granted: row.get(11)?,
        deadline: row.get(12)?,
        created_at: row.get(13)?,
        renewed_at: row.get(14)?,
        expires_at: row.get(15)?,
        waited: row.get::<_, Millis>(16)?.0,
        warm: row.get(17)?,
        in_the_way: row.get::<_, Json<_>>(22)?.0,
        ending: row.get::<_, Option<_>>(18)?.map(ending).transpose()?,
    })
}
