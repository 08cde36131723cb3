//! Looking back, and forgetting. Reads go from the newest row backwards, so old ones cost nothing.

use std::time::Duration;

use rusqlite::named_params;
use serde::{Deserialize, Serialize};

use super::claims::{self, COLUMNS};
use super::columns::{Json, Millis};
use super::tx::Tx;
use crate::error::Result;
use crate::model::{Claim, Class, DeviceId, Label, NameGlob, Obstacle, Timestamp};

const PAGE: u32 = 1000;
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

/// How far a reader has come in one of the history's two lists. They are read a page at a time, so
/// that neither memory nor a slow reader's hold on the log grows with them.
pub struct Bookmark {
    /// The time and number of the last row that was read.
    last: (Timestamp, i64),
    /// The oldest claim that may match, once that has been looked up.
    oldest: Option<i64>,
    rows_left: u32,
}

impl Bookmark {
    pub fn at_start(filter: &Filter) -> Self {
        Self {
            last: (Timestamp(i64::MAX), i64::MAX),
            oldest: None,
            rows_left: filter.limit.unwrap_or(u32::MAX),
        }
    }

    pub fn is_at_end(&self) -> bool {
        self.rows_left == 0
    }

    fn turn<T>(&mut self, page: Vec<T>) -> Vec<T> {
        self.rows_left = if page.len() < PAGE as usize { 0 } else { self.rows_left - PAGE };
        page
    }
}

impl Tx<'_> {
    /// The next page, newest first.
    pub fn claim_history(&self, filter: &Filter, bookmark: &mut Bookmark) -> Result<Vec<Claim>> {
        if let (None, Some(since)) = (bookmark.oldest, filter.since) {
            bookmark.oldest = Some(self.first_claim_live_since(since)?);
        }
        let (first, last, limit) =
            (bookmark.oldest.unwrap_or(0), bookmark.last.1, bookmark.rows_left.min(PAGE));
        let sql = format!(
            "SELECT {COLUMNS}, seq FROM claims
             WHERE seq >= :first AND seq < :last AND coalesce(ended_at >= :since, true)
               AND (:device IS NULL OR same_name(udid, :device) OR same_name(device, :device))
               AND (:class IS NULL OR class = :class)
               AND (:label IS NULL OR matches_glob(label, :label))
             ORDER BY seq DESC LIMIT :limit"
        );
        let values = named_params! {
            ":first": first,
            ":last": last,
            ":since": filter.since,
            ":device": filter.device,
            ":class": filter.class,
            ":label": filter.label.as_ref().map(NameGlob::to_string),
            ":limit": limit,
        };
        let page = self.rows(&sql, values, |row| {
            bookmark.last.1 = row.get(row.as_ref().column_count() - 1)?;
            claims::read(row)
        })?;
        Ok(bookmark.turn(page))
    }

    /// The row before which every claim had ended by `since`.
    pub(super) fn first_claim_live_since(&self, since: Timestamp) -> Result<i64> {
        // The plus signs keep the planner on the two indexes. It would rather walk the whole table in order.
        let sql = "SELECT min(seq) FROM (SELECT +seq AS seq FROM claims WHERE ended_at >= :time
                                         UNION ALL SELECT +seq FROM claims WHERE ended_at IS NULL)";
        Ok(self.first(sql, named_params! { ":time": since }, |row| row.get(0))?.flatten().unwrap_or(i64::MAX))
    }

    /// The next page, newest first. A device matches the waits that found it held.
    pub fn waits_given_up(&self, filter: &Filter, bookmark: &mut Bookmark) -> Result<Vec<GaveUp>> {
        let ((last_at, last), limit) = (bookmark.last, bookmark.rows_left.min(PAGE));
        let sql = "SELECT at, detail, seq FROM events
                   WHERE kind = 'gave_up' AND at BETWEEN :since AND :last_at AND (at < :last_at OR seq < :last)
                     AND (:device IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.in_the_way') AS obstacle
                          JOIN claims ON claims.id = obstacle.value ->> 'claim_id'
                          WHERE same_name(claims.udid, :device) OR same_name(claims.device, :device)))
                     AND (:class IS NULL OR EXISTS (
                          SELECT 1 FROM json_each(detail, '$.needs') WHERE instr(value || ',', :class || ',') = 1))
                     AND (:label IS NULL OR matches_glob(detail ->> 'label', :label))
                   ORDER BY at DESC, seq DESC LIMIT :limit";
        let values = named_params! {
            ":last_at": last_at,
            ":last": last,
            ":since": filter.since.unwrap_or(Timestamp(i64::MIN)),
            ":device": filter.device,
            ":class": filter.class,
            ":label": filter.label.as_ref().map(NameGlob::to_string),
            ":limit": limit,
        };
        let page = self.rows(sql, values, |row| {
            bookmark.last = (row.get("at")?, row.get("seq")?);
            Ok(GaveUp { at: bookmark.last.0, wait: row.get::<_, Json<_>>("detail")?.0 })
        })?;
        Ok(bookmark.turn(page))
    }

    /// The median length of recent claims in the class, if there are enough.
    pub fn typical_hold(&self, class: &Class) -> Result<Option<Duration>> {
        let sql = "SELECT held_ms FROM (SELECT class, held_ms FROM claims ORDER BY seq DESC LIMIT :recent)
                   WHERE held_ms IS NOT NULL AND class = :class ORDER BY held_ms";
        let holds = self
            .rows(sql, named_params! { ":class": class, ":recent": RECENT }, |row| row.get::<_, Millis>(0))?;
        Ok((holds.len() >= ENOUGH).then(|| holds[holds.len() / 2].0))
    }

    pub fn count_ended_before(&self, time: Timestamp) -> Result<usize> {
        let count = self.first(
            "SELECT count(*) FROM claims WHERE ended_at < :time",
            named_params! { ":time": time },
            |row| row.get(0),
        )?;
        Ok(count.map_or(0, |count: u32| count as usize))
    }

    /// Deletes a few of the claims that ended before `time`, and gives how many.
    pub fn prune_claims(&self, time: Timestamp) -> Result<usize> {
        let sql =
            "DELETE FROM claims WHERE seq IN (SELECT seq FROM claims WHERE ended_at < :time LIMIT :batch)";
        self.execute(sql, named_params! { ":time": time, ":batch": PRUNE_BATCH })
    }

    /// The first event from `time` on, or else the last, which must stay so that `seq` never starts again.
    pub fn first_event_to_keep(&self, time: Timestamp, now: Timestamp) -> Result<i64> {
        let sql =
            "SELECT coalesce((SELECT seq FROM events WHERE at BETWEEN :time AND :now ORDER BY seq LIMIT 1),
                                   max(seq), 0) FROM events";
        Ok(self.first(sql, named_params! { ":time": time, ":now": now }, |row| row.get(0))?.unwrap_or(0))
    }

    /// Deletes a few of the events before `first_kept`, and gives how many. A claim that stays keeps
    /// its own, but for its renewals, which a long-lived claim would pile up for ever.
    pub fn prune_events(&self, first_kept: i64) -> Result<usize> {
        let sql = "DELETE FROM events WHERE seq IN (
                       SELECT seq FROM events
                       WHERE seq < :first_kept
                         AND (kind = 'renewed' OR NOT EXISTS (SELECT 1 FROM claims WHERE id = claim_id))
                       LIMIT :batch)";
        self.execute(sql, named_params! { ":first_kept": first_kept, ":batch": PRUNE_BATCH })
    }
}
