//! Looking back, and forgetting. Reads go from the newest row backwards, so old ones cost nothing.

use std::time::Duration;

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::Tx;
use super::claims::{self, columns};
use super::columns::{Json, Millis};
use crate::error::Result;
use crate::model::{Claim, Class, DeviceId, Label, NameGlob, Obstacle, Timestamp};

const PRUNE_BATCH: u32 = 500;
/// An estimate is made from the last claims, and only if at least `ENOUGH` of them are of the class.
const RECENT: u32 = 200;
const ENOUGH: usize = 5;

#[derive(Default)]
pub struct Filter {
    /// An id or a name.
    pub device: Option<DeviceId>,
    pub class: Option<Class>,
    pub label: Option<NameGlob>,
    /// Takes in whatever was still going on then.
    pub since: Option<Timestamp>,
    pub limit: Option<u32>,
}

/// A wait that ended with no device.
#[derive(Serialize)]
pub struct GaveUp {
    pub at: Timestamp,
    #[serde(flatten)]
    pub wait: FailedWait,
}

#[derive(Serialize, Deserialize)]
pub struct FailedWait {
    pub label: Label,
    pub needs: Vec<String>,
    pub why: String,
    pub since: Timestamp,
    pub waited_ms: u64,
    pub in_the_way: Vec<Obstacle>,
}

impl Filter {
    /// In SQLite's dialect.
    fn label_glob(&self) -> Option<String> {
        self.label.as_ref().map(|glob| glob.to_string().replace("[!", "[^"))
    }

    fn sql_limit(&self) -> i64 {
        self.limit.map_or(-1, i64::from)
    }
}

impl Tx<'_> {
    /// Newest first.
    pub fn claim_history(&self, filter: &Filter) -> Result<Vec<Claim>> {
        let first = filter.since.map_or(Ok(0), |since| self.first_claim_live_since(since))?;
        let sql = concat!(
            "SELECT ",
            columns!(),
            " FROM claims
             WHERE seq >= ?1 AND coalesce(ended_at >= ?2, true)
               AND (?3 IS NULL OR ?3 COLLATE NOCASE IN (udid, device))
               AND (?4 IS NULL OR class = ?4)
               AND (?5 IS NULL OR lower(label) GLOB lower(?5))
             ORDER BY seq DESC LIMIT ?6"
        );
        let values = params![
            first,
            filter.since,
            filter.device,
            filter.class,
            filter.label_glob(),
            filter.sql_limit()
        ];
        self.rows(sql, values, claims::read)
    }

    /// The row before which every claim had ended by `since`.
    pub(super) fn first_claim_live_since(&self, since: Timestamp) -> Result<i64> {
        // The plus signs keep the planner on the two indexes. It would rather walk the whole table in order.
        let sql = "SELECT min(seq) FROM (SELECT +seq AS seq FROM claims WHERE ended_at >= ?1
                                         UNION ALL SELECT +seq FROM claims WHERE ended_at IS NULL)";
        Ok(self.first(sql, [since], |row| row.get(0))?.flatten().unwrap_or(i64::MAX))
    }

    /// Newest first. A device matches the waits that found it held.
    pub fn waits_given_up(&self, filter: &Filter) -> Result<Vec<GaveUp>> {
        let sql = "SELECT at, detail FROM events
                   WHERE kind = 'gave_up' AND at >= ?1
                     AND (?2 IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.in_the_way') AS obstacle
                          JOIN claims ON claims.id = obstacle.value ->> 'claim_id'
                          WHERE ?2 COLLATE NOCASE IN (claims.udid, claims.device)))
                     AND (?3 IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.needs') WHERE instr(value || ',', ?3 || ',') = 1))
                     AND (?4 IS NULL OR lower(detail ->> 'label') GLOB lower(?4))
                   ORDER BY at DESC LIMIT ?5";
        let since = filter.since.unwrap_or(Timestamp(i64::MIN));
        let values = params![since, filter.device, filter.class, filter.label_glob(), filter.sql_limit()];
        self.rows(sql, values, |row| Ok(GaveUp { at: row.get(0)?, wait: row.get::<_, Json<_>>(1)?.0 }))
    }

    /// The median length of recent claims in the class, if there are enough.
    pub fn typical_hold(&self, class: &Class) -> Result<Option<Duration>> {
        let sql = "SELECT held_ms FROM (SELECT class, held_ms FROM claims ORDER BY seq DESC LIMIT ?2)
                   WHERE held_ms IS NOT NULL AND class = ?1 ORDER BY held_ms";
        let holds = self.rows(sql, params![class, RECENT], |row| row.get::<_, Millis>(0))?;
        Ok((holds.len() >= ENOUGH).then(|| holds[holds.len() / 2].0))
    }

    pub fn count_ended_before(&self, time: Timestamp) -> Result<usize> {
        let count =
            self.first("SELECT count(*) FROM claims WHERE ended_at < ?1", [time], |row| row.get(0))?;
        Ok(count.map_or(0, |count: u32| count as usize))
    }

    /// Deletes a few of the claims that ended before `time`, and gives how many.
    pub fn prune_claims(&self, time: Timestamp) -> Result<usize> {
        let sql = "DELETE FROM claims WHERE seq IN (SELECT seq FROM claims WHERE ended_at < ?1 LIMIT ?2)";
        self.execute(sql, params![time, PRUNE_BATCH])
    }

    /// The first event from `time` on, or else the last, which must stay so that `seq` never starts again.
    pub fn first_event_to_keep(&self, time: Timestamp, now: Timestamp) -> Result<i64> {
        let sql = "SELECT coalesce((SELECT seq FROM events WHERE at BETWEEN ?1 AND ?2 ORDER BY seq LIMIT 1),
                                   max(seq), 0) FROM events";
        Ok(self.first(sql, [time, now], |row| row.get(0))?.unwrap_or(0))
    }

    /// Deletes a few of the events before `first_kept`, and gives how many. A claim that stays keeps its own.
    pub fn prune_events(&self, first_kept: i64) -> Result<usize> {
        let sql = "DELETE FROM events WHERE seq IN (
                       SELECT seq FROM events
                       WHERE seq < ?1 AND NOT EXISTS (SELECT 1 FROM claims WHERE id = claim_id) LIMIT ?2)";
        self.execute(sql, params![first_kept, PRUNE_BATCH])
    }
}
