//! The sums behind `stats`.

use std::collections::BTreeMap;

use rusqlite::named_params;
use serde::{Deserialize, Serialize};

use super::columns::Json;
use super::past::HELD_MS;
use super::tx::Tx;
use crate::error::{Code, Result};
use crate::model::{Class, Label, Timestamp};

/// How one class was used in a period.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// Those granted in the period.
    pub claims: u64,
    /// Only the part of each claim that lies in the period.
    pub held_ms: u64,
    pub wait_median_ms: Option<u64>,
    pub wait_p95_ms: Option<u64>,
    pub wait_worst_ms: Option<u64>,
    pub waited_total_ms: u64,
    pub refused: u64,
    pub gave_up: u64,
    /// Of the grants, the share whose device was running already.
    pub warm_share: Option<f64>,
    pub end_reasons: BTreeMap<String, u64>,
    pub top_labels: Vec<LabelUsage>,
}

#[derive(Serialize, Deserialize)]
pub struct LabelUsage {
    pub label: Label,
    pub claims: u64,
    pub held_ms: u64,
}

impl Tx<'_> {
    /// When the oldest claim on record was made.
    pub fn history_begins(&self) -> Result<Option<Timestamp>> {
        self.first("SELECT created_at FROM claims ORDER BY seq LIMIT 1", [], |row| row.get(0))
    }

    /// The classes that had a claim at some time since `since`.
    pub fn classes_used(&self, since: Timestamp) -> Result<Vec<Class>> {
        let sql = "SELECT DISTINCT class FROM claims WHERE seq >= :first
                   AND coalesce(ended_at >= :since, true) ORDER BY class";
        self.rows(
            sql,
            named_params! { ":first": self.first_claim_live_since(since)?, ":since": since },
            |row| row.get(0),
        )
    }

    pub fn usage(&self, class: &Class, since: Timestamp, now: Timestamp) -> Result<Usage> {
        // Percentiles are by nearest rank.
        let sql = format!("
            WITH period AS MATERIALIZED (
                SELECT label, end_reason, waited_ms, warm, created_at >= :since AS is_new,
                       max(0, created_at + {HELD_MS} - max(created_at, :since)) AS held
                FROM claims WHERE seq >= :first AND class = :class AND coalesce(ended_at >= :since, true)),
            waits AS MATERIALIZED (
                SELECT waited_ms, cume_dist() OVER (ORDER BY waited_ms) AS share FROM period WHERE is_new)
            SELECT json_object(
                'claims', (SELECT count(*) FROM waits),
                'held_ms', (SELECT coalesce(sum(held), 0) FROM period),
                'wait_median_ms', (SELECT min(waited_ms) FROM waits WHERE share >= 0.5),
                'wait_p95_ms', (SELECT min(waited_ms) FROM waits WHERE share >= 0.95),
                'wait_worst_ms', (SELECT max(waited_ms) FROM waits),
                'waited_total_ms', (SELECT coalesce(sum(waited_ms), 0) FROM waits),
                'refused', (SELECT count(*) FROM events WHERE kind = 'refused' AND at >= :since AND class = :class),
                'gave_up', (SELECT count(*) FROM events WHERE kind = 'gave_up' AND at >= :since AND class = :class),
                'warm_share', (SELECT avg(warm) FROM period WHERE is_new AND :can_boot),
                'end_reasons', json((SELECT json_group_object(end_reason, claims) FROM (
                    SELECT end_reason, count(*) AS claims FROM period WHERE end_reason IS NOT NULL GROUP BY 1))),
                'top_labels', json((SELECT json_group_array(json_object('label', label, 'claims', claims, 'held_ms', held))
                    FROM (SELECT label, count(*) AS claims, sum(held) AS held FROM period
                          GROUP BY label ORDER BY held DESC, label LIMIT 5))))");
        let values = named_params! {
            ":first": self.first_claim_live_since(since)?,
            ":class": class,
            ":since": since,
            ":now": now,
            ":can_boot": class.can_boot(),
        };
        let usage = self.first(&sql, values, |row| row.get::<_, Json<_>>(0))?;
        usage.map(|usage| usage.0).ok_or_else(|| Code::Internal.because("the sums gave no row"))
    }
}
